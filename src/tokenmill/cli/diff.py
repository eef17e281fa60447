"""`tokenmill diff`: compare two manifests."""

from pathlib import Path
from typing import Annotated

import typer

from tokenmill.errors import printable

Either = Annotated[Path, typer.Argument(help="A manifest, a lock or a result's folder.")]


def diff(old: Either, new: Either) -> None:
    """Show what differs between two manifests, cause first. Exits 1 if anything does."""
    from tokenmill.results.diff import differences
    from tokenmill.results.manifest import Manifest

    lines = differences(Manifest.load(old), Manifest.load(new))
    print("\n".join(map(printable, lines)) or "No difference.")
    raise typer.Exit(bool(lines))

"""`tokenmill lock`: accept a result as the lock."""

from typing import Annotated

import typer

from tokenmill.cli.options import (
    Result,
    result_folder,
)
from tokenmill.errors import TokenmillError


def lock(
    result: Result,
    accept: Annotated[bool, typer.Option("--accept", help="Overwrite the lock.")] = False,
) -> None:
    """With --accept, make this result the lock: manifests/<name>.json in the current folder."""
    from tokenmill.results.manifest import Manifest, lock_path
    from tokenmill.results.verify import problems
    from tokenmill.storage.files import write_bytes

    root = result_folder(result)
    manifest = Manifest.load(root)
    path = lock_path(manifest.settings["name"])
    if not accept:
        raise TokenmillError(f"Add --accept to overwrite {path} with this result's manifest.")
    if problem := next(problems(root, manifest), None):
        raise TokenmillError(f"{root} does not match its manifest ({problem}). Run again first.")
    write_bytes(path, manifest.encode())
    print(f"{path} now holds the {len(manifest.artefacts):,} artefacts of {root}.")

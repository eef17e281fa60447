"""Checking a result, comparing two, and accepting one as the lock."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from tokenmill.errors import TokenmillError

Result = Annotated[Path, typer.Argument(help="The folder results/<name>.")]
Either = Annotated[Path, typer.Argument(help="A manifest, a lock or a result's folder.")]


def verify(
    result: Result,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also hash the inputs, and compare the bins with them.")
    ] = False,
    settings: Annotated[
        Path | None, typer.Option(help="For --deep: where the inputs are now, if they have moved.")
    ] = None,
) -> None:
    """Hash every artefact again. Exits 1, naming what is changed, missing or extra."""
    from tokenmill.manifest.model import Manifest
    from tokenmill.manifest.verify import problems

    root = _folder(result)
    manifest = Manifest.load(root)
    found = list(problems(root, manifest))
    if deep and not found:
        from tokenmill.run.deep import mismatches

        found = list(mismatches(root, manifest, settings))
    if found:
        print("\n".join(found))
        raise typer.Exit(1)
    print(f"{len(manifest.artefacts):,} artefacts match the manifest.")
    if deep:
        inputs = list(chain.from_iterable(some.values() for some in manifest.inputs.values()))
        rows = sum(entry.rows.written for entry in inputs)
        print(f"{len(inputs):,} inputs have their hashes, and {rows:,} rows match their text.")


def diff(old: Either, new: Either) -> None:
    """Show what differs between two manifests, cause first. Exits 1 if anything does."""
    from tokenmill.manifest.diff import differences
    from tokenmill.manifest.model import Manifest

    lines = differences(Manifest.load(old), Manifest.load(new))
    print("\n".join(lines) or "No difference.")
    raise typer.Exit(bool(lines))


def lock(
    result: Result,
    accept: Annotated[bool, typer.Option("--accept", help="Overwrite the lock.")] = False,
) -> None:
    """With --accept, make this result the lock: manifests/<name>.json in the current folder."""
    from tokenmill.files import write_bytes
    from tokenmill.manifest.model import Manifest, lock_path
    from tokenmill.manifest.verify import problems

    root = _folder(result)
    manifest = Manifest.load(root)
    path = lock_path(manifest.settings["name"])
    if not accept:
        raise TokenmillError(f"Add --accept to overwrite {path} with this result's manifest.")
    if problem := next(problems(root, manifest), None):
        raise TokenmillError(f"{root} does not match its manifest ({problem}). Run again first.")
    write_bytes(path, manifest.encode())
    print(f"{path} now holds the {len(manifest.artefacts):,} artefacts of {root}.")


def _folder(result: Path) -> Path:
    return result.parent if result.is_file() else result

"""The commands that hold a result against a manifest: `verify`, `diff` and `lock`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenmill.cli.shared import Result, result_folder
from tokenmill.errors import TokenmillError, printable

if TYPE_CHECKING:
    from tokenmill.results.manifest import Manifest


def verify(
    result: Annotated[Path, typer.Argument(help="The folder results/<name>, or a pack's folder.")],
    deep: Annotated[
        bool, typer.Option("--deep", help="Also hash the inputs, and compare the bins with them.")
    ] = False,
    settings: Annotated[
        Path | None, typer.Option(help="For --deep: where the inputs are now, if they have moved.")
    ] = None,
) -> None:
    """Hash every artefact again. Exits 1, naming what is changed, missing or extra."""
    root = result_folder(result)
    if not any((root / name).exists() for name in ("pack.json", "checksums.json")):
        _verify_result(root, deep, settings)
    elif deep:
        raise TokenmillError(f"{root} is a pack. --deep needs the whole result, results/<name>.")
    else:
        _verify_pack(root)


def _verify_result(root: Path, deep: bool, settings: Path | None) -> None:
    from tokenmill.results.manifest import Manifest
    from tokenmill.results.verify import extra_files, problems

    manifest = Manifest.load(root)
    extras = [f"extra: {path}" for path in extra_files(root, manifest)]
    _fail_on([*problems(root, manifest), *extras])
    about_lock = _verify_lock(root, manifest)
    if deep:
        from tokenmill.results.deep import mismatches

        _fail_on(mismatches(root, manifest, settings))
    print(f"{len(manifest.artefacts):,} artefacts match the manifest.{about_lock}")
    if deep and "bins" in manifest.imported:
        print("The bins have their hashes, and the packs' rows match them.")
    elif deep:
        inputs = [entry for some in manifest.inputs.values() for entry in some.values()]
        rows = sum(entry.rows.written for entry in inputs)
        print(f"{len(inputs):,} inputs have their hashes, and {rows:,} rows match their text.")


def _verify_lock(root: Path, manifest: "Manifest") -> str:
    """Hold the manifest against its lock, if there is one, and say how the two stand."""
    from tokenmill.results.diff import recipe_changes
    from tokenmill.results.lock import judge
    from tokenmill.results.manifest import Manifest
    from tokenmill.results.verify import find_lock, lock_problems

    path = find_lock(root, manifest)
    if path is None:
        return ""
    lock = Manifest.load(path)
    if not (changes := recipe_changes(lock, manifest)):
        _fail_on(lock_problems(manifest, lock))
    elif lock.version == manifest.version:
        return f"\nNot compared with {path}, which has another recipe ({changes[0]})."
    elif not judge(lock, manifest, locked=True).reproduced:
        return f"\n{path} is from Tokenmill {lock.version}, and has other content."
    return f"\nThe manifest agrees with {path}."


def _verify_pack(folder: Path) -> None:
    from tokenmill.results.pack import PackFolder, pack_problems

    pack = PackFolder(folder)
    _fail_on(pack_problems(pack))
    rows = sum(file.rows for files in pack.description.splits.values() for file in files)
    print(f"The pack's {rows:,} rows and its tokenizer match their hashes.")
    unchecked = [] if pack.checksums else ["pack.json", "sources.json", "tokenizer_config.json"]
    unchecked += ["export/"] if (folder / "export").exists() else []
    if unchecked:
        print(f"Not checked, since only the result's manifest has them: {', '.join(unchecked)}.")


def _fail_on(problems: Iterable[str]) -> None:
    if lines := list(problems):
        print("\n".join(map(printable, lines)))
        raise typer.Exit(1)


Either = Annotated[Path, typer.Argument(help="A manifest, a lock or a result's folder.")]


def diff(old: Either, new: Either) -> None:
    """Show what differs between two manifests, cause first. Exits 1 if anything does."""
    from tokenmill.results.diff import differences
    from tokenmill.results.manifest import Manifest

    lines = differences(Manifest.load(old), Manifest.load(new))
    print("\n".join(map(printable, lines)) or "No difference.")
    raise typer.Exit(bool(lines))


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

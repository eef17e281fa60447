"""Checking a result: its files against its manifest, and that against itself and the lock."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tokenmill.results import diff
from tokenmill.results.consistency import Suffixes, inconsistencies
from tokenmill.results.manifest import UNLISTED, Artefact, Manifest, lock_path
from tokenmill.storage.files import files_below, sha256_file
from tokenmill.storage.tables import content_sha256
from tokenmill.store import is_work


def problems(root: Path, manifest: Manifest, suffixes: Suffixes) -> Iterator[str]:
    """A line for each artefact that is changed or missing, or else each flaw of the manifest."""
    present = sorted(path for path in manifest.artefacts if (root / path).is_file())
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda path: _problem(root, path, manifest.artefacts[path]), present)
        lines = list(filter(None, found))
    lines += [f"missing: {path}" for path in sorted(manifest.artefacts.keys() - present)]
    yield from lines or inconsistencies(root, manifest, suffixes)


def extra_files(root: Path, manifest: Manifest) -> list[str]:
    """The files in a result that no run wrote."""
    others = set(files_below(root)) - manifest.artefacts.keys() - UNLISTED
    return sorted(path for path in others if not is_work(path))


def find_lock(root: Path, manifest: Manifest) -> Path | None:
    """The lock beside the result's `results` folder, or else in the current folder."""
    path, parent = lock_path(manifest.settings["name"]), root.absolute().parent
    places = [parent.parent / path, path] if parent.name == "results" else [path]
    return next((place for place in places if place.is_file()), None)


def lock_problems(manifest: Manifest, lock: Manifest) -> Iterator[str]:
    """Where a manifest departs from a lock of the same recipe."""
    gone = diff.missing_artefacts(lock, manifest)
    yield from (f"missing: {path}, which the lock has" for path in sorted(gone))
    for path in sorted(diff.changed_artefacts(lock, manifest)):
        yield f"changed: {path}, by the lock"
    yield from (f"changed, by the lock: {line}" for line in diff.count_changes(lock, manifest))


def _problem(root: Path, path: str, recorded: Artefact) -> str | None:
    file = root / path
    if sha256_file(file) != recorded.sha256:
        return f"changed: {path}"
    if file.stat().st_size != recorded.bytes:
        return f"wrong in the manifest: `bytes` of {path}"
    try:
        content = content_sha256(file) if file.suffix == ".parquet" else None
    except (ValueError, TypeError, OSError):
        return f"changed: {path}"
    if content != recorded.content_sha256:
        return f"wrong in the manifest: `content_sha256` of {path}"
    return None

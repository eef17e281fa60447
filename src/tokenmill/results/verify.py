"""Checking a result: its files against its manifest, and that against itself and the lock."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
from msgspec.structs import asdict

from tokenmill.results import diff
from tokenmill.results.manifest import (
    UNLISTED,
    Artefact,
    Manifest,
    lock_path,
    paths_sha256,
    sample_sha256,
)
from tokenmill.settings import Settings
from tokenmill.settings.types import SPLITS
from tokenmill.storage.files import files_below, sha256_file
from tokenmill.storage.tables import content_sha256
from tokenmill.store import RECORDS, Store, is_work


def problems(root: Path, manifest: Manifest) -> Iterator[str]:
    """Yield a line for each artefact that is changed or missing, or else each wrong sum."""
    present = sorted(path for path in manifest.artefacts if (root / path).is_file())
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda path: _problem(root, path, manifest.artefacts[path]), present)
        lines = list(filter(None, found))
    lines += [f"missing: {path}" for path in sorted(manifest.artefacts.keys() - present)]
    yield from lines or _inconsistencies(root, manifest)


def _inconsistencies(root: Path, manifest: Manifest) -> Iterator[str]:
    """Check a manifest against its own sums. The files that it lists have been found intact."""
    try:
        settings = msgspec.convert(manifest.settings, Settings)
    except msgspec.ValidationError as error:
        yield f"wrong in the manifest: `settings` ({error})"
        return
    if manifest.paths_sha256 not in (None, paths_sha256(manifest.artefacts)):
        lost = sorted(_recorded_artefacts(root) - manifest.artefacts.keys())
        yield from (f"missing: {path}, from the manifest too" for path in lost)
        yield "wrong in the manifest: it lists other artefacts than the run's jobs wrote"
    if manifest.sample_sha256 != sample_sha256(manifest.artefacts):
        yield "wrong in the manifest: `sample_sha256`"
    registers = settings.registers.keys() | manifest.inputs.keys()
    for register in () if settings.bins.origin else sorted(registers):
        yield from _row_counts(root, manifest, register)


def _recorded_artefacts(root: Path) -> set[str]:
    """Return what the jobs wrote, by their records. Without the work folder, that is nothing."""
    records = Store(root).file(RECORDS).rglob("*.json")
    outputs = (msgspec.json.decode(file.read_bytes())["outcome"]["outputs"] for file in records)
    return {path for some in outputs for path in some if not is_work(path)} - UNLISTED


def _row_counts(root: Path, manifest: Manifest, register: str) -> Iterator[str]:
    inputs = manifest.inputs.get(register, {})
    if not inputs:
        yield f"wrong in the manifest: register {register} has no inputs"
    for source, entry in inputs.items():
        fates = asdict(entry.rows)
        if fates.pop("read") != sum(fates.values()):
            yield f"wrong in the manifest: the rows of {source} in {register} do not add up"
    folders = tuple(f"{top}/{split}/{register}/" for top in ("bins", "chat") for split in SPLITS)
    bins = [root / path for path in manifest.artefacts if path.startswith(folders)]
    found = sum(pq.read_metadata(path).num_rows for path in bins)
    if found != (written := sum(entry.rows.written for entry in inputs.values())):
        yield f"register {register} has {found:,} rows in bins, and the manifest says {written:,}"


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

"""`verify --deep`: the inputs against their hashes, and every bin row against its source text."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from tokenmill.corpus.batch import rejected_rows
from tokenmill.corpus.discovery import locate
from tokenmill.corpus.documents import Documents, DocumentStream
from tokenmill.corpus.removed import REMOVED
from tokenmill.corpus.source import Selection, Source
from tokenmill.corpus.stamps import source_sha256
from tokenmill.errors import TokenmillError
from tokenmill.layout import plan_shards
from tokenmill.results.deep_export import wrong_export_ids
from tokenmill.results.deep_pack import wrong_pack_rows
from tokenmill.results.deep_removed import wrongly_removed
from tokenmill.results.manifest import MANIFEST, SETTINGS, Input, Manifest, RowCounts
from tokenmill.results.reference_rows import RowCheck
from tokenmill.results.settings_file import PLACEHOLDER
from tokenmill.results.stored_bins import bin_files, stored_manifest, stored_shards
from tokenmill.settings import Register, Settings
from tokenmill.settings.model import BinSettings
from tokenmill.settings.parse import load_yaml, parse
from tokenmill.settings.selection import kept_column
from tokenmill.settings.types import SPLITS
from tokenmill.settings.where import checked_where
from tokenmill.storage.files import sha256_file
from tokenmill.store import PLAN, Store


def mismatches(root: Path, manifest: Manifest, settings_file: Path | None) -> Iterator[str]:
    """Yield a line for each input, bin row or pack row that is not as the manifest says."""
    root = root.absolute()
    origin = settings_file or _find_input_paths(root)
    # Relative paths start where the run did, which is above `results` if there is such a folder.
    is_here = settings_file or root.parent.name != "results"
    folder = Path.cwd() if is_here else root.parents[1]
    paths, settings = _read_paths(origin), msgspec.convert(manifest.settings, Settings)
    if settings.bins.origin:
        if not paths.bins.folder:
            raise TokenmillError(f"{origin} has no `bins.from`. Add --settings FILE.")
        other = folder / paths.bins.folder
        yield from list(_changed_bins(other, manifest)) or _from_bins(root, settings, other)
        return
    settings = _with_paths(settings, paths, origin)
    removed = [root / REMOVED] if REMOVED in manifest.artefacts else []
    yield from _from_bins(root, settings, root)
    unchanged: dict[str, list[Source]] = {}
    with contextlib.chdir(folder):
        for name, register in settings.registers.items():
            _, sources = locate(name, register)
            recorded = manifest.inputs.get(name, {})
            if problems := list(_inputs(name, sources, recorded)):
                yield from problems
                continue
            unchanged[name] = sources
            yield from _rows(root, settings, name, sources, recorded, removed)
        if removed and unchanged.keys() == settings.registers.keys():
            yield from wrongly_removed(root, settings, unchanged)


def _find_input_paths(root: Path) -> Path:
    """Return the file that says where the inputs are: the run's plan, or else `settings.yaml`."""
    # The third is where releases 1 and 2 kept the plan.
    for file in (
        Store(root).file(PLAN),
        Store(root.resolve()).file(PLAN),
        root / PLAN,
        root / SETTINGS,
    ):
        if file.is_file():
            return file
    raise TokenmillError(f"{root} has no {SETTINGS} to name the inputs. Add --settings FILE.")


class _Paths(msgspec.Struct):
    """The settings that hold the paths of inputs."""

    registers: dict[str, Register] = {}
    takedown: dict[str, str] = {}
    bins: BinSettings = BinSettings()


def _read_paths(file: Path) -> _Paths:
    """Return those keys of a run's plan or of a settings file."""
    if file.name == Path(PLAN).name:
        try:
            return msgspec.convert(json.loads(file.read_bytes())["settings"], _Paths)
        except (ValueError, LookupError, TypeError):
            raise TokenmillError(f"{file} is damaged. Delete it, or add --settings FILE.") from None
    given = load_yaml(file)
    keys = {key: given.get(key) for key in _Paths.__struct_fields__ if isinstance(given, dict)}
    if PLACEHOLDER in str(keys):
        raise TokenmillError(
            f"{file}: it does not name the inputs outside the working directory.\n"
            "Fill in the paths in a copy, and add --settings COPY."
        )
    return parse(keys, _Paths)


def _with_paths(settings: Settings, located: _Paths, origin: Path) -> Settings:
    """Return a manifest's settings, with the keys that it lacks because they hold paths."""
    registers = {}
    for name, register in settings.registers.items():
        if (now := located.registers.get(name)) is None:
            raise TokenmillError(f"{origin}: there is no register {name} in this file.")
        where = checked_where(now.where, f"registers.{name}.where")
        registers[name] = replace(register, files=now.files, exclude=now.exclude, where=where)
    if located.takedown.keys() != settings.takedown.keys():
        raise TokenmillError(f"{origin}: its `takedown` has other fields than the result's.")
    return replace(settings, registers=registers, takedown=located.takedown)


def _changed_bins(other: Path, manifest: Manifest) -> Iterator[str]:
    """Check the manifest and the bins of the result that `bins.from` names."""
    stored = stored_manifest(other)
    if sha256_file(other / MANIFEST) != manifest.imported["bins"]["from"]:
        yield f"changed input: {other / MANIFEST}"
        return
    shards = (s for name in manifest.settings["registers"] for s in stored_shards(stored, name))
    for path in (path for shard in shards for path in bin_files(shard).values()):
        if path in stored.artefacts and sha256_file(other / path) != stored.artefacts[path].sha256:
            yield f"changed input: {other / path}"


def _from_bins(root: Path, settings: Settings, bins: Path) -> Iterator[str]:
    """Check the packs and exports against the bins of the result in `bins`."""
    yield from wrong_pack_rows(root, settings, bins)
    yield from wrong_export_ids(root, settings, bins)


def _inputs(register: str, sources: list[Source], recorded: dict[str, Input]) -> Iterator[str]:
    for name in sorted(recorded.keys() - {source.name for source in sources}):
        yield f"missing input: {name} of register {register}"
    for source in sources:
        if source.name not in recorded:
            yield f"extra input: {source.name} of register {register}"
        elif (entry := recorded[source.name]).is_hashed and source_sha256(source) != entry.sha256:
            yield f"changed input: {source.name} of register {register}"


def _rows(
    root: Path,
    settings: Settings,
    name: str,
    sources: list[Source],
    recorded: dict[str, Input],
    removed: list[Path],
) -> Iterator[str]:
    """Check one register. Its files are read whole, so a fault in cutting them would show too."""
    register = settings.registers[name]
    unreadable: dict[str, set[int]] = defaultdict(set)
    stream = DocumentStream(
        Selection.of(name, settings, settings.keep),
        sources,
        removed=removed,
        on_rejected=lambda source, rows: unreadable[source].update(row for row, _ in rows),
    )
    shards = plan_shards(name, sources, settings.bins.shard_size, chat=register.kind == "chat")
    splits = () if register.use == "evaluation" else SPLITS
    top = root / ("chat" if register.kind == "chat" else "bins")
    bins = {
        s: _BinRows([top / s / name / f"{each.name}.parquet" for each in shards]) for s in splits
    }
    check = RowCheck(root, settings, name)
    for read in stream:
        documents = check.without_refused(read, stream.fates[read.source])
        for split, rows in bins.items():
            if (wrong := _first_wrong(documents, split, rows, check)) is not None:
                # After a lost row, all later ones would differ.
                yield (
                    f"{documents.source} of register {name}: row {wrong} is not in the {split} "
                    "bins as it is in the file"
                )
                return
    for split, rows in bins.items():
        if len(rows.take(1)):
            yield f"register {name}: the {split} bins have rows that no input has"
    said_bad = rejected_rows(root, name)
    for source, fates in stream.fates.items():
        # A listed row that can be read is counted only if the chat template refuses it again.
        bad = said_bad.get(source, set())
        if not unreadable[source] <= bad or len(bad) != fates["rejected"]:
            yield f"{source} of register {name}: rejected.jsonl does not list exactly its bad rows"
        if (found := RowCounts(read=fates.total(), **fates)) != recorded[source].rows:
            listed = recorded[source].rows
            yield f"{source} of register {name}: it has {found}, and the manifest {listed}"
        # Releases 1 and 2 did not count rows by test.
        tests, counted = dict(stream.failed[source].counts), recorded[source].failed
        if tests != counted and (counted or register.quality):
            yield f"{source} of register {name}: its rows fail {tests}, and not {counted}"


def _first_wrong(documents: Documents, split: str, bins: "_BinRows", check: RowCheck) -> int | None:
    batch = documents.batch.select(documents.held_out == (split == "validation"))
    if not len(batch.rows):
        return None
    found = bins.take(len(batch.rows))
    right = np.arange(len(batch.rows)) < len(found)
    present = batch.select(right)
    expected = {kept_column(field): values.to_pylist() for field, values in present.kept.items()}
    expected |= {"source": [documents.source] * len(found), "row": present.rows.tolist()}
    for name, values in expected.items():
        right[: len(found)] &= np.array(found[name].to_pylist(), object) == np.array(values, object)
    if len(found):
        right[: len(found)] &= check.matches(present, found, held_out=split == "validation")
    return None if right.all() else int(batch.rows[right.argmin()])


class _BinRows:
    """The rows of several files, as many at a time as are asked for."""

    def __init__(self, paths: list[Path]) -> None:
        files = map(pq.ParquetFile, paths)
        self._groups = (f.read_row_group(index) for f in files for index in range(f.num_row_groups))
        self._rest = pq.read_schema(paths[0]).empty_table()

    def take(self, count: int) -> pa.Table:
        """Return the next `count` rows, or as many as are left."""
        while len(self._rest) < count and (group := next(self._groups, None)) is not None:
            self._rest = pa.concat_tables([self._rest, group])
        taken, self._rest = self._rest.slice(0, count), self._rest.slice(count)
        return taken.combine_chunks()

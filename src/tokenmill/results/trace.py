"""From a packed row back to the documents that its pieces came from, with their kept columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.results.history import manifest_of
from tokenmill.results.pack import SMALL_FILES, SplitReader
from tokenmill.results.stored_bins import bin_files, stored_shards
from tokenmill.settings.selection import kept_column
from tokenmill.storage.ragged import Ragged, offsets_of
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder

_ORIGIN = ["source_ids", "source_rows", "source_offsets"]

Kept = dict[str, str | None]


class TracedPiece(Struct, omit_defaults=True):
    """A document, or the part of one that lies in a row."""

    start: int  # in the packed row
    tokens: int
    register: str
    source: str
    row: int  # in the source
    offset: int  # the document's tokens before this piece
    text: str
    kept: Kept = {}  # the columns that `keep` names


class Trace(Struct):
    """One packed row, piece by piece."""

    row: int
    padding: int
    pieces: list[TracedPiece]


def rows_of_step(path: Path, step: int, batch_size: int) -> range:
    """Return the rows that `Packed` gives out at a step, from 0, to all ranks together."""
    split = SplitReader(path, [])
    if step >= (steps := split.rows // batch_size):
        raise TokenmillError(
            f"{split.folder / split.name} has {steps:,} steps of {batch_size:,} rows, numbered "
            f"from 0, so there is no step {step:,}. Each pack counts its own steps."
        )
    return range(step * batch_size, (step + 1) * batch_size)


def trace_rows(path: Path, rows: Sequence[int]) -> Iterator[Trace]:
    """Decode these rows of a pack, and find where each piece came from."""
    split = SplitReader(path, ["input_ids", "seq_lengths", *_ORIGIN])
    for row in rows:
        if not 0 <= row < split.rows:
            raise TokenmillError(
                f"{split.folder / split.name} has {split.rows:,} rows, numbered from 0, "
                f"so there is no row {row:,}."
            )
    checked = {name: split.pack.read(name) for name in SMALL_FILES}
    sources = msgspec.json.decode(checked["sources.json"])
    decoder = Decoder(Definition.load(split.folder / "tokenizer"))
    kept = KeptColumns(split.folder, split.name)
    for row in rows:
        found = _trace(row, split.read(row, row + 1), decoder, sources)
        for piece in found.pieces:
            piece.kept = kept.of(piece.register, piece.source, piece.row)
        yield found


def _trace(
    row: int, columns: dict[str, Ragged], decoder: Decoder, sources: list[dict[str, str]]
) -> Trace:
    ids, bounds = columns["input_ids"].values, offsets_of(columns["seq_lengths"].values).tolist()
    texts = decoder.decode(Ragged(ids[: bounds[-1]], offsets_of(columns["seq_lengths"].values)))
    origins = zip(*(columns[name].values.tolist() for name in _ORIGIN), strict=True)
    pieces = [
        TracedPiece(
            start=bounds[index],
            tokens=bounds[index + 1] - bounds[index],
            register=sources[source]["register"],
            source=sources[source]["source"],
            row=source_row,
            offset=offset,
            # A row may begin or end inside a character.
            text=texts.row(index).tobytes().decode(errors="replace"),
        )
        for index, (source, source_row, offset) in enumerate(origins)
    ]
    return Trace(row, len(ids) - bounds[-1], pieces)


class KeptColumns:
    """The columns that `keep` put into the bins. A pack outside its finished result has none."""

    def __init__(self, pack: Path, split: str) -> None:
        self._root, self._split = pack.parent.parent, split
        self._manifest = manifest_of(pack)
        fields = self._manifest.settings.get("keep", ()) if self._manifest else ()
        self._names = [kept_column(field) for field in fields]
        self._files = cache(self._files_by_source)

    def of(self, register: str, source: str, row: int) -> Kept:
        """Look up one document's kept columns."""
        for path in self._files(register)[source] if self._names else ():
            wanted = [("source", "==", source), ("row", "==", row)]
            found: list[Kept] = pq.read_table(path, columns=self._names, filters=wanted).to_pylist()
            if found:
                return found[0]
        return {}

    def _files_by_source(self, register: str) -> dict[str, list[Path]]:
        """Return the files of bins that may hold each source's rows."""
        assert self._manifest
        files = defaultdict(list)
        for shard in stored_shards(self._manifest, register):
            path = self._root / bin_files(shard)[self._split]
            for source in shard.sources if path.is_file() else ():
                files[source.name].append(path)
        return files

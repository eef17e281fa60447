"""The rows that are left out for matching another row, and the lists that name them.

If the recipe `selects`, a pass over the corpus makes those lists ahead of the bins, and
`RemovedRows` reads them. Otherwise only the copies of held-out registers' documents go. They need
no such pass, since `HeldOutIndex` knows one by its hash.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_128_digest

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array, Ragged, to_arrow, to_numpy
from tokenmill.storage.tables import TableWriter

REMOVED = "removed.parquet"
# A list is in the order of `register`, `source` and `row`. It gives positions and never text.
SCHEMA = pa.schema(
    {
        "register": pa.string(),
        "source": pa.string(),
        "row": pa.int64(),
        "reason": pa.string(),
        "match_register": pa.string(),
        "match_source": pa.string(),
        "match_row": pa.int64(),
        "similarity": pa.float32(),
    }
)
REASONS = ("duplicate", "near_duplicate", "contaminated", "taken_down")
DUPLICATE, NEAR_DUPLICATE, CONTAMINATED, TAKEN_DOWN = REASONS
DIGEST = np.dtype("S16")


def digests(batch: DocumentBatch) -> Array:
    """Return a 128-bit hash of each document, which is equal just where the documents are."""
    # No text starts with 0xFF, so no conversation equals a text.
    contents: Sequence[bytes | memoryview] = (
        batch.texts.views()
        if batch.turns is None
        else [b"\xff" + conversation.identity() for conversation in batch.conversations]
    )
    return np.frombuffer(b"".join(map(xxh3_128_digest, contents)), DIGEST)


def append_rows(table: TableWriter, columns: Sequence[pa.Array]) -> None:
    """Add rows to a list. `columns` are those of `SCHEMA`, in its order."""
    register, *others = (to_numpy(each) if each.type == pa.int64() else each for each in columns)
    table.write(Ragged.from_arrow(register), *others)


class HeldOutIndex:
    """The sorted digests of all validation and evaluation documents, with the position of each.

    The file is mapped and not read, so a job's processes share one copy of it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldOutIndex, (self._path,)

    def save(
        self, hashes: Array, names: Sequence[Sequence[str]], numbers: Array, rows: Array
    ) -> None:
        """Write the index. Of equal documents the first is kept.

        `numbers` pick each document's register and source from `names`.
        """
        hashes, firsts = np.unique(hashes, return_index=True)
        buffers = [None, pa.py_buffer(hashes.view(np.uint8))]
        columns = {"digest": pa.Array.from_buffers(pa.binary(16), len(hashes), buffers)}
        for name, values in zip(("register", "source"), zip(*names, strict=True), strict=True):
            strings = Ragged.from_texts(values).to_strings()
            columns[name] = pa.DictionaryArray.from_arrays(to_arrow(numbers[firsts]), strings)
        batch = pa.record_batch(columns | {"row": to_arrow(rows[firsts])})
        with atomic(self._path) as file, pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """Return the indices of the `digests` that are held out, and the entry that each equals."""
        known = np.frombuffer(self._batch["digest"].buffers()[1] or b"", DIGEST, len(self._batch))
        entries = np.searchsorted(known, hashes)
        copies = np.flatnonzero(entries < len(known))
        copies = copies[known[entries[copies]] == hashes[copies]]
        return copies, entries[copies]

    def positions(self, entries: Array) -> list[pa.Array]:
        """Return the last four columns of a list, for copies of these entries."""
        _, registers, sources, rows = self._batch.take(to_arrow(entries)).columns
        similarity = to_arrow(np.ones(len(entries), np.float32))
        return [registers.dictionary_decode(), sources.dictionary_decode(), rows, similarity]

    @cached_property
    def _batch(self) -> pa.RecordBatch:
        return pa.ipc.open_file(pa.memory_map(str(self._path))).get_batch(0)


class _SourceRows(NamedTuple):
    """Consecutive entries of a list that belong to one source."""

    source: str
    rows: Array
    reasons: Array


class RemovedRows:
    """Reads one register's lists in step with its documents, so it holds only a few rows."""

    def __init__(self, paths: Iterable[Path], register: str) -> None:
        self._groups = (group for path in paths for group in _read_list(path, register))
        self._group = next(self._groups, None)

    def among(self, source: str, rows: Array) -> tuple[Array, Counter[str]]:
        """Return those of the rows that are listed, and how many are for each reason.

        Calls must come in the order of sources and rows.
        """
        listed: Array = np.zeros(len(rows), bool)
        reasons: Counter[str] = Counter()
        while len(rows) and (group := self._group) and group.source <= source:
            if group.source == source:
                start, stop = np.searchsorted(group.rows, [rows[0], rows[-1] + 1])
                listed |= np.isin(rows, group.rows[start:stop])
                reasons.update(group.reasons[start:stop].tolist())
                if stop < len(group.rows):
                    break
            self._group = next(self._groups, None)
        return rows[listed], reasons


def _read_list(path: Path, register: str) -> Iterator[_SourceRows]:
    names = ["register", "source", "reason"]
    with pq.ParquetFile(path, read_dictionary=names) as file:
        for table in file.iter_batches(columns=[*names, "row"], use_threads=False):
            registers, sources, reasons = (table.column(name) for name in names)
            changes = np.diff(to_numpy(registers.indices)) | np.diff(to_numpy(sources.indices))
            rows = to_numpy(table.column("row"))
            why = np.array(reasons.dictionary.to_pylist(), object)[to_numpy(reasons.indices)]
            for start, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(rows)]):
                if registers[start].as_py() == register:
                    yield _SourceRows(sources[start].as_py(), rows[start:stop], why[start:stop])

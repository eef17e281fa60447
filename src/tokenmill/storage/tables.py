"""The Parquet schemas and their one writer.

Parquet bytes depend on how rows were handed to pyarrow, so the writer regroups them by a rule
that looks only at the rows. It also hashes their content, which outlives a change of pyarrow.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array, Ragged, to_arrow, to_numpy

# A row group ends with the row that reaches either limit. Both are part of the file format.
GROUP_VALUES = 4 << 20
GROUP_ROWS = 1 << 16

# Strings and lists are `Ragged`, and integers plain arrays. Floats and nulls stay in Arrow.
Column: TypeAlias = Ragged | Array | pa.Array
GroupHook = Callable[[Sequence[Column]], None]  # is shown the columns of each row group

_ORIGIN = [("source", pa.string()), ("row", pa.int64())]
SAMPLE = pa.schema([("text", pa.string()), *_ORIGIN])


def bin_schema(ids: np.dtype[Any], *, masks: bool, kept: Sequence[str] = ()) -> pa.Schema:
    """Return the schema of a bin with this type of ids and these kept columns."""
    lists = {"input_ids": pa.from_numpy_dtype(ids)} | (
        {"assistant_masks": pa.uint8()} if masks else {}
    )
    # Parquet writes a list a quarter quicker if neither it nor its items may be null.
    fields = [
        pa.field(name, pa.list_(pa.field("item", kind, nullable=False)), nullable=False)
        for name, kind in lists.items()
    ]
    return pa.schema(fields + _ORIGIN + [(name, pa.string()) for name in kept])


def repeated(text: str, count: int) -> Ragged:
    """Make a column that has this text in each of `count` rows."""
    data = text.encode()
    return Ragged(np.frombuffer(data * count, np.uint8), np.arange(count + 1) * len(data))


class ContentHash:
    """sha256 over each column's name, row lengths and values, however the rows are batched."""

    def __init__(self, names: Sequence[str]) -> None:
        self._columns = [(name, hashlib.sha256(), hashlib.sha256()) for name in names]

    def update(self, columns: Sequence[Column]) -> None:
        """Hash further rows."""
        for (_, lengths, values), column in zip(self._columns, columns, strict=True):
            if isinstance(column, pa.Array):
                present = Ragged.from_arrow(column.drop_null().cast(pa.string()))
                sizes = np.full(len(column), -1)
                sizes[to_numpy(column.is_valid().cast(pa.uint8())) > 0] = present.lengths
                lengths.update(sizes.data)
                column = present.values
            elif isinstance(column, Ragged):
                lengths.update(column.lengths.data)
                column = column.values
            values.update(np.ascontiguousarray(column).data)

    def hexdigest(self) -> str:
        """Return the hash of the rows so far."""
        lines = (f"{name} {a.hexdigest()} {b.hexdigest()}\n" for name, a, b in self._columns)
        return hashlib.sha256("".join(lines).encode()).hexdigest()


class TableWriter:
    """Takes columns in the schema's order. The first one is ragged and sizes the row groups.

    With a `thread`, that stores and hashes a group while the caller makes the next.
    `content` and `sha256`, which is of the file, are whole after `finish`.
    """

    def __init__(
        self,
        file: BinaryIO,
        sink: pq.ParquetWriter,
        thread: Executor | None,
        on_group: GroupHook | None,
    ) -> None:
        self._file, self._sink, self._on_group = file, sink, on_group
        self._thread = thread
        self._storing: Future[None] | None = None
        self._pending: list[Sequence[Column]] = []
        self._values = self._rows = self._hashed = 0
        self.content, self.sha256 = ContentHash(sink.schema.names), hashlib.sha256()

    def write(self, first: Ragged, *others: Column) -> None:
        """Add rows, and store each row group that they fill."""
        start = 0
        while start < first.rows:
            full = first.offsets[start] + GROUP_VALUES - self._values
            limit = min(first.rows, start + GROUP_ROWS - self._rows)
            stop = min(int(np.searchsorted(first.offsets, full)), limit)
            self._pending.append([_slice(column, start, stop) for column in (first, *others)])
            self._values += int(first.offsets[stop] - first.offsets[start])
            self._rows += stop - start
            if self._values >= GROUP_VALUES or self._rows >= GROUP_ROWS:
                self._end_group()
            start = stop

    def finish(self) -> None:
        """Store the last row group, and complete the file."""
        # `datasets` cannot open a file with an empty row group.
        if self._rows:
            self._end_group()
        if self._storing:
            self._storing.result()
        self._sink.close()
        self._file.flush()
        self._hash_file()

    def _end_group(self) -> None:
        if self._storing:
            self._storing.result()  # This also raises the thread's error.
        if self._thread:
            self._storing = self._thread.submit(self._store, self._pending, self._rows)
        else:
            self._store(self._pending, self._rows)
        self._pending, self._values, self._rows = [], 0, 0

    def _store(self, batches: list[Sequence[Column]], rows: int) -> None:
        columns = [_concatenate(parts) for parts in zip(*batches, strict=True)]
        schema = self._sink.schema
        arrays = list(map(_to_arrow, columns, schema.types))
        self._sink.write_table(pa.Table.from_arrays(arrays, schema=schema), rows)
        self._hash_file()
        self.content.update(columns)
        if self._on_group:
            self._on_group(columns)

    def _hash_file(self) -> None:
        """Hash the bytes that the file has gained. Parquet is only ever appended to."""
        while data := os.pread(self._file.fileno(), 1 << 18, self._hashed):
            self.sha256.update(data)
            self._hashed += len(data)


@contextmanager
def write_table(
    path: Path,
    schema: pa.Schema,
    *,
    compress: bool = True,
    threads: int = 1,
    on_group: GroupHook | None = None,
) -> Iterator[TableWriter]:
    """Yield a writer of a Parquet file, which appears only once the block has ended well."""
    # Plain values under zstd are small, and every reader that we know opens them.
    options = {"compression": "zstd", "compression_level": 1} if compress else {"compression": None}
    with (
        atomic(path) as file,
        pq.ParquetWriter(
            file, schema, use_dictionary=False, write_statistics=False, **options
        ) as sink,
        ThreadPoolExecutor(1) as thread,
    ):
        writer = TableWriter(file, sink, thread if threads > 1 else None, on_group)
        yield writer
        writer.finish()


def read_table(path: Path, names: Sequence[str] | None = None) -> Iterator[list[Column]]:
    """Yield the named columns of a file that `write_table` made, a row group at a time."""
    with pq.ParquetFile(path) as file:
        for index in range(file.num_row_groups):
            yield read_group(file, index, names)


def read_group(file: pq.ParquetFile, index: int, names: Sequence[str] | None) -> list[Column]:
    """Return the named columns of one row group."""
    group = file.read_row_group(index, names, use_threads=False)
    return [_from_arrow(column.chunk(0)) for column in group.combine_chunks().columns]


def content_sha256(path: Path) -> str:
    """Return the `ContentHash` of a Parquet file's rows."""
    content = ContentHash(pq.read_schema(path).names)
    for columns in read_table(path):
        content.update(columns)
    return content.hexdigest()


def _slice(column: Column, start: int, stop: int) -> Column:
    return column.slice(start, stop) if isinstance(column, Ragged) else column[start:stop]


def _concatenate(parts: Sequence[Column]) -> Column:
    if isinstance(parts[0], pa.Array):
        return pa.concat_arrays(parts)
    ragged = [part for part in parts if isinstance(part, Ragged)]
    return Ragged.concatenate(ragged) if ragged else np.concatenate(parts)


def _to_arrow(column: Column, kind: pa.DataType) -> pa.Array:
    if isinstance(column, pa.Array):
        return column.cast(kind)
    if not isinstance(column, Ragged):
        return to_arrow(column)
    return column.to_strings() if pa.types.is_string(kind) else column.to_lists(kind)


def _from_arrow(array: pa.Array) -> Column:
    if array.null_count or pa.types.is_floating(array.type):
        return array
    return to_numpy(array) if pa.types.is_integer(array.type) else Ragged.from_arrow(array)

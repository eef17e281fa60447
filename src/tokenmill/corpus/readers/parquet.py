"""Parquet files, a few pages of the wanted columns at a time."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers import faults, tables
from tokenmill.corpus.readers.collect import BATCH_BYTES, Collector
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.corpus.readers.streams import BLOCK, Member, damaged, open_stored, row_limit
from tokenmill.corpus.remote import files, is_remote
from tokenmill.corpus.remote.files import RangedFile
from tokenmill.corpus.source import Part, ReadOptions, Source

# The footer counts a repeated text once, so it can understate a batch by up to this factor.
_MOST_ROWS = 2048


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the documents of all row groups."""
    return read_part(source, options, Part(0, 2**63))


def preview(source: Source, options: ReadOptions) -> Iterator[object]:
    """Yield each row with all its fields."""
    with _open(source) as (file, _):
        yield from tables.rows_of(file.iter_batches(50, use_threads=False))


def group_rows(source: Source) -> list[int]:
    """Return the rows of each row group."""
    with _open(source) as (file, _):
        return [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]


def cut(source: Source, options: ReadOptions, count: int) -> list[Part] | None:
    """Cut the file into spans of row groups, by the size of the document's column."""
    with _open(source) as (file, _):
        paths = _locate(file, source, options)
        sizes = _sizes(file, list(paths.values())[:1])
    # No part could tell that no row of the file has such a field, so it goes through a spool.
    if any(paths[field].needs_rows for field in paths.keys() & options.required_fields):
        return None
    total = sum(sizes)
    # Parts are near-equal only if each gets at least two row groups.
    if not total or 2 * max(sizes) * count > total:
        return None
    middles = [end - size // 2 for end, size in zip(accumulate(sizes), sizes, strict=True)]
    bounds = [bisect_left(middles, total * part // count) for part in range(count)]
    return [Part(start, stop) for start, stop in pairwise([*bounds, len(sizes)])]


def read_part(source: Source, options: ReadOptions, part: Part) -> Iterator[DocumentBatch]:
    """Yield the documents of a span of row groups."""
    with _open(source) as (file, stored):
        paths = _locate(file, source, options)
        sizes = _sizes(file, paths.values())
        rows = [file.metadata.row_group(index).num_rows for index in range(len(sizes))]
        out = Collector(source, options, sum(rows[: part.start]))
        groups: Iterable[int] = range(len(sizes))[part.start : part.stop]
        if isinstance(stored, RangedFile):
            groups = _with_prefetch_plan(groups, file, paths, stored)
        found = (each for at in groups for each in _group_tables(file, paths, out, at, sizes[at]))
        for table in tables.require_items(found, paths, source, options):
            yield from tables.documents(table, paths, out)
        yield from out.flush()


@contextmanager
def _open(source: Source) -> Iterator[tuple[pq.ParquetFile, object]]:
    """Open the Parquet file, and also give the stored bytes from which it reads."""
    path = source.path
    # Without a buffer size, pyarrow loads a row group's column whole.
    options = {"buffer_size": BLOCK, "pre_buffer": False, "page_checksum_verification": True}
    is_ranged = is_remote(path) and not files.has_copy(path) and not isinstance(path, Member)
    stored = RangedFile(source) if is_ranged else open_stored(path)
    try:
        with stored, pq.ParquetFile(stored, **options) as file:
            yield file, stored
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(path, error) from None


def _with_prefetch_plan(
    groups: Iterable[int], file: pq.ParquetFile, paths: tables.Paths, stored: RangedFile
) -> Iterator[int]:
    """Yield the row groups, and tell the remote file which of its bytes are needed and when."""
    leaves, footer = _leaf_columns(file, paths.values()), file.metadata
    ranges = {
        index: [_byte_range(footer.row_group(index).column(leaf)) for leaf in leaves]
        for index in groups
        if footer.row_group(index).num_rows
    }
    stored.expect(each for group in ranges.values() for each in group)
    for index, group in ranges.items():
        stored.release(min(group, default=(0, 0))[0])
        yield index


def _byte_range(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
    return start, start + chunk.total_compressed_size


def _locate(file: pq.ParquetFile, source: Source, options: ReadOptions) -> tables.Paths:
    return tables.locate(file.schema_arrow, source, options) if file.metadata.num_rows else {}


def _leaf_columns(file: pq.ParquetFile, paths: Iterable[tables.Location]) -> list[int]:
    """Return the indexes of the stored columns that make up these fields."""
    prefixes = tuple(tables.stored_name(file.schema_arrow, path) + "." for path in paths)
    return [at for at, leaf in enumerate(file.schema) if f"{leaf.path}.".startswith(prefixes)]


def _sizes(file: pq.ParquetFile, paths: Iterable[tables.Location]) -> list[int]:
    """Return the decompressed size of these fields in each row group, from the footer."""
    leaves, footer = _leaf_columns(file, paths), file.metadata
    return [
        sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
        for group in map(footer.row_group, range(footer.num_row_groups))
    ]


def _group_tables(
    file: pq.ParquetFile, paths: tables.Paths, out: Collector, index: int, size: int
) -> Iterator[pa.RecordBatch]:
    rows = file.metadata.row_group(index).num_rows
    # A page header may repeat its least and greatest value, so one row can count thrice.
    if rows == 1 and size > 3 * row_limit(out.options):
        out.reject(BadRow(faults.TOO_LARGE), None)
    elif rows:
        step = min(max(rows * BATCH_BYTES // max(size, 1), 1), _MOST_ROWS)
        schema = file.schema_arrow
        names = list(dict.fromkeys(tables.stored_name(schema, path) for path in paths.values()))
        for table in file.iter_batches(step, [index], names, use_threads=False):
            rows -= table.num_rows
            yield table
        if rows:
            raise damaged(out.source.path, f"row group {index} differs from the footer")

"""From Arrow record batches to documents, and the reader of Arrow files.

Those come in the file form (Feather), or in the stream form that `save_to_disk` writes.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import UNSET

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers import faults, fields
from tokenmill.corpus.readers.collect import BATCH_BYTES, BATCH_ROWS, Collector
from tokenmill.corpus.readers.streams import Member, damaged, open_stored
from tokenmill.corpus.remote import is_remote
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.storage.ragged import Ragged


class Location(NamedTuple):
    """Where a field is in a table."""

    path: list[str]  # its column, and the struct members and list items below that
    inner: list[str]  # the keys from there on, if that is a string of JSON

    @property
    def needs_rows(self) -> bool:
        """Whether only the rows can tell that it exists, and not the schema."""
        return bool(self.inner) or any(map(fields.is_index, self.path[1:]))


Paths = dict[str, Location]  # by field

_STRINGS = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def locate(schema: pa.Schema, source: Source, options: ReadOptions) -> Paths:
    """Find the wanted fields in a schema. Only one that is not required may be missing."""
    found = {}
    for field in options.fields:
        places = (_location(pa.struct(schema), path) for path in fields.paths(field, options))
        if place := min(filter(None, places), key=lambda each: bool(each.inner), default=None):
            found[field] = place
        elif field in options.required_fields:
            raise faults.no_such_field(source.path, field, _names(schema), options)
    return found


def _location(kind: pa.DataType, path: list[str]) -> Location | None:
    for depth, key in enumerate(path):
        if _is_list(kind) and fields.is_index(key):
            kind = kind.value_type
        elif pa.types.is_struct(kind) and kind.get_field_index(key) >= 0:
            kind = kind.field(key).type
        else:
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            is_text = getattr(kind, "storage_type", kind) in (*_STRINGS, pa.string_view())
            return Location(path[:depth], path[depth:]) if is_text else None
    return Location(path, [])


def _is_list(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and not pa.types.is_map(kind)


def stored_name(schema: pa.Schema, place: Location) -> str:
    """Name the column that must be read for a field. A list can only be read whole."""
    kind, length, path = pa.struct(schema), 0, place.path
    while length < len(path) and not _is_list(kind):
        kind, length = kind.field(path[length]).type, length + 1
    return ".".join(path[:length])


def require_items(
    tables: Iterable[pa.RecordBatch], paths: Paths, source: Source, options: ReadOptions
) -> Iterator[pa.RecordBatch]:
    """Pass the tables on, and then refuse a list item or a key in JSON that no row had."""
    unseen = [name for name in options.required_fields if name in paths and paths[name].needs_rows]
    table = None
    for table in tables:
        unseen = [name for name in unseen if _is_absent(table, paths[name])]
        yield table
    if unseen and table is not None:
        raise faults.no_such_field(source.path, unseen[0], _names(table.schema), options)


def _is_absent(table: pa.RecordBatch, place: Location) -> bool:
    column = _column(table, place.path)
    return all(value is None for value in _further_values(column, place.inner))


def _names(members: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    for member in members:
        if pa.types.is_struct(member.type):
            yield from _names(member.type, f"{prefix}{member.name}.")
        else:
            yield prefix + member.name


def documents(table: pa.RecordBatch, paths: Paths, out: Collector) -> Iterator[DocumentBatch]:
    """Yield the table's batches. The last rows may stay in `out`, until the caller flushes it."""
    columns = {field: _column(table, place.path) for field, place in paths.items()}
    main, start = out.options.required_fields[0], 0
    for piece in _pieces(columns.pop(main)):
        others = {
            field: _further_values(each.slice(start, len(piece)), paths[field].inner)
            for field, each in columns.items()
        }
        start += len(piece)
        yield from _documents(piece, paths[main].inner, others, out)


def rows_of(tables: Iterable[pa.RecordBatch]) -> Iterator[object]:
    """Yield each row as a dictionary."""
    for table in tables:
        for row in range(len(table)):
            yield from table.slice(row, 1).to_pylist()


def _column(table: pa.RecordBatch, path: list[str]) -> pa.Array:
    column = table.column(path[0])
    for key in path[1:]:
        if _is_list(column.type):
            import pyarrow.compute as pc

            # `list_element` refuses a list that is too short, but takes a null.
            column = column.cast(pa.large_list(column.type.value_type))
            is_long = pc.greater(pc.list_value_length(column), int(key))
            column = pc.list_element(pc.if_else(is_long, column, None), int(key))
        else:
            # Unlike `field`, `flatten` makes the members of a null struct null.
            column = column.flatten()[column.type.get_field_index(key)]
    return column


def _pieces(column: pa.Array) -> Iterator[pa.Array]:
    """Yield slices of about a batch each. Dictionaries and views are expanded in small steps."""
    if pa.types.is_dictionary(column.type) or pa.types.is_string_view(column.type):
        for start in range(0, len(column), 256):
            yield from _pieces(_as_plain(column.slice(start, 256)))
    elif len(column) > BATCH_ROWS or (len(column) > 1 and column.nbytes > 3 * BATCH_BYTES // 2):
        yield from _pieces(column.slice(0, len(column) // 2))
        yield from _pieces(column.slice(len(column) // 2))
    elif len(column):
        yield column


def _as_plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        # pyarrow cannot look up values in a dictionary of views, which polars writes.
        if pa.types.is_string_view(column.type.value_type):
            return column.dictionary.cast(pa.large_string()).take(column.indices)
        return column.dictionary_decode()
    return column.cast(pa.large_string())


def _documents(
    column: pa.Array, inner: list[str], others: dict[str, list[Any]], out: Collector
) -> Iterator[DocumentBatch]:
    """Collect the rows of a slice of the document's column. `others` has their other fields."""
    options, main = out.options, out.options.required_fields[0]
    is_text = column.type in _STRINGS and options.kind == "text" and not inner
    if is_text and (texts := _good_texts(column, options)):
        values = dict.fromkeys(options.keep, [None] * len(column)) | others | {main: texts}
        if out.add_texts(texts, values):
            if out.full:
                yield from out.flush()
            return
    if is_text and len(column) == 1 and column.nbytes > options.max_document_size + 32:
        cells: list[Any] = [faults.TOO_LARGE]
    elif inner:
        cells = _further_values(column, inner)
    else:
        cells = _values(column.view(_STRINGS[column.type]) if column.type in _STRINGS else column)
    if options.kind == "chat":
        cells = list(map(_without_filler, cells))
        others = {name: list(map(_without_filler, values)) for name, values in others.items()}
    names, rows = [main, *others], zip(cells, *others.values(), strict=True)
    yield from out.batches((None, dict(zip(names, row, strict=True))) for row in rows)


def _without_filler(value: Any) -> Any:
    """Drop null members, because a table gives each tool call the arguments of all calls."""
    if isinstance(value, dict):
        return {key: _without_filler(item) for key, item in value.items() if item is not None}
    return list(map(_without_filler, value)) if isinstance(value, list) else value


def _good_texts(column: pa.Array, options: ReadOptions) -> list[bytes] | None:
    """Return the texts, or None if one of them is bad."""
    if column.null_count:
        return None
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if Ragged.from_arrow(column).lengths.max() > options.max_document_size:
        return None
    return list(column.view(_STRINGS[column.type]).to_pylist())


def _further_values(column: pa.Array, inner: list[str]) -> list[Any]:
    """Convert a column to Python, which lacks nanoseconds and would widen a float32's 0.7."""
    if inner:
        cells = _values(column)
        found = (
            cell if isinstance(cell, faults.Fault) else fields.find(cell, [inner]) for cell in cells
        )
        return [None if value is UNSET else value for value in found]
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    elif pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    elif _is_list(column.type) and pa.types.is_float32(column.type.value_type):
        column = column.cast(pa.large_list(pa.string())).cast(pa.large_list(pa.float64()))
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        return _values(column.view(_STRINGS[column.type]) if column.type in _STRINGS else column)


def _values(column: pa.Array) -> list[Any]:
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        if len(column) == 1:
            return [faults.UNDECODABLE]
        half = len(column) // 2
        return _values(column.slice(0, half)) + _values(column.slice(half))


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the documents of an Arrow file."""
    out = Collector(source, options)
    with _open(source.path) as (schema, tables):
        if first := next(filter(len, tables), None):
            paths = locate(schema, source, options)
            checked = (_checked(table, paths) for table in chain([first], filter(len, tables)))
            for table in require_items(checked, paths, source, options):
                yield from documents(table, paths, out)
    yield from out.flush()


def preview(source: Source, options: ReadOptions) -> Iterator[object]:
    """Yield each row of an Arrow file with all its fields."""
    with _open(source.path) as (_, tables):
        yield from rows_of(tables)


def count_rows(path: str) -> int:
    """Count a local Arrow file's rows. That touches only the headers of its batches."""
    import pyarrow.dataset

    # The second way, which is for streams, would decompress a Feather file.
    with suppress(pa.ArrowException):
        return int(pyarrow.dataset.dataset(path, format="ipc").count_rows())
    with _open(path) as (_, batches):
        return sum(batch.num_rows for batch in batches)


@contextmanager
def _open(path: str) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(open_stored(path))
        start = file.peek()
        try:
            # Mapped, because one record batch may be the whole file.
            if not is_remote(path) and not isinstance(path, Member):
                file = stack.enter_context(pa.memory_map(path))
            if start.startswith(b"ARROW1"):
                reader = pa.ipc.open_file(file)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = pa.ipc.open_stream(file)
                yield reader.schema, _streamed(reader, file)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise damaged(path, error) from None


def _streamed(reader: Any, file: Any) -> Iterator[pa.RecordBatch]:
    """Yield the batches, and refuse a stream that is cut off or followed by more data."""
    end = file.tell()
    for table in reader:
        end = file.tell()
        yield table
    after = file.tell()
    if after == end:
        raise OSError("the stream has no end mark")
    if after != file.seek(0, io.SEEK_END):
        raise OSError("there is more after the stream's end mark")


def _checked(table: pa.RecordBatch, paths: Paths) -> pa.RecordBatch:
    """Validate the columns in use: pyarrow does not, and a wrong offset would crash the process."""
    for path, _ in paths.values():
        try:
            table.column(path[0]).validate(full=True)
        except pa.ArrowInvalid as error:
            # Invalid text spoils one row, which is found later.
            if "UTF8" not in str(error):
                raise
    return table

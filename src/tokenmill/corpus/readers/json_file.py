"""JSON files: telling their layouts apart, and reading JSON lines whole or in byte ranges."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from msgspec.structs import replace

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.formats import compression_of
from tokenmill.corpus.readers import collect, json_array, json_nested
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.fields import parse_json
from tokenmill.corpus.readers.json_array import is_json_array
from tokenmill.corpus.readers.json_rows import RawLines, RowParser
from tokenmill.corpus.readers.read import Chunk, parsed
from tokenmill.corpus.readers.streams import (
    Block,
    Record,
    count_lines,
    is_utf8,
    line_blocks,
    lines,
    open_stored,
    open_text,
    row_limit,
)
from tokenmill.corpus.source import Part, ReadOptions, Source
from tokenmill.errors import TokenmillError

# Nothing but strings, in a list or on lines of their own. The head may end inside one.
_STRINGS = re.compile(
    rb'\s*\[?(?:[\s,]++|null|"(?:[^"\\]++|\\.)*(?:"|\\?\Z))*(?:\]\s*|nu?l?)?', re.DOTALL
)
_ANYWHERE = re.compile(b"")


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the file's rows, whichever layout it has."""
    out, found = Collector(source, options), False
    with open_text(source.path, options.encoding) as (head, stream):
        try:
            for chunk in _chunks(head, stream, out):
                if isinstance(chunk, DocumentBatch):
                    found = found or bool(len(chunk.rows) + chunk.empty)
                yield chunk
        except TokenmillError:
            if out.row == 0 or (not found and options.on_bad_row == "skip"):
                _refuse_other_layout(head, source.path, options)
            raise
        if not found and out.row == 1:
            _refuse_other_layout(head, source.path, options)


def preview(source: Source, options: ReadOptions) -> Iterator[object]:
    """Yield each row as parsed, or None for a bad one."""
    with open_text(source.path, options.encoding) as (head, stream):
        strings = _has_strings(head, options)
        for _, data in _records(head, stream, source.path, options, every_column=True):
            if isinstance(data, bytes) and data.isspace():
                continue
            try:
                row = parse_json(data) if isinstance(data, bytes) else None
            except BadRow:
                row = None
            yield {options.field: row} if strings and isinstance(row, str) else row


def has_ranges(source: Source, options: ReadOptions) -> bool:
    """Tell whether the file is uncompressed JSON lines, so that any line can be read first."""
    if compression_of(source.path) or not is_utf8(options.encoding):
        return False
    with open_text(source.path, options.encoding) as (head, _):
        return not (_is_nested(options) or is_json_array(head) or _has_strings(head, options))


def cut(source: Source, options: ReadOptions, count: int) -> list[Part] | None:
    """Cut uncompressed JSON lines into byte ranges. A line goes with the range where it starts."""
    if not has_ranges(source, options):
        return None
    with open_text(path := source.path, options.encoding) as (head, stream):
        if b"\n" not in head.rstrip() and json_nested.likely_layout(head, options.field):
            # This may be a wrapper, which `read` explains.
            list(islice(read(source, options), 2))
        _require_fields(stream, source, options)
    parts, row, line = [], 0, 1
    with open_stored(path) as file:
        size = file.seek(0, 2)
        file.seek(0)
        start = file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
        for index in range(1, count + 1):
            blocks = line_blocks(file, row_limit(options), size * index // count - start)
            counts = list(map(count_lines, blocks))
            parts.append(Part(start, start := file.tell(), row, line))
            row += sum(rows for _, rows in counts)
            line += sum(seen for seen, _ in counts)
    return parts


def read_part(source: Source, options: ReadOptions, part: Part) -> Iterator[Chunk]:
    """Yield the rows of one byte range."""
    with open_stored(source.path, part.start, part.stop) as file:
        blocks = line_blocks(file, row_limit(options), part.stop - part.start)
        yield from _line_chunks(RowParser(Collector(source, options, part.row)), blocks, part.line)


def _chunks(head: bytes, stream: BinaryIO, out: Collector) -> Iterator[Chunk]:
    strings = _has_strings(head, out.options)
    if _is_nested(out.options) or is_json_array(head):
        # Only rows that are objects show where they start.
        row_start = _ANYWHERE if strings or _is_nested(out.options) else json_array.row_start(head)
        parser = RowParser(out, row_start, strings=strings)
        yield from parser.records(_records(head, stream, out.source.path, out.options))
    else:
        parser = RowParser(out, strings=strings)
        yield from _line_chunks(parser, line_blocks(stream, row_limit(out.options)))
    parser.require_fields()


def _records(
    head: bytes, stream: BinaryIO, path: str, options: ReadOptions, *, every_column: bool = False
) -> Iterator[Record]:
    if options.orient == "columns":
        return json_nested.column_rows(path, options, every_column=every_column)
    if options.records:
        return json_nested.wrapped_rows(stream, path, options)
    if is_json_array(head):
        return json_array.array_rows(head, stream, path, row_limit(options))
    return enumerate(lines(stream, row_limit(options)), 1)


def _is_nested(options: ReadOptions) -> bool:
    return options.records is not None or options.orient == "columns"


def _has_strings(head: bytes, options: ReadOptions) -> bool:
    """Tell whether a row that is a string is a document."""
    only_strings = b'"' in head and bool(_STRINGS.fullmatch(head))
    return options.kind == "text" and (only_strings or options.records is not None)


def _require_fields(stream: BinaryIO, source: Source, options: ReadOptions) -> None:
    """Refuse a field that no row has, which no single part could tell."""
    parser = RowParser(Collector(source, replace(options, on_bad_row="skip")))
    for _ in parser.lines(line_blocks(stream, row_limit(options)), 1):
        if not parser.unseen:
            return
    parser.require_fields()


def _refuse_other_layout(head: bytes, path: str, options: ReadOptions) -> None:
    """Name the setting for a file that gave no document, if one would make it give some."""
    layout = {} if _is_nested(options) else json_nested.likely_layout(head, options.field)
    for key, value in layout.items():
        other = replace(options, on_bad_row="skip", **layout)
        try:
            batch = next(parsed(read(Source("", path, 0, ""), other)), None)
        except TokenmillError:
            return
        if batch and len(batch.rows) + batch.filtered:
            raise TokenmillError(
                f"{path}: its rows are inside one JSON value.\n"
                f"Set `{key}: {value}` in its register."
            ) from None


def _line_chunks(parser: RowParser, blocks: Iterator[Block], line: int = 1) -> Iterator[Chunk]:
    """Parse the first rows here, until they show that the settings suit. Yield the rest raw."""
    for block in blocks:
        batches = list(parser.lines([block], line))
        yield from batches
        line += count_lines(block)[0]
        if not parser.unseen and any(len(batch.rows) for batch in batches):
            break
    given = parser.out.source, parser.out.options, parser.strings
    raw = RawLines(*given, line, parser.out.row, parser.out.row)
    for block in blocks:
        count, rows = count_lines(block)
        line += count
        raw.blocks.append(block)
        raw.stop += rows
        raw.size += len(block)
        if isinstance(block, Fault):
            # At once, since stepping over the rest of a huge line may take long.
            yield from raw.parse()
        elif raw.size >= collect.BATCH_BYTES or raw.stop - raw.start >= collect.BATCH_ROWS:
            yield raw
        else:
            continue
        raw = RawLines(*given, line, raw.stop, raw.stop)
    if raw.blocks:
        yield raw

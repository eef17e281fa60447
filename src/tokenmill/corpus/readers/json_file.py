"""JSON files: which layout one has, and how JSON lines are cut in place."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from msgspec.structs import replace

from tokenmill.corpus.batch import DocumentBatch, Stretch
from tokenmill.corpus.formats import compression_of
from tokenmill.corpus.readers import json_array, json_lines, json_nested
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.corpus.readers.json_rows import RowParser
from tokenmill.corpus.readers.json_value import parse
from tokenmill.corpus.readers.read import parsed
from tokenmill.corpus.readers.records import Record, count_lines, line_blocks, lines
from tokenmill.corpus.readers.streams import is_utf8, open_stored, open_text, row_limit
from tokenmill.corpus.remote import HUB
from tokenmill.corpus.source import Part, ReadOptions, Source
from tokenmill.errors import TokenmillError

# Nothing but strings, in a list or on lines of their own. The head may end inside one.
_STRINGS = re.compile(
    rb'\s*\[?(?:[\s,]++|null|"(?:[^"\\]++|\\.)*(?:"|\\?\Z))*(?:\]\s*|nu?l?)?', re.DOTALL
)
_ANYWHERE = re.compile(b"")


def read(source: Source, options: ReadOptions) -> Iterator[Stretch]:
    out, found = Collector(source, options), False
    with open_text(source.path, options.encoding, out.warn) as (head, stream):
        try:
            for stretch in _stretches(head, stream, out):
                if isinstance(stretch, DocumentBatch):
                    found = found or bool(len(stretch.rows) + stretch.empty)
                yield stretch
        except TokenmillError:
            if out.row == 0 or (not found and options.on_bad_row == "skip"):
                _refuse_other_layout(head, source.path, options)
            raise
        if not found and out.row == 1:
            _refuse_other_layout(head, source.path, options)


def preview(source: Source, options: ReadOptions) -> Iterator[object]:
    with open_text(source.path, options.encoding) as (head, stream):
        strings = _has_strings(head, options)
        for _, data in _records(head, stream, source.path, options, every_column=True):
            if isinstance(data, bytes) and data.isspace():
                continue
            try:
                row = parse(data) if isinstance(data, bytes) else None
            except BadRow:
                row = None
            yield {options.field: row} if strings and isinstance(row, str) else row


def cut(source: Source, options: ReadOptions, count: int) -> list[Part] | None:
    """Byte ranges of uncompressed JSON lines. A part has the lines that start in its share."""
    path = source.path
    if compression_of(path) or path.startswith(HUB) or not is_utf8(options.encoding):
        return None
    with open_text(path, options.encoding) as (head, stream):
        if _is_nested(options) or json_array.holds(head) or _has_strings(head, options):
            return None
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


def read_part(source: Source, options: ReadOptions, part: Part) -> Iterator[Stretch]:
    with open_stored(source.path, part.start, part.stop) as file:
        blocks = line_blocks(file, row_limit(options), part.stop - part.start)
        yield from json_lines.read(
            RowParser(Collector(source, options, part.row)), blocks, part.line
        )


def _stretches(head: bytes, stream: BinaryIO, out: Collector) -> Iterator[Stretch]:
    strings = _has_strings(head, out.options)
    if _is_nested(out.options) or json_array.holds(head):
        # Only rows that are objects show where they start.
        row_start = _ANYWHERE if strings or _is_nested(out.options) else json_array.row_start(head)
        parser = RowParser(out, row_start, strings=strings)
        yield from parser.records(_records(head, stream, out.source.path, out.options))
    else:
        parser = RowParser(out, strings=strings)
        yield from json_lines.read(parser, line_blocks(stream, row_limit(out.options)))
    parser.require_fields()


def _records(
    head: bytes, stream: BinaryIO, path: str, options: ReadOptions, *, every_column: bool = False
) -> Iterator[Record]:
    if options.orient == "columns":
        return json_nested.column_rows(path, options, every_column=every_column)
    if options.records:
        return json_nested.wrapped_rows(stream, path, options)
    if json_array.holds(head):
        return json_array.records(head, stream, path, row_limit(options))
    return enumerate(lines(stream, row_limit(options)), 1)


def _is_nested(options: ReadOptions) -> bool:
    return options.records is not None or options.orient == "columns"


def _has_strings(head: bytes, options: ReadOptions) -> bool:
    """Whether a row that is a string is a document."""
    only_strings = b'"' in head and bool(_STRINGS.fullmatch(head))
    return options.kind == "text" and (only_strings or options.records is not None)


def _require_fields(stream: BinaryIO, source: Source, options: ReadOptions) -> None:
    """No part can tell that no row has a field. As a rule the first rows settle it."""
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

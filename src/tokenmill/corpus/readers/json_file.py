"""JSON files: telling their layouts apart, and finding the rows of JSON lines and of arrays."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

import numpy as np
from msgspec.structs import replace

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.formats import compression_of
from tokenmill.corpus.readers import collect, faults, json_nested
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.fields import MAX_DEPTH, parse_json
from tokenmill.corpus.readers.json_rows import RowParser
from tokenmill.corpus.readers.read import Chunk, parsed
from tokenmill.corpus.readers.streams import (
    BLOCK,
    Block,
    Gap,
    Record,
    count_lines,
    gather,
    is_utf8,
    line_blocks,
    lines,
    open_stored,
    open_text,
    row_limit,
)
from tokenmill.corpus.source import Part, ReadOptions, Source
from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array

# Nothing but strings, in a list or on lines of their own. The head may end inside one.
_STRINGS = re.compile(
    rb'\s*\[?(?:[\s,]++|null|"(?:[^"\\]++|\\.)*(?:"|\\?\Z))*(?:\]\s*|nu?l?)?', re.DOTALL
)
_ANYWHERE = re.compile(b"")
# JSON lines, although the first of them is an array or broken: an object follows with no comma.
_LINES = re.compile(rb"\s*\[[^\n]*?[^\s,:\[][ \t\r]*+\n\s*\{")
_SPREAD = re.compile(rb'\s*\{(?:[^\n]*[,\[{])?[ \t\r]*+\n(?:\s*["}]|[ \t]+\{)')
_FIRST_ROW = re.compile(rb'\s*(?:\[[ \t\r\n]*\n([ \t]{0,64}))?\{\s*("[^"\\\n]*")?')

_BETWEEN = re.compile(rb"[\s,]*+")
# No group is possessive, because Python before 3.11.5 matches those wrongly.
_IN_STRING = re.compile(rb'(?:[^"\\\n]++|\\[^\n])*')
_OUTSIDE = re.compile(rb'(?:[^"\[\]{},\n]++|"(?:[^"\\\n]++|\\[^\n])*")*')
# How far the scanner looks ahead: a line end, an indent and a brace.
_REACH = 80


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
        row_start = _ANYWHERE if strings or _is_nested(out.options) else _row_start(head)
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
        return _array_rows(head, stream, path, row_limit(options))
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


@dataclass
class _RawLines:
    """JSON lines that have only been counted, so that another process can parse them."""

    source: Source
    options: ReadOptions
    strings: bool
    line: int
    start: int  # its first row
    stop: int  # the row after its last
    blocks: list[Block] = field(default_factory=list)
    size: int = 0

    @property
    def rows(self) -> Array:
        """The position of each row in its file."""
        return np.arange(self.start, self.stop)

    def parse(self) -> Iterator[DocumentBatch]:
        """Yield the rows as batches."""
        out = Collector(self.source, self.options, self.start)
        yield from RowParser(out, strings=self.strings).lines(self.blocks, self.line)
        assert out.row == self.stop, "the rows were miscounted"


def _line_chunks(parser: RowParser, blocks: Iterator[Block], line: int = 1) -> Iterator[Chunk]:
    """Parse the first rows here, until they show that the settings suit. Yield the rest raw."""
    for block in blocks:
        batches = list(parser.lines([block], line))
        yield from batches
        line += count_lines(block)[0]
        if not parser.unseen and any(len(batch.rows) for batch in batches):
            break
    given = parser.out.source, parser.out.options, parser.strings
    raw = _RawLines(*given, line, parser.out.row, parser.out.row)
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
        raw = _RawLines(*given, line, raw.stop, raw.stop)
    if raw.blocks:
        yield raw


def is_json_array(head: bytes) -> bool:
    """Tell whether a file with this start has an array or objects of several lines."""
    if head.lstrip().startswith(b"["):
        return not _LINES.match(head)
    return bool(_SPREAD.match(head)) or (b"}\r{" in head and b"\n" not in head)


def _row_start(head: bytes) -> re.Pattern[bytes]:
    """Return a pattern for what may be the start of another row inside a broken one."""
    first = _FIRST_ROW.match(head)
    if not first:
        return re.compile(rb'\{\s*"')
    return re.compile(rb"\n%b\{|\{\s*%b" % (first[1] or b"", re.escape(first[2] or b'"')))


def _array_rows(head: bytes, stream: BinaryIO, path: str, limit: int) -> Iterator[Record]:
    """Yield each row's bytes with the line where it starts."""
    first = _FIRST_ROW.match(head)
    scanner = _Scanner(b"\n%b{" % (first[1] or b"" if first else b""))
    yield from gather(scanner.pieces(stream), limit)
    if scanner.in_list:
        raise TokenmillError(
            f"{path}: a JSON array is never closed.\n"
            "The file is truncated, or a quote or bracket is missing: fetch it again or fix it."
        )


class _Scanner:
    """Finds the bounds of rows by their brackets, and after a broken row by the indent."""

    def __init__(self, opening: bytes) -> None:
        self._in_array = False
        self._opening = opening  # how a row starts, where rows start their lines
        self._in_row = self._in_string = False
        self._open = bytearray()  # the row's open brackets
        self._last = b""  # its last character that is not a space or in a string

    @property
    def in_list(self) -> bool:
        """Whether a list has been opened and not yet closed."""
        return self._in_array or (self._in_row and b"[" in self._open)

    def pieces(self, stream: BinaryIO) -> Iterator[bytes | Fault | Gap]:
        """Yield the pieces of each row, and the gaps between rows, for `gather`."""
        data, at, block = b"", 0, b"start"
        while block:
            block = stream.read(BLOCK)
            data, at = data[at:] + block, 0
            stop = len(data) - (_REACH if block else 0)
            while at < stop:
                start = at
                if not self._in_row:
                    at = self._skip_gap(data, at)
                    yield Gap(data.count(b"\n", start, at))
                    continue
                at = self._scan_row(data, at, stop)
                yield faults.TOO_DEEP if len(self._open) > MAX_DEPTH else b""
                yield data[start:at]
        if not self.in_list:
            yield Gap()

    def _skip_gap(self, data: bytes, at: int) -> int:
        at = _end(_BETWEEN, data, at)
        char = data[at : at + 1]
        if char == (b"]" if self._in_array else b"["):
            self._in_array = not self._in_array
            return at + 1
        if char:
            self._in_row, self._in_string, self._last = True, False, b""
            self._open.clear()
        return at

    def _scan_row(self, data: bytes, at: int, stop: int) -> int:
        """Advance to the end of the row, or to `stop`, or to where it is nested too deeply."""
        while at < stop and self._in_row:
            start, at = at, _end(_IN_STRING if self._in_string else _OUTSIDE, data, at)
            if not self._in_string and at > start:
                self._last = data[start:at].rstrip()[-1:] or self._last
            if at >= stop:
                break
            char = data[at : at + 1]
            if self._ends_before(char, data, at):
                self._in_row = False
                break
            at += 1
            self._take(char)
            if char in b"[{" and len(self._open) == MAX_DEPTH + 1:
                break
        return at

    def _ends_before(self, char: bytes, data: bytes, at: int) -> bool:
        if char == b"\n" and data.startswith(self._opening, at):
            # Valid JSON has an object only in a list or after a colon.
            return self._in_string or not (self._open.endswith(b"[") or self._last == b":")
        # A number, a string or a stray word has no bracket to end it.
        return bool(self._last) and not self._open and not self._in_string and char in b",]{"

    def _take(self, char: bytes) -> None:
        if char == b'"':
            self._in_string = not self._in_string
        elif self._in_string or char == b"\n":
            return
        elif char in b"[{":
            self._open += char
        elif char in b"]}":
            del self._open[-1:]
            self._in_row = bool(self._open)
        self._last = char


def _end(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    match = pattern.match(data, at)
    return match.end() if match else at

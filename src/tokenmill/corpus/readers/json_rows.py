"""From JSON records to rows, whatever the layout of the file around them."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import sub
from typing import Any

import msgspec
from msgspec import UNSET

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers import faults, fields
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.fields import MAX_DEPTH, parse_json, too_deep_around
from tokenmill.corpus.readers.streams import Block, Record

_decode = msgspec.json.Decoder(dict).decode
# After these, the standard library's more forgiving parser decides.
_FAST_PARSER_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


class RowParser:
    """Feeds JSON records to a collector, and notes which required fields it has not seen yet.

    `row_start` matches what may be another row inside a broken one. With `strings`, a record that
    is a string is the document itself.
    """

    def __init__(
        self, out: Collector, row_start: re.Pattern[bytes] | None = None, *, strings: bool = False
    ) -> None:
        self.out, self._row_start, self.strings = out, row_start, strings
        self._field = out.options.field
        self._paths = {name: fields.paths(name, out.options) for name in out.options.fields}
        self.unseen = out.options.required_fields
        self._names: list[str] | None = None  # of the first row that lacked a required field

    def records(self, records: Iterable[Record]) -> Iterator[DocumentBatch]:
        """Parse the records, and yield them as batches."""
        for line, data in records:
            self._add_row(data, line)
            if self.out.full:
                yield from self.out.flush()
        yield from self.out.flush()

    def lines(self, blocks: Iterable[Block], line: int) -> Iterator[DocumentBatch]:
        """Parse blocks of JSON lines, and yield batches. The first line's number is `line`."""
        for block in blocks:
            line += self._add_block(block, line)
            if self.out.full:
                yield from self.out.flush()
        yield from self.out.flush()

    def require_fields(self) -> None:
        """Refuse a field that no row had: skipping or filtering all rows would hide a typo."""
        if self.unseen and self._names is not None:
            out = self.out
            raise faults.no_such_field(out.source.path, self.unseen[0], self._names, out.options)

    def _add_block(self, block: Block, line: int) -> int:
        """Add a block's rows, and return the number of its lines."""
        if isinstance(block, Fault):
            self._add_row(block, line)
            return 1
        lines, columns = list(io.BytesIO(block)), None
        with suppress(*_FAST_PARSER_ERRORS):
            columns = self._columns(lines)
        if columns is None:
            for number, data in enumerate(lines, line):
                self._add_row(data, number)
        elif not self._add_texts(lines, columns):
            for index, values in enumerate(zip(*columns.values(), strict=True)):
                self._add_row(lines[index], line + index, values)
        return len(lines)

    def _columns(self, lines: list[bytes]) -> dict[str, list[Any]]:
        """Parse the lines with msgspec. Return for each field every record's value, or UNSET."""
        records = list(map(_decode, lines))
        return {
            name: [record.get(name, UNSET) for record in records]
            if paths == [[name]]
            else [fields.find(record, paths) for record in records]
            for name, paths in self._paths.items()
        }

    def _add_texts(self, block: list[bytes], columns: dict[str, list[Any]]) -> bool:
        """Add a block's rows at once, or return False unless all of them are good text."""
        options = self.out.options
        if options.kind != "text":
            return False
        try:
            texts = list(map(str.encode, columns[self._field]))
        except TypeError:
            return False
        spare = list(map(sub, map(len, block), map(len, texts)))
        if max(map(len, texts)) > options.max_document_size or (
            max(spare) > 2 * MAX_DEPTH and any(map(too_deep_around, block, spare))
        ):
            return False
        if self.unseen:
            self._note([n for n in columns if columns[n].count(UNSET) < len(block)], block[0])
        return self.out.add_texts(texts, columns)

    def _add_row(self, data: bytes | Fault, line: int, values: Iterable[Any] | None = None) -> None:
        """Add one record. `values` are its fields, if they have been parsed already."""
        if isinstance(data, Fault):
            return self.out.reject(BadRow(data), line)
        if data.isspace():
            return None
        try:
            row = self._parse(data, line, values)
            if self.unseen:
                self._note(row, data)
            self.out.add(row, line)
        except BadRow as bad:
            if bad.fault is faults.NO_FIELD and self.out.options.on_bad_row == "fail":
                bad.detail = faults.missing(bad.detail or self._field, _field_names(data))
            if bad.fault is faults.SURROGATE and data.decode(errors="ignore").encode() != data:
                bad.fault = faults.UNDECODABLE
            self.out.reject(bad, line)

    def _parse(self, data: bytes, line: int, values: Iterable[Any] | None) -> dict[str, object]:
        try:
            values = values or [column[0] for column in self._columns([data]).values()]
        except _FAST_PARSER_ERRORS:
            values = self._parse_slowly(data, line)
        pairs = zip(self._paths, values, strict=True)
        row = {name: value for name, value in pairs if value is not UNSET}
        text = row.get(self._field)
        if too_deep_around(data, len(data) - (len(text) if isinstance(text, str) else 0)):
            raise BadRow(faults.TOO_DEEP)
        return row

    def _parse_slowly(self, data: bytes, line: int) -> list[object]:
        try:
            record = parse_json(data)
        except BadRow as bad:
            start = self._row_start
            if bad.fault is faults.BROKEN_JSON and start and start.search(data, 1):
                problem = f"{bad.fault.reason} {bad.detail}"
                raise faults.unclear_end(self.out.source.path, line, problem) from None
            raise
        if isinstance(record, dict):
            return [fields.find(record, paths) for paths in self._paths.values()]
        if self.strings and isinstance(record, str | None):
            return [record if name == self._field else UNSET for name in self._paths]
        raise BadRow(faults.NOT_AN_OBJECT)

    def _note(self, seen: Iterable[str], example: bytes) -> None:
        self.unseen = [name for name in self.unseen if name not in set(seen)]
        if self.unseen and self._names is None:
            self._names = _field_names(example)


def _field_names(data: bytes) -> list[str]:
    record = parse_json(data)
    return [name for name, _ in fields.leaves(record)] if isinstance(record, dict) else []

"""From JSON records to rows, whatever the layout of the file around them."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import sub
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers import faults, fields
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.fields import MAX_DEPTH, parse_json, too_deep_around
from tokenmill.corpus.readers.streams import Block, Record
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.storage.ragged import Array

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
        paths = {name: fields.paths(name, out.options) for name in out.options.fields}
        # Most fields are plain keys, which need no search.
        self._keys = [name for name in paths if paths[name] == [[name]]]
        self._paths = {name: paths[name] for name in paths if name not in self._keys}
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
            lines: list[Any] = [block] if isinstance(block, Fault) else list(io.BytesIO(block))
            if isinstance(block, Fault) or not self._add_texts(lines):
                for number, data in enumerate(lines, line):
                    self._add_row(data, number)
            line += len(lines)
            if self.out.full:
                yield from self.out.flush()
        yield from self.out.flush()

    def require_fields(self) -> None:
        """Refuse a field that no row had: skipping or filtering all rows would hide a typo."""
        if self.unseen and self._names is not None:
            out = self.out
            raise faults.no_such_field(out.source.path, self.unseen[0], self._names, out.options)

    def _add_texts(self, lines: list[bytes]) -> bool:
        """Add a block's rows at once, or return False unless all of them are good text."""
        options = self.out.options
        if options.kind != "text":
            return False
        try:
            records = list(map(_decode, lines))
            columns = {key: [each.get(key, UNSET) for each in records] for key in self._keys}
            for name, paths in self._paths.items():
                columns[name] = [fields.find(each, paths) for each in records]
            texts = list(map(str.encode, columns[self._field]))
        except (*_FAST_PARSER_ERRORS, TypeError):
            return False
        spare = list(map(sub, map(len, lines), map(len, texts)))
        if max(map(len, texts)) > options.max_document_size or (
            max(spare) > 2 * MAX_DEPTH and any(map(too_deep_around, lines, spare))
        ):
            return False
        if self.unseen:
            self._note([n for n in columns if columns[n].count(UNSET) < len(lines)], lines[0])
        return self.out.add_texts(texts, columns)

    def _add_row(self, data: bytes | Fault, line: int) -> None:
        if isinstance(data, Fault):
            return self.out.reject(BadRow(data), line)
        if data.isspace():
            return None
        try:
            row = self._parse(data, line)
            if self.unseen:
                self._note(row, data)
            self.out.add(row, line)
        except BadRow as bad:
            if bad.fault is faults.NO_FIELD and self.out.options.on_bad_row == "fail":
                bad.detail = faults.missing(bad.detail or self._field, _field_names(data))
            if bad.fault is faults.SURROGATE and data.decode(errors="ignore").encode() != data:
                bad.fault = faults.UNDECODABLE
            self.out.reject(bad, line)

    def _parse(self, data: bytes, line: int) -> dict[str, object]:
        """Return those of the wanted fields that the record has."""
        try:
            row = self._wanted(_decode(data))
        except _FAST_PARSER_ERRORS:
            row = self._parse_slowly(data, line)
        text = row.get(self._field)
        if too_deep_around(data, len(data) - (len(text) if isinstance(text, str) else 0)):
            raise BadRow(faults.TOO_DEEP)
        return row

    def _wanted(self, record: dict[str, object]) -> dict[str, object]:
        row = {key: record[key] for key in self._keys if key in record}
        for name, paths in self._paths.items():
            if (value := fields.find(record, paths)) is not UNSET:
                row[name] = value
        return row

    def _parse_slowly(self, data: bytes, line: int) -> dict[str, object]:
        try:
            record = parse_json(data)
        except BadRow as bad:
            start = self._row_start
            if bad.fault is faults.BROKEN_JSON and start and start.search(data, 1):
                problem = f"{bad.fault.reason} {bad.detail}"
                raise faults.unclear_end(self.out.source.path, line, problem) from None
            raise
        if isinstance(record, dict):
            return self._wanted(record)
        if self.strings and isinstance(record, str | None):
            return {self._field: record}
        raise BadRow(faults.NOT_AN_OBJECT)

    def _note(self, seen: Iterable[str], example: bytes) -> None:
        self.unseen = [name for name in self.unseen if name not in set(seen)]
        if self.unseen and self._names is None:
            self._names = _field_names(example)


@dataclass
class RawLines:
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


def _field_names(data: bytes) -> list[str]:
    record = parse_json(data)
    return [name for name, _ in fields.leaves(record)] if isinstance(record, dict) else []

"""JSON lines, and the row parser that the other JSON layouts share."""

import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, BinaryIO

import msgspec

from tokenmill.corpus import faults, fields, json_array
from tokenmill.corpus.batch import Batch
from tokenmill.corpus.collect import Collector
from tokenmill.corpus.faults import BadRow
from tokenmill.corpus.json_value import MAX_DEPTH, parse, too_deep
from tokenmill.corpus.records import Record, lines
from tokenmill.corpus.streams import row_limit

_QUICK_TYPES = {"text": str, "chat": list, "label": str | int | None}


def read(head: bytes, stream: BinaryIO, out: Collector) -> Iterator[Batch]:
    rows = Rows(out, json_array.row_start(head) if json_array.holds(head) else None)
    yield from rows.batches(records(head, stream, out.source.path, row_limit(out.reading)))
    rows.require_field()


def records(head: bytes, stream: BinaryIO, path: str, limit: int) -> Iterable[Record]:
    if json_array.holds(head):
        return json_array.records(head, stream, path, limit)
    return enumerate(lines(stream, limit), 1)


class Rows:
    """Turns JSON records into batches, and remembers whether any of them had the field."""

    def __init__(self, out: Collector, row_start: re.Pattern[bytes] | None = None) -> None:
        self._out = out
        self._row_start = row_start
        self._paths = fields.paths(out.reading)
        self._lacking = ""
        self.found = False

    def batches(self, records: Iterable[Record]) -> Iterator[Batch]:
        out, is_text = self._out, self._out.reading.kind == "text"
        decode, get = _quick_parser(self._paths[0], _QUICK_TYPES[out.reading.kind])
        for line, data in records:
            if not isinstance(data, bytes):
                out.reject(BadRow(data), line)
                continue
            try:
                value = get(decode(data))
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                if not data.isspace():
                    self._careful(data, line)
            else:
                self.found = True
                text = value.encode() if is_text else b""
                # Deep nesting needs many bytes outside the text, so most rows skip the test.
                if len(data) - len(text) > 2 * MAX_DEPTH and too_deep(data):
                    out.reject(BadRow(faults.TOO_DEEP), line)
                elif is_text:
                    out.text(text, line)
                else:
                    out.value(value, line)
            if out.full:
                yield from out.flush()
        yield from out.flush()

    def require_field(self) -> None:
        """Skipping every row would hide a misspelt `field`."""
        if self._lacking and not self.found:
            raise faults.no_such_field(self._out.source.path, self._lacking)

    def _careful(self, data: bytes, line: int) -> None:
        try:
            value = fields.pick(parse(data), self._paths, self._out.reading)
            self.found = True
            self._out.add(value, line)
        except BadRow as bad:
            if bad.fault is faults.NO_FIELD:
                self._lacking = self._lacking or bad.detail
            if bad.fault is faults.SURROGATE and data.decode(errors="ignore").encode() != data:
                bad.fault = faults.UNDECODABLE
            if self._may_hide_rows(bad, data):
                raise faults.Lost(line, f"{bad.fault.reason} {bad.detail}") from None
            self._out.reject(bad, line)

    def _may_hide_rows(self, bad: BadRow, data: bytes) -> bool:
        start = self._row_start
        return bad.fault is faults.BROKEN_JSON and bool(start and start.search(data, 1))


def _quick_parser(path: list[str], kind: Any) -> tuple[Any, Any]:
    """A decoder that builds the one field and steps over all others, and that field's getter."""
    if any(char in '\\"' or char < " " for key in path for char in key):
        # A Struct cannot have such a key, so this one goes through a dict.
        def get(record: dict[str, Any]) -> Any:
            for key in path[:-1]:
                record = msgspec.convert(record.get(key), dict)
            return msgspec.convert(record.get(path[-1]), kind)

        return msgspec.json.Decoder(dict).decode, get
    for key in reversed(path):
        kind = msgspec.defstruct("Row", [("value", kind)], rename={"value": key}, gc=False)
    return msgspec.json.Decoder(kind).decode, attrgetter(".".join(["value"] * len(path)))

"""JSON whose rows lie inside one value: a wrapper such as `{"data": [...]}`, or pandas' columns.

Both are streamed. Damage between the rows ends the run, as nothing then shows where they start.
`ijson` cannot do this job: it refuses NaN, stops at one bad row, and rewrites lone surrogates.
"""

import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, zip_longest
from typing import Any, BinaryIO

from tokenmill.corpus.readers import faults, fields
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.fields import parse_json
from tokenmill.corpus.readers.streams import BLOCK, HEAD, Gap, Record, gather, open_text, row_limit
from tokenmill.corpus.source import ReadOptions
from tokenmill.errors import TokenmillError

_SPACE = re.compile(rb"[\s\xef\xbb\xbf]*+")  # with the BOMs of files that were joined
_IN_STRING = re.compile(rb'(?:[^"\\]++|\\.)*', re.DOTALL)
_IN_CONTAINER = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*")*', re.DOTALL)
_IN_WORD = re.compile(rb'[^\s",:\[\]{}]*+')


class _Cursor:
    """Steps through JSON by its brackets, with at most one value in memory."""

    def __init__(self, stream: BinaryIO, path: str, limit: int) -> None:
        self._stream, self._path, self._limit = stream, path, limit
        self._data, self._at, self._line = b"", 0, 1

    def seek(self, keys: list[str]) -> Iterator[None]:
        """Stop at the value under these keys, in each value at the top of the file."""
        while self.peek():
            yield from self._descend(keys)

    def _descend(self, keys: list[str]) -> Iterator[None]:
        if not keys:
            yield
            return
        line, names = self._line, []
        for name in self.members():
            if name == keys[0]:
                yield from self._descend(keys[1:])
            else:
                self.skip()
            names.append(name)
        if keys[0] not in names:
            raise TokenmillError(
                f"{self._path}, line {line}: no key {faults.missing(keys[0], filter(None, names))}."
                "\nSet `records` to the key that has the rows."
            )

    def members(self) -> Iterator[str | None]:
        """Yield each key of an object, or None for each item of a list. Take each value."""
        closing = b"}" if self._take(b"[{", "a list or an object") == b"{" else b"]"
        while self.peek() != closing:
            yield self._key() if closing == b"}" else None
            if self.peek() != closing:
                self._take(b",", f"a comma or {closing.decode()}")
        self._at += 1

    def value(self) -> Record:
        """Take the next value, and return it with its line."""
        self.peek()
        line = self._line
        [(_, data)] = gather(chain(self.pieces(), [Gap()]), self._limit)
        return line, data

    def skip(self) -> None:
        """Step over the next value."""
        for _ in self.pieces():
            pass

    def pieces(self) -> Iterator[bytes]:
        """Yield the bytes of the next value."""
        if (first := self.peek()) in b",:]}":
            raise self.unexpected("a value")
        if first not in b'"[{':
            yield from self._run(_IN_WORD)
            return
        depth = 0
        while True:
            char = self._take(b'"[]{}', "the end of a value")
            yield char
            depth += (char in b"[{") - (char in b"]}")
            if char == b'"':
                yield from self._run(_IN_STRING)
                yield self._take(b'"', "the end of a string")
            if not depth:
                return
            yield from self._run(_IN_CONTAINER)

    def peek(self) -> bytes:
        """Return the next character that is not a space, or nothing at the end."""
        for _ in self._run(_SPACE):
            pass
        return self._data[self._at : self._at + 1]

    def unexpected(self, expected: str) -> TokenmillError:
        """Make the error for JSON that is broken or ends here."""
        problem = "broken JSON" if self.peek() else "truncated JSON"
        return faults.unclear_end(self._path, self._line, f"{problem} (expected {expected})")

    def _key(self) -> str:
        key = None
        if self.peek() == b'"' and isinstance(data := self.value()[1], bytes):
            with suppress(BadRow):
                key = parse_json(data)
        if not isinstance(key, str):
            raise self.unexpected("a key")
        self._take(b":", "a colon")
        return key

    def _take(self, choices: bytes, expected: str) -> bytes:
        if not (char := self.peek()) or char not in choices:
            raise self.unexpected(expected)
        self._at += 1
        return char

    def _run(self, pattern: re.Pattern[bytes]) -> Iterator[bytes]:
        """Yield all that the pattern matches from here on, across blocks."""
        while True:
            match = pattern.match(self._data, self._at)
            if match and (piece := match[0]):
                self._at, self._line = match.end(), self._line + piece.count(b"\n")
                yield piece
            # An escape may be cut in two, which leaves one byte.
            if len(self._data) - self._at > 1 or not (block := self._stream.read(BLOCK)):
                return
            self._data, self._at = self._data[self._at :] + block, 0


def wrapped_rows(stream: BinaryIO, path: str, options: ReadOptions) -> Iterator[Record]:
    """Yield the items of the list or object that `records` names, in each top-level value."""
    cursor = _Cursor(stream, path, row_limit(options))
    for _ in cursor.seek(_keys(options)):
        for _ in cursor.members():
            yield cursor.value()


def column_rows(path: str, options: ReadOptions, *, every_column: bool) -> Iterator[Record]:
    """Yield the rows of an object of columns as JSON objects, with a stream for each column."""
    with ExitStack() as stack:

        def open_cursor() -> _Cursor:
            _, stream = stack.enter_context(open_text(path, options.encoding))
            return _Cursor(stream, path, row_limit(options))

        names = _column_names(open_cursor(), options)
        if names and not every_column:
            names = _needed_columns(names, path, options)
        columns = [_cells(open_cursor(), [*_keys(options), name]) for name in names]
        for cells in zip_longest(*columns):
            if None in cells or len({index for index, _ in cells}) > 1:
                raise TokenmillError(
                    f"{path}: its columns differ in length or in their index.\n"
                    "Remove `orient: columns` if the file is not a table of columns."
                )
            yield _as_object(names, [record for _, record in cells])


def likely_layout(head: bytes, field: str) -> dict[str, Any]:
    """Guess which `records` or `orient` a file with this start needs, if any."""
    top: dict[str, Any] = {}
    if head.lstrip().startswith(b"{"):
        # As a rule the head ends in the middle of the value.
        with suppress(TokenmillError, BadRow):
            _sketch(_Cursor(io.BytesIO(head), "", HEAD), top, depth=4)
    if isinstance(top.get(field), str):
        return {}  # the value is a row itself
    members = list(top.values())
    if members and all(isinstance(member, dict) and _is_flat(member) for member in members):
        inner = members[0]
        numbered = all(map(str.isdigit, inner))
        if field in top or numbered or (field not in inner and len(top) < len(inner)):
            return {"orient": "columns"}
        return {"records": "."}
    if len(top) > 1 and all(isinstance(member, list) and _is_flat(member) for member in members):
        return {"orient": "columns"}
    lists = {
        name: len(str(value))
        for name, value in fields.leaves(top)
        if isinstance(value, list) and value and isinstance(value[0], dict | str)
    }
    largest = max(lists, key=lists.__getitem__, default="")
    return {"records": largest} if largest and 2 * lists[largest] > len(str(members)) else {}


def _is_flat(container: dict[str, Any] | list[Any]) -> bool:
    """Tell whether this looks like a column or one row, rather than like a wrapper of rows."""
    if isinstance(container, list):
        return not any(isinstance(item, dict) for item in container)
    numbered = all(map(str.isdigit, container))
    return numbered or any(not isinstance(item, dict | list) for item in container.values())


def _sketch(cursor: _Cursor, into: Any, depth: int) -> None:
    """Fill a list or dict from the container at the cursor, so that an error leaves its start."""
    for key in cursor.members():
        opening = cursor.peek()
        value: Any = {b"{": {}, b"[": []}.get(opening) if depth else None
        if not (nested := value is not None):
            value = parse_json(b"".join(cursor.pieces()))
        if key is None:
            into.append(value)
        else:
            into[key] = value
        if nested:
            _sketch(cursor, value, depth - 1)


def _keys(options: ReadOptions) -> list[str]:
    return [key for key in (options.records or "").split(".") if key]


def _column_names(cursor: _Cursor, options: ReadOptions) -> list[str]:
    names = []
    for _ in cursor.seek(_keys(options)):
        for name in cursor.members():
            if name is None:
                raise cursor.unexpected("an object of columns, as `orient: columns` says")
            names.append(name)
            cursor.skip()
    return list(dict.fromkeys(names))


def _needed_columns(names: Collection[str], path: str, options: ReadOptions) -> list[str]:
    needed: list[str] = []
    for field in options.fields:
        found = [keys[0] for keys in fields.paths(field, options) if keys[0] in names]
        if not found and field in options.required_fields:
            raise faults.no_such_field(path, field, names, options)
        needed += found
    return list(dict.fromkeys(needed))


def _cells(cursor: _Cursor, keys: list[str]) -> Iterator[tuple[str | None, Record]]:
    for _ in cursor.seek(keys):
        for index in cursor.members():
            yield index, cursor.value()


def _as_object(names: list[str], cells: list[Record]) -> Record:
    members = []
    for name, (line, data) in zip(names, cells, strict=True):
        if isinstance(data, Fault):
            return line, data
        members.append(b"%b:%b" % (json.dumps(name).encode(), data))
    return cells[0][0], b"{%b}" % b",".join(members)

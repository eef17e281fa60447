"""Finding the rows of a JSON array, or of objects that span several lines, past broken ones."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.faults import Fault
from tokenmill.corpus.readers.fields import MAX_DEPTH
from tokenmill.corpus.readers.streams import BLOCK, Gap, Record, gather
from tokenmill.errors import TokenmillError

# JSON lines, although the first of them is an array or broken: an object follows with no comma.
_LINES = re.compile(rb"\s*\[[^\n]*?[^\s,:\[][ \t\r]*+\n\s*\{")
_SPREAD = re.compile(rb'\s*\{(?:[^\n]*[,\[{])?[ \t\r]*+\n(?:\s*["}]|[ \t]+\{)')
_FIRST_ROW = re.compile(rb'\s*(?:\[[ \t\r\n]*\n([ \t]{0,64}))?\{\s*("[^"\\\n]*")?')

_BETWEEN = re.compile(rb"[\s,\xef\xbb\xbf]*+")  # with the BOMs of files that were joined
# No group is possessive, because Python before 3.11.5 matches those wrongly.
_IN_STRING = re.compile(rb'(?:[^"\\\n]++|\\[^\n])*')
_OUTSIDE = re.compile(rb'(?:[^"\[\]{},\n]++|"(?:[^"\\\n]++|\\[^\n])*")*')
# How far the scanner looks ahead: a line end, an indent and a brace.
_REACH = 80


def is_json_array(head: bytes) -> bool:
    """Tell whether a file with this start has an array or objects of several lines."""
    if head.lstrip().startswith(b"["):
        return not _LINES.match(head)
    return bool(_SPREAD.match(head)) or (b"}\r{" in head and b"\n" not in head)


def row_start(head: bytes) -> re.Pattern[bytes]:
    """Return a pattern for what may be the start of another row inside a broken one."""
    first = _FIRST_ROW.match(head)
    if not first:
        return re.compile(rb'\{\s*"')
    return re.compile(rb"\n%b\{|\{\s*%b" % (first[1] or b"", re.escape(first[2] or b'"')))


def array_rows(head: bytes, stream: BinaryIO, path: str, limit: int) -> Iterator[Record]:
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

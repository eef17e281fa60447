"""Splitting the rows of CSV and TSV into cells.

The standard library parses them, because pyarrow lets an unclosed quote swallow the rest. Bytes
travel as Latin-1, so that an invalid one spoils only its own cell.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.faults import Fault
from tokenmill.corpus.readers.streams import BLOCK, HEAD

# Not in Latin-1, so with this delimiter a line is one cell.
ONE_COLUMN = "\uffff"

_EXCEL_HINT = re.compile(r"(?:\xef\xbb\xbf)?sep=.\r?\n")
_UNCLOSED = "a quoted cell is unclosed or over max_document_size"


class Dialect(NamedTuple):
    """How a file separates and quotes its cells."""

    delimiter: str
    quoted: bool = True
    skip_lines: int = 0
    spaced: bool = False  # spaces after a delimiter are not text


def cells_of(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    """Yield the cells of each row. A stray or unclosed quote raises `csv.Error`."""
    return csv.reader(
        lines,
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=True,
    )


class _TooLarge(Exception):
    pass


class Parser:
    """A strict CSV reader that, after a bad quote, starts again on the row's second line."""

    def __init__(self, stream: BinaryIO, dialect: Dialect, path: str, limit: int) -> None:
        csv.field_size_limit(2**31 - 1)
        self._text = io.TextIOWrapper(stream, "latin-1", newline="")
        self._dialect, self._path, self._limit = dialect, path, limit
        self._again: list[str] = []  # lines that were put back, last first
        self.lines: list[str] = []  # the lines of the current row
        self._size = 0
        self._line = 1

    @classmethod
    def of(cls, head: bytes, dialect: Dialect) -> "Parser":
        """Make a parser of a file's start, which is too short for any row to be too large."""
        return cls(io.BytesIO(head), dialect, "", 4 * HEAD)

    def rows(self) -> Iterator[tuple[int, list[str] | Fault]]:
        """Yield every row that is not blank, with the line where it starts."""
        while self._line <= self._dialect.skip_lines and self._text.readline(self._limit):
            self._line += 1
        reader = cells_of(iter(self._next_line, ""), self._dialect)
        while True:
            self._line += len(self.lines)
            self.lines, self._size = [], 0
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                yield self._line, self._bad_quote()
            except _TooLarge:
                yield self._line, faults.TOO_LARGE
                self._skip_row()
            else:
                if not self._is_blank(cells):
                    yield self._line, cells
                continue
            reader = cells_of(iter(self._next_line, ""), self._dialect)

    def ragged(self) -> Fault:
        """Return the fault of the current row, which has the wrong number of cells.

        An unclosed quote can end at a later row's quote, and then shows only in that number.
        """
        quotes = sum(line.count('"') for line in self.lines)
        return self._bad_quote() if quotes % 2 and len(self.lines) > 1 else faults.RAGGED

    def _is_blank(self, cells: list[str]) -> bool:
        one_column = self._dialect.delimiter == ONE_COLUMN
        if (self._line == 1 or not one_column) and _EXCEL_HINT.fullmatch(self.lines[0]):
            return True
        if one_column:
            return not cells
        return not any(cells) or (len(cells) == 1 and not cells[0].strip(" \t"))

    def _next_line(self) -> str:
        line = self._again.pop() if self._again else self._text.readline(self._limit + 1)
        if line:
            self.lines.append(line)
            self._size += len(line)
            if self._size > self._limit:
                raise _TooLarge
        return line

    def _bad_quote(self) -> Fault:
        self._again += reversed(self.lines[1:])
        del self.lines[1:]
        return faults.BAD_QUOTE

    def _skip_row(self) -> None:
        """Skip a row that is too large, unless its size may come from a quote left open."""
        if len(self.lines) > 1:
            raise faults.unclear_end(self._path, self._line, _UNCLOSED)
        piece, quotes = self.lines[0], self.lines[0].count('"')
        while not piece.endswith(("\n", "\r")) and (piece := self._text.readline(BLOCK)):
            quotes += piece.count('"')
        if quotes % 2 and self._dialect.quoted:
            raise faults.unclear_end(self._path, self._line, _UNCLOSED)

"""CSV and TSV: finding the header, and taking the wanted cells from the rows below it."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from msgspec import UNSET

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.formats import format_of
from tokenmill.corpus.readers import faults, fields
from tokenmill.corpus.readers.collect import Collector, Row
from tokenmill.corpus.readers.csv_parser import ONE_COLUMN, Dialect, Parser, cells_of
from tokenmill.corpus.readers.faults import Fault
from tokenmill.corpus.readers.streams import open_text, row_limit
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.errors import TokenmillError

_BOM = "\xef\xbb\xbf"  # as the parser's Latin-1 spells it
TITLE_ROWS = 20
_LONGEST_NAME = 100
_LIKE_A_NAME = re.compile(r"[^\W\d][\w.-]*")
_LIKE_A_LABEL = re.compile(r"[^\W\d][\w.:-]*(?: [\w.()-]+){0,3}")  # such as "Doc ID"
_OPENS_QUOTE = re.compile(r'(?:^|\t) *"')


class Header(NamedTuple):
    """A row that names the columns, and the dialect in which it was read."""

    dialect: Dialect
    names: list[str]
    above: list[list[str] | Fault]  # the rows before it
    line: int


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the documents of the column that `field` names."""
    out = Collector(source, options)
    with open_text(source.path, options.encoding) as (head, stream):
        if header := find_header(head, source.path, options):
            yield from out.batches(_Table(header, stream, out).rows())
    yield from out.flush()


def preview(source: Source, options: ReadOptions) -> Iterator[object]:
    """Yield the rows, with the first one after `skip_lines` taken for the header."""
    with open_text(source.path, options.encoding) as (head, stream):
        for header in headers(head, source.path, options)[:1]:
            parser = Parser(stream, header.dialect, source.path, row_limit(options))
            for _, cells in islice(parser.rows(), 1, None):
                whole = isinstance(cells, list) and len(cells) == len(header.names)
                yield dict(zip(header.names, map(_text, cells), strict=True)) if whole else None


def headers(head: bytes, path: str, options: ReadOptions, row: int = 0) -> list[Header]:
    """Read this row as a header under each delimiter. The likeliest comes first."""
    found = []
    for delimiter in "\t,;|" if format_of(path, options.format) == "tsv" else ",;\t|":
        dialect = Dialect(delimiter, options.quoting != "none", options.skip_lines)
        rows = list(islice(Parser.of(head, dialect).rows(), row + 1))
        if len(rows) > row and isinstance(cells := rows[row][1], list):
            above = [cells for _, cells in rows[:row]]
            found.append(Header(dialect, _names(cells), above, rows[row][0]))
    found.sort(key=lambda header: -len(header.names))
    if found and len(found[0].names) == 1:
        return [found[0]._replace(dialect=found[0].dialect._replace(delimiter=ONE_COLUMN))]
    return found


def find_header(head: bytes, path: str, options: ReadOptions) -> Header | None:
    """Find the first row that names the document's field, below any titles and notes."""
    if not head.strip(b" \t\r\n,;"):
        return None
    first = headers(head, path, options)
    header = next((each for each in first if _names_field(each, path, options)), None)
    if header is None or len(header.names) == 1:
        # A title may be the field's name, in which case the header is right below it.
        for row in range(1, 2 if header else TITLE_ROWS):
            for below in headers(head, path, options, row)[:1]:
                if _names_field(below, path, options) and (len(below.names) > 1 or not header):
                    return _detect_spacing(_below_title(below, path), head)
    if header is None:
        raise TokenmillError(
            f"{path}: no column {faults.missing(options.field, first[0].names if first else [])}.\n"
            f"{faults.NO_FIELD.fix}. The first row must name the columns."
        )
    return _detect_spacing(header, head)


def is_tsv(header: Header, path: str, options: ReadOptions) -> bool:
    """Tell whether tabs part the cells. With one column, only the file's format can say so."""
    if header.dialect.delimiter == ONE_COLUMN:
        return format_of(path, options.format) == "tsv"
    return header.dialect.delimiter == "\t"


def _names_field(header: Header, path: str, options: ReadOptions) -> bool:
    field = options.required_fields[0]
    wanted = field, *(name for name, _ in fields.splits(field))
    return any(_column(name, header.names, path, options) is not None for name in wanted)


def _below_title(header: Header, path: str) -> Header:
    """Return the header, or refuse it if a row above it could be the real one."""
    width = len(header.names)
    if width > 1 and all(_is_title(cells, width) for cells in header.above):
        return header
    line = header.line
    raise TokenmillError(
        f"{path}: the header ({faults.quoted(header.names, 4)}) seems to be on line {line}.\n"
        f"Set `skip_lines: {line - 1}` if a title or notes are above it, or else correct `field`."
    )


def _is_title(cells: list[str] | Fault, width: int) -> bool:
    """Tell whether a row is one cell, a comment or a sentence, and so no row of a table."""
    if isinstance(cells, Fault):
        return False
    is_prose = cells[0].startswith("#") or all(cell[:1] in " " for cell in cells[1:])
    return not any(cells[1:]) or (is_prose and len(cells) != width)


def _detect_spacing(header: Header, head: bytes) -> Header:
    """Note whether a space follows each delimiter in the header and first rows, as people type."""
    rows = islice(Parser.of(head, header.dialect).rows(), len(header.above), len(header.above) + 20)
    table = [cells[1:] for _, cells in rows if isinstance(cells, list)]
    # Only the second cell of a row is sure to be whole: a later one may start inside quotes.
    seconds = [cell for row in table[1:] for cell in row[:1]]
    # One that needed quotes tells nothing, unless a space came before them.
    special = {header.dialect.delimiter, '"', "\n"}
    telling = [cell for cell in seconds if cell[:1] == " " or not {*cell} & special]
    spaced = bool(telling) and all(cell.startswith(" ") for cell in table[0] + telling)
    return header._replace(dialect=header.dialect._replace(spaced=spaced))


def _column(field: str, names: list[str], path: str, options: ReadOptions) -> int | None:
    for wanted in map(".".join, fields.paths(field, options)):
        exact = [index for index, name in enumerate(names) if name == wanted]
        alike = [at for at, name in enumerate(names) if name.lower() == wanted.strip().lower()]
        if len(exact or alike) > 1:
            raise TokenmillError(f"{path}: two columns are {wanted!r}.\nRename one.")
        if alike:
            return (exact or alike)[0]
    return None


def _names(cells: list[str], *, lower: bool = False) -> list[str]:
    names = [_text(cell.removeprefix(_BOM)).strip().strip('"') for cell in cells]
    return list(map(str.lower, names)) if lower else names


def _text(cell: str) -> str:
    return cell.encode("latin-1").decode(errors="replace")


class _Table:
    """The rows below a header. Files that were joined with `cat` bring headers of their own."""

    def __init__(self, header: Header, stream: BinaryIO, out: Collector) -> None:
        self._header, self._path, self._options = header, out.source.path, out.options
        dialect = header.dialect
        # Then quotes are read as text, and each row is checked against the other reading.
        self._quoting_in_doubt = not out.options.quoting and is_tsv(header, self._path, out.options)
        if self._quoting_in_doubt:
            dialect = dialect._replace(quoted=False)
        self._parser = Parser(stream, dialect, self._path, row_limit(out.options))
        self._headers: set[frozenset[str]] = set()  # the names of each so far
        self._use(header.names)

    def _use(self, names: list[str]) -> None:
        path, options = self._path, self._options
        self._names, self._columns = [name.lower() for name in names], {}
        self._items: dict[str, list[str]] = {}  # the fields that lie in a cell's JSON
        for field in options.fields:
            column = _column(field, names, path, options)
            for name, keys in fields.splits(field):
                if column is None:
                    column, self._items[field] = _column(name, names, path, options), keys
            if column is not None:
                self._columns[field] = column
            elif field in options.required_fields:
                raise faults.no_such_field(path, field, names, options)
        self._main = self._columns[options.required_fields[0]]
        self._known = frozenset(filter(None, self._names))
        self._headers.add(self._known)

    def rows(self) -> Iterator[tuple[int, Row | Fault]]:
        """Yield each row's wanted cells, or its fault, with the line where it starts."""
        unseen, row = [name for name in self._options.required_fields if name in self._items], None
        for line, cells in self._parser.rows():
            if self._quoting_in_doubt and _OPENS_QUOTE.search(self._parser.lines[0]):
                self._check_quoting(cells, line)
            if line <= self._header.line:
                continue
            if isinstance(cells, Fault):
                yield line, cells
                continue
            whole = len(cells) == len(self._names)
            is_short = not whole or len(cells[self._main]) <= _LONGEST_NAME
            if is_short and [cells[0].removeprefix(_BOM), *cells[1:]] in self._header.above:
                continue  # the title of a further file
            names = _names(cells, lower=True) if is_short else []
            if names and (cells[0].startswith(_BOM) or not self._known.isdisjoint(names)):
                if self._is_header(cells, names):
                    self._use(_names(cells))
                    continue
                if self._may_be_header(cells, names):
                    yield line, faults.LIKE_HEADER
                    continue
            if not whole:
                yield line, self._parser.ragged()
                continue
            row = self._row(cells)
            unseen = unseen and [
                name for name in unseen if isinstance(row, Fault) or name not in row
            ]
            yield line, row
        if unseen and row is not None:
            raise faults.no_such_field(self._path, unseen[0], self._header.names, self._options)

    def _row(self, cells: list[str]) -> Row | Fault:
        row: dict[str, Any] = {
            key: cells[at].encode("latin-1") for key, at in self._columns.items()
        }
        for field, items in self._items.items():
            try:
                value = fields.find(fields.parse_json(row.pop(field, b"") or b"null"), [items])
            except faults.BadRow as bad:
                if field in self._options.required_fields:
                    return bad.fault
            else:
                row |= {} if value is UNSET else {field: value}
        return row

    def _is_header(self, cells: list[str], names: list[str]) -> bool:
        """Tell whether the row is surely a further header, whose columns then apply."""
        new = set(filter(None, names))
        same_names = any(
            len(old & new) > 1 and (old <= new or (new < old and len(new) == len(names)))
            for old in self._headers
        )
        is_repeat = len(names) > 1 and names == self._names
        has_main = self._names[self._main] in new
        return has_main and (same_names or is_repeat or cells[0].startswith(_BOM))

    def _may_be_header(self, cells: list[str], names: list[str]) -> bool:
        """Tell whether the row has nothing but names, and starts a file or names a column."""
        main, others = self._names[self._main], set(names) - self._known - {""}
        if cells[0].startswith(_BOM) or main in names[self._main : self._main + 1]:
            return all(map(_LIKE_A_LABEL.fullmatch, others))
        in_place = any(name and name == old for name, old in zip(names, self._names, strict=False))
        return (in_place or main in names) and all(map(_LIKE_A_NAME.fullmatch, others))

    def _check_quoting(self, cells: list[str] | Fault, line: int) -> None:
        """Refuse a row whose wanted cells would differ under `quoting: spreadsheet`."""
        try:
            [quoted] = cells_of(self._parser.lines[:1], self._header.dialect)
        except csv.Error:
            quoted = []
        if isinstance(cells, list) and len(quoted) == len(cells):
            if line <= self._header.line or self._is_header(cells, _names(cells, lower=True)):
                return
            if all(quoted[at : at + 1] == cells[at : at + 1] for at in self._columns.values()):
                return
        raise TokenmillError(
            f'{self._path}, line {line}: a cell starts with ", which may be text or quoting.\n'
            "Set `quoting: none` if quotes are text in this file, or else `quoting: spreadsheet`."
        )

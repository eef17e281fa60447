"""A first guess at where the header of a CSV or TSV file is, and at how it quotes its cells."""

import io
import re
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from tokenmill.cli.init.names import is_text_field
from tokenmill.corpus.readers import delimited
from tokenmill.corpus.readers.csv_parser import ONE_COLUMN, Dialect, Parser
from tokenmill.corpus.readers.streams import open_text
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.errors import TokenmillError

_QUOTING_SAMPLE = 4 << 20
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def table_layout(source: Source) -> ReadOptions:
    """Find `skip_lines` and `quoting` for a CSV or TSV file."""
    with open_text(source.path, "utf-8") as (head, stream):
        header = _header(head, source.path)
        if header is None:
            return ReadOptions()
        skip = header.line - 1 if header.above else 0
        if not delimited.is_tsv(header, source.path, ReadOptions()):
            return ReadOptions(skip_lines=skip)
        sample = stream.read(_QUOTING_SAMPLE)
    if len(sample) == _QUOTING_SAMPLE:
        sample = sample.rpartition(b"\n")[0]
    dialect = header.dialect._replace(skip_lines=skip)
    quoting = _quoting(sample, dialect, cut_off=len(sample) > _QUOTING_SAMPLE // 2)
    return ReadOptions(skip_lines=skip, quoting=quoting)


def without_needless_skip(source: Source, options: ReadOptions) -> ReadOptions:
    """Drop `skip_lines` if the reader finds the header alone, so that files share a register."""
    if options.skip_lines:
        plain = replace(options, skip_lines=0)
        with open_text(source.path, "utf-8") as (head, _), suppress(TokenmillError):
            header = delimited.find_header(head, source.path, plain)
            if header and header.line == options.skip_lines + 1:
                return plain
    return options


def _header(head: bytes, path: str) -> delimited.Header | None:
    """Find the first row that is as wide as the table, and is no title or comment."""
    rows = [
        header
        for row in range(delimited.TITLE_ROWS + 10)
        for header in delimited.headers(head, path, ReadOptions(), row)[:1]
    ]
    if not rows:
        return None
    named = [row for row in rows[: delimited.TITLE_ROWS] if any(map(is_text_field, row.names))]
    if named[:1] == rows[:1]:
        return rows[0]
    widths = [len(row.names) for row in rows]
    width = max(reversed(widths), key=widths.count)
    wide = [row for row in rows if len(row.names) == width and not _is_note(row.names)]
    header = wide[0] if wide else rows[0]
    # Below a title, a header may be as narrow as that, and a column of texts may hold commas.
    if named and len(named[0].names) == width and not _are_names(header.names):
        header = named[0]
    elif len(rows[0].names) == 1 and " " not in rows[0].names[0] and header not in named:
        header = rows[0]
    if not _are_names(header.names):
        raise TokenmillError(f"{path}: its first row does not look like a header.")
    return header


def _is_note(names: list[str]) -> bool:
    return names[0].startswith("# ") or (len(names) > 1 and not any(names[1:]))


def _are_names(names: list[str]) -> bool:
    """Tell whether these cells look like names of columns, and not like a title or data."""
    most_words = 4 if len(names) > 1 else 2
    return not any(len(name.split()) > most_words or name.endswith((".", "!")) for name in names)


def _quoting(
    sample: bytes, dialect: Dialect, *, cut_off: bool
) -> Literal["none", "spreadsheet"] | None:
    """Return the reading that fits the sample better, or None if the two are the same."""
    lines = sample.decode("latin-1").replace("\r", "\n").split("\n")[dialect.skip_lines :]
    cells = [cell for line in lines for cell in line.split("\t") if '"' in cell]
    if not cells:
        return None
    # The sample may end inside a quoted cell.
    quoted = _bad_rows(sample, dialect) - cut_off
    unquoted = _bad_rows(sample, dialect._replace(quoted=False))
    if unquoted != max(quoted, 0):
        return "none" if unquoted < quoted else "spreadsheet"
    # A spreadsheet quotes each cell that holds a quote, and doubles that quote.
    is_doubled = any('""' in cell[1:-1] for cell in cells)
    if dialect.delimiter == ONE_COLUMN and is_doubled:
        return "spreadsheet"
    if not all(map(_QUOTED_CELL.fullmatch, cells)):
        return "none"
    return "spreadsheet" if is_doubled or '"' in next(filter(None, lines)) else "none"


def _bad_rows(sample: bytes, dialect: Dialect) -> int:
    rows = Parser(io.BytesIO(sample), dialect, "", len(sample) + 1).rows()
    widths = [len(cells) if isinstance(cells, list) else None for _, cells in rows]
    return sum(width is None or width != widths[0] for width in widths)

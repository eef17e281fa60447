"""A first guess at how a file is to be read: where its rows are, and which fields hold the text.

Only `tokenmill init` guesses. No run relies on this.
"""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from tokenmill.corpus.formats import estimated_size, format_of, suffix_of
from tokenmill.corpus.readers import delimited, faults, fields, json_nested
from tokenmill.corpus.readers.delimited import ONE_COLUMN, Dialect, Parser
from tokenmill.corpus.readers.read import reader_of
from tokenmill.corpus.readers.streams import open_text
from tokenmill.corpus.source import Condition, ReadOptions, Source
from tokenmill.errors import TokenmillError
from tokenmill.settings.registers import CHAT_FIELDS

# The settings that say where a file's rows are.
LAYOUT_KEYS = ("format", "records", "orient", "skip_lines", "quoting")
_ROWS = 50
# A plain file above this size is a collection, rather than one work.
_ONE_WORK = 20 * 10**6
_MARK = "<|endoftext|>"
# An object on one line, which may be longer than the head.
_JSON_LINE = re.compile(rb'\s*\{ ?"[^"\n]*" ?:[^\n]*(?:\}[ \t\r]*\n|\Z)')
_QUOTING_SAMPLE = 4 << 20
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')

# Each value under the name that `field` would give it.
Row = dict[str, Any]

_USUAL = ("text", "content", "body", "document", "article", "sentence", "code")
_WORDS = re.compile(r"[^\W\d] [^\W\d]|[^\x00-\x7f]")
_MESSAGES = re.compile(r'\s*(\[\s*)?\{\s*"(role|content|from|value)"')
# Names of fields, the likeliest first.
_CHOSEN = ("chosen", "chosen_response", "response_chosen")
_RESPONSES = ("completion", "response", "output", "answer")
_PROMPTS = ("instruction", "prompt", "question", "query", "input")
_LISTS = ("messages", "conversations")


class Choice(NamedTuple):
    """What to read, and the other fields that hold text."""

    options: ReadOptions
    left_out: tuple[str, ...] = ()
    has_tools: bool = False
    form: str = "text"


Choices = dict[frozenset[str], Choice]  # by the names of a file's fields


def guess(source: Source, chosen: Choices) -> Choice | None:
    """Guess how to read a file, or return None if it has no rows.

    `chosen` holds the choices for its neighbours, so that files with the same fields agree.
    """
    form, given = format_of(source.path), None
    if form == "text":
        with open_text(source.path, "utf-8") as (head, _):
            if not (given := _unnamed_format(head, source.path)):
                return Choice(ReadOptions(separator=_separator(head, source)))
        form = given
    layout = _layout(source, ReadOptions(format=given))
    rows = _first_rows(source, layout)
    if not rows:
        return None
    names = frozenset(name for row in rows for name in row)
    if names not in chosen:
        chosen[names] = _choose(rows, source.path)
    options = chosen[names].options
    if form in ("csv", "tsv") and options.kind == "text":
        options = replace(options, field=options.field.lower())
    options = replace(options, **{key: getattr(layout, key) for key in LAYOUT_KEYS})
    return chosen[names]._replace(options=_without_needless_skip(source, options), form=form)


def _unnamed_format(head: bytes, path: str) -> str | None:
    """Recognise WET and JSON lines under a name that does not say so."""
    if head.startswith(b"WARC/1."):
        return "wet"
    # Other suffixes are those of source code, such as a notebook's.
    has_plain_name = re.fullmatch(r"txt|\d*", suffix_of(path))
    return "json" if has_plain_name and _JSON_LINE.match(head) else None


def _layout(source: Source, plain: ReadOptions) -> ReadOptions:
    form = format_of(source.path, plain.format)
    if form in ("csv", "tsv"):
        return _table_layout(source)
    if form != "json":
        return plain
    with open_text(source.path, plain.encoding) as (head, _):
        nested = replace(plain, **json_nested.likely_layout(head, plain.field))
    if nested == plain:
        return plain
    # A wrapper is the only row of its file, or else one of several that hold no text themselves.
    rows = [row for row in islice(reader_of(source.path, plain).preview(source, plain), 2) if row]
    tops = [item for row in rows if isinstance(row, dict) for item in fields.leaves(row)]
    if any(
        _is_conversation(value) or (name == "text" and isinstance(value, str))
        for name, value in tops
    ):
        return plain
    return plain if len(rows) > 1 and any(_is_text(*top) for top in tops) else nested


def _separator(head: bytes, source: Source) -> str | None:
    # Source code and documentation only mention the mark.
    if suffix_of(source.path) in ("txt", "") and _MARK.encode() in head:
        return _MARK
    if estimated_size(source.path, source.size) <= _ONE_WORK:
        return None
    return "\n\n" if re.search(rb"\S\r?\n\r?\n", head) else "\n"


def _first_rows(source: Source, layout: ReadOptions) -> list[dict[str, Any]]:
    """Return the first rows, with each value under the name that `field` would give it."""
    found = list(islice(reader_of(source.path, layout).preview(source, layout), _ROWS))
    rows = [dict(fields.leaves(row)) for row in found if isinstance(row, dict)]
    if found and not rows:
        what = (
            "JSON objects"
            if format_of(source.path, layout.format) == "json"
            else "a table with a header"
        )
        raise TokenmillError(f"{source.path}: its first rows are not {what}.")
    return rows


def _choose(rows: list[Row], path: str) -> Choice:
    """Choose the fields to read by these first rows. The `rejected` side is never one."""
    sizes: Counter[str] = Counter()
    chats: Counter[str] = Counter()
    for name, value in (item for row in map(_with_messages, rows) for item in row.items()):
        if name and _is_conversation(value):
            chats[name] += 1
        elif name and _is_text(name, value):
            # A usual name wins, unless another field is far longer.
            sizes[name] += (len(value) + 1) * (5 if _is_usual(name) else 1)
    wanted = [
        Counter({n: c for n, c in some.items() if not _is_rejected(n)}) for some in (sizes, chats)
    ]
    options = _options(rows, *wanted)
    if options is None:
        raise TokenmillError(f"{path}: no field looks like text ({faults.quoted(rows[0], 8)}).")
    used = {*options.required_fields, *(n for key in CHAT_FIELDS for n in options.chat_fields(key))}
    if options.field == "messages" and "messages" not in chats:
        used.add("conversations")
    left_out = (name for name in {*sizes, *chats} if not {name, name.partition(".")[0]} & used)
    has_tools = any(row.get(name) for row in rows for name in options.chat_fields("tools"))
    return Choice(options, tuple(sorted(left_out)), has_tools)


def _is_text(name: str, value: object) -> bool:
    """Tell whether this field's value looks like a document."""
    return isinstance(value, str) and (_is_usual(name) or bool(_WORDS.search(value)))


def _is_usual(name: str) -> bool:
    """Tell whether a field of this name holds the text, as a rule."""
    return name.rpartition(".")[2].lower() in _USUAL


def _is_conversation(value: object) -> bool:
    """Tell whether this is a list of messages, or its JSON."""
    if isinstance(value, str):
        return value.lstrip().startswith("[") and bool(_MESSAGES.match(value))
    first = value[0] if isinstance(value, list) and value else None
    if isinstance(first, str):
        return bool(_MESSAGES.match(first))
    keys = first.keys() if isinstance(first, dict) else set()
    return bool(keys & {"role", "from"} and keys & {"content", "value", "text"})


def _options(rows: list[Row], sizes: Counter[str], chats: Counter[str]) -> ReadOptions | None:
    strings = {name for row in rows for name, value in row.items() if isinstance(value, str)}
    if chat := _exchange(strings, sizes, chats) or ("text" not in sizes and _listed(chats)):
        names = {name for row in rows for name in row}
        parts: dict[str, Any] = {key: _chat_field(key, rows, names) for key in CHAT_FIELDS}
        # A field `reasoning` may be a grader's remark, and a run refuses to guess.
        if "reasoning" in strings - {chat.field, *chat.prompt} and "reasoning_content" not in names:
            parts["reasoning"] = None
        return replace(chat, where=_desirable(rows, names), **parts)
    if not sizes:
        return None
    return ReadOptions(field=_first(("text", *_CHOSEN), sizes) or sizes.most_common(1)[0][0])


def _exchange(strings: set[str], sizes: Counter[str], chats: Counter[str]) -> ReadOptions | None:
    """Find a prompt and its response. A list of messages wins over all but a chosen side."""
    names, listed = {*strings, *chats}, _first(_LISTS, chats)
    response = _first(_CHOSEN if listed else _CHOSEN + _RESPONSES, names)
    asked = _first(_PROMPTS, names)
    # Beside a `chosen` that is a whole conversation, `messages` is a copy of it.
    prompt = asked if asked and response in chats else listed or asked
    if not response or not prompt or not {response, prompt} & {*sizes, *chats}:
        return None
    more = _first(("input", "context"), strings - {prompt}) if prompt in strings else None
    return ReadOptions("chat", response, prompt=(prompt, more) if more else (prompt,))


def _listed(chats: Counter[str]) -> ReadOptions | None:
    if not chats:
        return None
    name = _first((*_CHOSEN, "messages"), chats) or chats.most_common(1)[0][0]
    return ReadOptions("chat", "messages" if name == "conversations" else name)


def _chat_field(key: str, rows: list[Row], names: set[str]) -> str | None:
    """Return the value for one of `CHAT_FIELDS`: None if its usual field holds something else."""
    usual = CHAT_FIELDS[key]
    name = _first(usual, names)
    # NaN, which is not equal to itself, is how pandas writes a missing value.
    values = [value for row in rows if name and (value := row.get(name)) and value == value]
    if key in ("system", "reasoning"):
        fits = all(isinstance(value, str) for value in values)
    else:
        fits = all(str(value).lstrip().startswith(("[", "{")) for value in values)
    if not fits:
        return None
    return usual[0] if name is None or name in usual else name


def _desirable(rows: list[Row], names: set[str]) -> tuple[Condition, ...]:
    """KTO's data labels each response as one to learn or one to avoid."""
    name = _first(("label", "kto_tag"), names)
    labels = {str(row[name]).strip().lower() for row in rows if name and name in row} - {"none", ""}
    for words, good in (({"true", "false"}, True), ({"1", "0", "1.0", "0.0"}, 1)):
        if name and labels and labels <= words:
            return (Condition(name, "in", (good,)),)
    return ()


def _with_messages(row: Row) -> Row:
    """Turn each field that is one message into a list, in place of that message's members."""
    singles = {name.rpartition(".")[0] for name in row if name.endswith((".role", ".from"))}
    singles &= {
        name for name in singles if name.lower() in _CHOSEN + _RESPONSES or _is_rejected(name)
    }
    others = {name: value for name, value in row.items() if name.rpartition(".")[0] not in singles}
    return others | {name: [{"role": "", "content": ""}] for name in singles}


def _first(wanted: Iterable[str], names: Collection[str]) -> str | None:
    by_lower = {name.lower(): name for name in sorted(names)}
    return next((by_lower[name] for name in wanted if name in by_lower), None)


def _is_rejected(name: str) -> bool:
    return "reject" in name.lower()


def _table_layout(source: Source) -> ReadOptions:
    """Find `skip_lines` and `quoting` for a CSV or TSV file."""
    with open_text(source.path, "utf-8") as (head, stream):
        header = _header(head, source.path)
        if header is None:
            return ReadOptions()
        skip = header.line - 1 if header.above else 0
        dialect = header.dialect._replace(skip_lines=skip)
        one_column = dialect.delimiter == ONE_COLUMN
        if dialect.delimiter != "\t" and not (one_column and format_of(source.path) == "tsv"):
            return ReadOptions(skip_lines=skip)
        sample = stream.read(_QUOTING_SAMPLE)
    if len(sample) == _QUOTING_SAMPLE:
        sample = sample.rpartition(b"\n")[0]
    quoting = _quoting(sample, dialect, cut_off=len(sample) > _QUOTING_SAMPLE // 2)
    return ReadOptions(skip_lines=skip, quoting=quoting)


def _without_needless_skip(source: Source, options: ReadOptions) -> ReadOptions:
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
    named = [row for row in rows[: delimited.TITLE_ROWS] if any(map(_is_usual, row.names))]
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

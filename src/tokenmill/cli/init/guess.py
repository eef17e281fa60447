"""A first guess at how a file is to be read: where its rows are, and which fields hold the text.

Only `tokenmill init` guesses. No run relies on this.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokenmill.cli.init.csv_layout import table_layout, without_needless_skip
from tokenmill.cli.init.names import is_text_field
from tokenmill.corpus.formats import estimated_size, format_of, suffix_of
from tokenmill.corpus.readers import faults, fields, json_nested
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

# Each value under the name that `field` would give it.
Row = dict[str, Any]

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
    return chosen[names]._replace(options=without_needless_skip(source, options), form=form)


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
        return table_layout(source)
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
            sizes[name] += (len(value) + 1) * (5 if is_text_field(name) else 1)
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
    return isinstance(value, str) and (is_text_field(name) or bool(_WORDS.search(value)))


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

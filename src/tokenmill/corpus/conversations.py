"""One form for a conversation, whatever shape its row had."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from tokenmill.corpus import messages as shapes
from tokenmill.corpus.messages import REASONING, THINK_END, Message
from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.fields import parse_json, text_of
from tokenmill.corpus.source import ReadOptions
from tokenmill.settings.chat import ASSISTANT


def _bad_field(key: str, reason: str) -> Fault:
    return Fault(reason, f"Set the register's `{key}` to the right field, or to `null` for none")


def _unwritten(key: str, what: str) -> Fault:
    fix = f"Set `chat` to a template that writes it, or drop it with `{key}: null` in the register"
    return Fault(f"{what}, which `chat` cannot write", fix)


BAD_SYSTEM = _bad_field("system", "the system message is not text")
BAD_TOOLS = _bad_field("tools", "tools are not a list of JSON objects")
BAD_HISTORY = _bad_field("history", "the history is not a list of messages or of pairs of texts")
BAD_REASONING = _bad_field("reasoning", "the reasoning is not text")
BAD_VARIABLES = _bad_field("chat_template_kwargs", "the template's variables are not a JSON object")
UNCLEAR_REASONING = Fault(
    "a field `reasoning`, which may or may not be the last reply's reasoning",
    "Add `reasoning: reasoning` to the register if it is, or else `reasoning: null`",
)
DROPS_SYSTEM = _unwritten("system", "a system message")
DROPS_TOOLS = _unwritten("tools", "a list of tools")
DROPS_REASONING = _unwritten("reasoning", "reasoning in the last reply")
DROPS_CALL_TEXT = _unwritten("reasoning", "text beside tool calls")

# In a prompt, the messages of all other roles are context that is not learned.
_ASKING_ROLES = ("system", "user", "tool")


class Conversation(Struct, array_like=True, gc=False):
    """Messages and tools in OpenAI's form, as a chat template takes them."""

    messages: list[Message]
    tools: list[Message] | None = None
    muted: tuple[int, ...] = ()  # the messages with `weight: 0` or `train: false`
    variables: Message | None = None  # for the template, from `chat_template_kwargs`
    # Of "system" and "reasoning", those that the register lets `chat` leave out.
    droppable: tuple[str, ...] = ()
    line: int | None = None  # in its file, for an error that comes after reading

    @property
    def is_plain(self) -> bool:
        """Whether each message is a role and a text, and nothing more."""
        return sum(map(len, self.messages)) == 2 * len(self.messages)

    @property
    def last_reasoning(self) -> int | None:
        """The place of the last reply that is learned, if it has reasoning."""
        for index, message in reversed(list(enumerate(self.messages))):
            if message["role"] == ASSISTANT and index not in self.muted:
                inline = (message["content"] or "").rpartition(THINK_END)[0].replace("<think>", "")
                return index if message.get(REASONING, inline).strip() else None
        return None

    def texts(self) -> list[bytes]:
        """Return each message's text with its reasoning and calls, for the sample and hold-out."""
        if self.is_plain:
            return [text_of(message["content"]) for message in self.messages]
        return ["\n".join(texts_in(message)).encode() for message in self.messages]

    def identity(self) -> bytes:
        """Return bytes that are equal if the messages, tools, weights and variables are."""
        said = [
            (m["role"], m["content"] or "", m.get(REASONING), list(map(_call, shapes.calls(m))))
            for m in self.messages
        ]
        return msgspec.json.encode((said, self.tools, self.muted, self.variables), order="sorted")


def texts_in(message: Message) -> list[str]:
    """Return a message's reasoning, its text, and the name and arguments of each call."""
    found = [message.get(REASONING), message["content"]]
    for name, arguments in map(_call, shapes.calls(message)):
        found += [name, json.dumps(arguments, ensure_ascii=False)]
    return list(filter(None, found))


def conversation_of(
    row: Mapping[str, object], options: ReadOptions, line: int | None
) -> Conversation:
    """Read a row's conversation. Its `field` has the messages, or with a `prompt` the response."""
    value = row[options.field]
    given, asked = _exchange(value, row, options) if options.prompt else (_listed(value), 0)
    if not given:
        return Conversation([])
    messages, muted = shapes.canonical(given, options.roles)
    if asked:
        context = (at for at in range(asked) if messages[at]["role"] not in _ASKING_ROLES)
        muted = tuple(sorted({*muted, *context}))
    droppable = tuple(key for key in ("system", "reasoning") if getattr(options, key) is None)
    talk = Conversation(messages, None, muted, None, droppable, line)
    if len(row) > 1:
        _add_fields(talk, row, options)
    if options.roles:
        _fit_to_roles(talk, options.roles)
    return talk


def _add_fields(talk: Conversation, row: Mapping[str, object], options: ReadOptions) -> None:
    """Add the parts of the conversation that stand in fields of their own."""

    def part(key: str, read: Callable[[object], Any], fault: Fault) -> Any:
        try:
            values = (read(row[name]) for name in options.chat_fields(key) if name in row)
            return next(filter(None, values), None)
        except BadRow as bad:
            raise BadRow(fault, f"({bad.fault.reason})" if bad.fault != fault else "") from None

    # Some data sets repeat the history or the system message among the messages.
    if history := part("history", _history, BAD_HISTORY):
        earlier, muted = shapes.canonical(history, options.roles)
        is_system = [some[0]["role"] == "system" for some in (talk.messages, earlier)]
        at = int(is_system[0] and not is_system[1])
        _insert(talk, at, earlier, muted)
    if system := part("system", _text, BAD_SYSTEM):
        _insert(talk, 0, *shapes.canonical([{"role": "system", "content": system}], options.roles))
    variables = part("chat_template_kwargs", _variables, BAD_VARIABLES) or {}
    # `apply_chat_template` takes `tools` among these too.
    given_tools = variables.pop("tools", None)
    talk.variables = variables or None
    talk.tools = part("tools", _tools, BAD_TOOLS) or (
        _tools(given_tools) if options.tools else None
    )

    last = next((m for m in reversed(talk.messages) if m["role"] == ASSISTANT), None)
    if (
        not last
        or not options.reasoning
        or REASONING in last
        or THINK_END in (last["content"] or "")
    ):
        return
    if reasoning := part("reasoning", _text, BAD_REASONING):
        last[REASONING] = reasoning
    elif "reasoning" not in (options.reasoning, options.field, *options.prompt):
        # Data sets use this name for a chain of thought, a grader's remark, or "on" and "off".
        unclear = row.get("reasoning")
        if isinstance(unclear, str | bytes) and unclear.strip():
            raise BadRow(UNCLEAR_REASONING)


def _insert(talk: Conversation, at: int, messages: list[Message], muted: tuple[int, ...]) -> None:
    """Insert these messages at this place, unless they are there already."""
    if talk.messages[at : at + len(messages)] != messages or len(talk.messages) == len(messages):
        talk.messages = [*talk.messages[:at], *messages, *talk.messages[at:]]
        moved = (index + len(messages) if index >= at else index for index in talk.muted)
        talk.muted = tuple(sorted([*moved, *(index + at for index in muted)]))


def _fit_to_roles(talk: Conversation, roles: tuple[str, ...]) -> None:
    """Roles write only a role and a text. Refuse the rest, or drop it where that is allowed."""
    if talk.tools:
        raise BadRow(DROPS_TOOLS)
    if not talk.is_plain:
        last = talk.last_reasoning
        if (
            last is not None
            and REASONING in talk.messages[last]
            and "reasoning" not in talk.droppable
        ):
            raise BadRow(DROPS_REASONING)
        talk.messages = [{"role": m["role"], "content": m["content"]} for m in talk.messages]
    if "system" not in roles:
        has_text = any(m["role"] == "system" and m["content"].strip() for m in talk.messages)
        if has_text and "system" not in talk.droppable:
            raise BadRow(DROPS_SYSTEM)
        kept = [at for at, message in enumerate(talk.messages) if message["role"] != "system"]
        talk.muted = tuple(new for new, old in enumerate(kept) if old in talk.muted)
        talk.messages = [talk.messages[at] for at in kept]


def _listed(value: object) -> list[object]:
    """Return the list of messages, which a table's cell may hold as JSON."""
    if isinstance(value, str | bytes):
        cell = shapes.string(value).encode()
        value = parse_json(cell) if cell.lstrip().startswith(b"[") else cell or []
    if not isinstance(value, list):
        raise BadRow(faults.NOT_MESSAGES)
    return value


def _exchange(
    response: object, row: Mapping[str, object], options: ReadOptions
) -> tuple[list[object], int]:
    """Return the messages of the prompt and the response, and how many are the prompt's."""
    if all(name not in row for name in options.prompt):
        raise BadRow(faults.NO_FIELD, options.prompt[0])
    if response is None or all(row.get(name) is None for name in options.prompt):
        raise BadRow(faults.NULL)
    parts: list[str | list[object]] = []
    for part in filter(None, (_text_or_messages(row.get(name)) for name in options.prompt)):
        if parts and isinstance(part, str) and isinstance(parts[-1], str):
            parts[-1] += "\n\n" + part
        else:
            parts.append(part)
    answer = _text_or_messages(response)
    if not parts and not answer:
        return [], 0
    asked = [message for part in parts or [""] for message in _as_messages(part, "user")]
    answered = _as_messages(answer, "assistant")
    repeated = _repeated(answered, asked, options) if parts else 0
    return (answered, repeated) if repeated or not parts else (asked + answered, len(asked))


def _repeated(whole: list[object], start: list[object], options: ReadOptions) -> int:
    """Count the messages of a response that repeat the prompt, as in preference data."""
    if len(whole) <= len(start):
        return 0
    messages, opening = (shapes.canonical(some, options.roles)[0] for some in (whole, start))
    for first in (0, int(messages[0]["role"] == "system")):
        if messages[first : first + len(opening)] == opening:
            return first + len(opening)
    return 0


def _as_messages(part: str | list[object], role: str) -> list[object]:
    return [{"role": role, "content": part}] if isinstance(part, str) else part


def _text_or_messages(value: object) -> str | list[object]:
    if isinstance(value, list | dict):
        return value if isinstance(value, list) else [value]
    text = _text(value)
    if text.startswith("[") and ('"role"' in text or '"from"' in text):
        try:
            listed = parse_json(text.encode())
        except BadRow:
            return text
        if isinstance(listed, list) and all(map(shapes.is_message, listed)):
            return listed
    return text


def _text(value: object) -> str:
    """Return the text. A missing one, which pandas writes as NaN, is empty."""
    return "" if value is None or value != value else shapes.string(value)


def _tools(value: object) -> list[Message] | None:
    """Read tools from a list or its JSON. `datasets` may also store each tool as JSON."""
    tools = _decoded(value)
    if not tools:
        return None
    listed = list(map(_decoded, tools)) if isinstance(tools, list) else [tools]
    if not all(isinstance(tool, dict) for tool in listed):
        raise BadRow(BAD_TOOLS)
    return list(map(shapes.plain_json, listed))


def _history(value: object) -> list[object]:
    """Read earlier turns: messages, or pairs of a question and a reply as in LLaMA-Factory."""
    turns = _decoded(value) or []
    if not isinstance(turns, list):
        raise BadRow(BAD_HISTORY)
    messages: list[object] = []
    for turn in turns:
        if isinstance(turn, list) and len(turn) == 2:
            messages += _as_messages(_text(turn[0]), "user") + _as_messages(
                _text(turn[1]), ASSISTANT
            )
        elif isinstance(turn, dict) and not turn.keys().isdisjoint(("role", "from")):
            messages.append(turn)
        else:
            raise BadRow(BAD_HISTORY)
    return messages


def _variables(value: object) -> Message:
    variables = shapes.plain_json(_decoded(value) or {})
    if not isinstance(variables, dict):
        raise BadRow(BAD_VARIABLES)
    return variables


def _decoded(value: object) -> object:
    """Parse the value if it is JSON in a table's cell."""
    if not isinstance(value, str | bytes | float):
        return value
    return parse_json(text.encode()) if (text := _text(value).strip()) else None


def _call(call: Message) -> tuple[str, object]:
    function = call["function"]
    return function["name"], shapes.arguments_of(function)

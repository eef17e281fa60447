"""A message in OpenAI's form, from the shapes in which data sets keep one."""

import math
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.fields import parse_json, text_of

# `role` and `content`, which is None only beside `tool_calls`; other keys only with a value.
Message: TypeAlias = dict[str, Any]

REASONING = "reasoning_content"
REASONING_KEYS = (REASONING, "reasoning", "thinking")
THINK_END = "</think>"

NEEDS_TEMPLATE = Fault(
    "tool_calls, which roles with `before` and `after` cannot write",
    "Set `chat` to `model` or to a .jinja file that writes them",
)
BAD_CALL = Fault("tool_calls without a name and JSON arguments")
BAD_WEIGHT = Fault(
    "a `weight` or `train` that is neither 0 nor 1", "A mask cannot weigh: write 0 or 1"
)
NOT_TEXT_PART = Fault("a content part that is not text", "Only text can be tokenized: remove it")
MEDIA = Fault(
    "an image, audio or video beside a message's text", "Only text can be tokenized: remove it"
)

_CALLER = "function_call"  # ShareGPT's role for an assistant's calls
_ALIASES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("observation", "function"), "tool"),
}
_USUAL_ROLES = ("user", "assistant", "system", "tool")
_TEXT_PARTS = ("text", "input_text", "output_text")
_OWN_KEYS = {"role", "from", "content", "value", "text", "weight", "train", "tool_calls", _CALLER}
_MEDIA_KEYS = ("image", "images", "audio", "video")


def canonical(given: list[Any], roles: tuple[str, ...]) -> tuple[list[Message], tuple[int, ...]]:
    """Return the messages in OpenAI's form, and the indices of those that are not learned.

    `roles` are those that `chat` wraps. Without any, a template decides what a role means.
    """
    usual = roles or _USUAL_ROLES
    for message in given:
        if not (
            type(message) is dict
            and len(message) == 2
            and type(message.get("content")) is str
            and message.get("role") in usual
        ):
            break
    else:
        return given, ()
    objects = list(map(_object, given))
    messages = [_message(message, roles) for message in objects]
    return messages, tuple(index for index, message in enumerate(objects) if _is_muted(message))


def is_message(value: object) -> bool:
    """Tell whether this is a message by its looks: it has a role that data sets use."""
    role = value.get("role") or value.get("from") if isinstance(value, dict) else None
    return isinstance(role, str) and role.lower() in (*_USUAL_ROLES, *_ALIASES, _CALLER)


def calls(message: Message) -> list[Message]:
    """Return the tool calls of a message in OpenAI's form."""
    found: list[Message] = message.get("tool_calls", [])
    return found


def arguments_of(function: Message) -> Any:
    """Return a call's arguments as a JSON value, also where they are kept as a string."""
    arguments = function["arguments"]
    if not isinstance(arguments, str):
        return arguments
    try:
        return msgspec.json.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        return plain_json(parse_json(arguments.encode())) if arguments.strip() else {}


def string(value: object) -> str:
    """Return the value as valid Unicode, or raise `BadRow`."""
    if value is None:
        raise BadRow(faults.NOT_TEXT)
    return text_of(value).decode()


def plain_json(value: object) -> Any:
    """Convert a value to JSON's own types, so that every reader and the spool give the same."""
    if isinstance(value, dict):
        return {string(key): plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_json, value))
    if isinstance(value, str | bytes):
        return string(value)
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0 and value.adjusted() < 600:
        return int(value)
    if isinstance(value, Decimal | float):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


def _object(message: object) -> Message:
    # `datasets` stores messages whose keys vary as JSON.
    if isinstance(message, str) and message.startswith("{"):
        message = parse_json(string(message).encode())
    if not isinstance(message, dict):
        raise BadRow(faults.BAD_MESSAGE)
    return message


def _message(given: Message, roles: tuple[str, ...]) -> Message:
    role, keys = given.get("role"), ("content", "text", "value")
    if role is None:
        role, keys = given.get("from"), ("value", "content", "text")
    content, thought = _content(next((given[k] for k in keys if given.get(k) is not None), None))
    reasoning = next((given[key] for key in REASONING_KEYS if _is_text(given.get(key))), thought)
    made = _given_calls(given)
    if not isinstance(role, str) or (content is None and not made and not reasoning):
        raise BadRow(faults.BAD_MESSAGE)
    role = _role(role, roles)
    if any(given.get(key) for key in _MEDIA_KEYS):
        raise BadRow(MEDIA)
    if roles:
        if made or content is None:
            raise BadRow(NEEDS_TEMPLATE if made else faults.BAD_MESSAGE)
        return {"role": role, "content": content} | ({REASONING: reasoning} if reasoning else {})
    if role == _CALLER:
        role, content, made = "assistant", "", made or _json(content)
    message: Message = {"role": role, "content": content if made else content or ""}
    if reasoning:
        message[REASONING] = string(reasoning)
    if made:
        message["tool_calls"] = list(map(_call, made if isinstance(made, list) else [made]))
    # A template may read further keys, such as `name` and `tool_call_id`.
    others = [key for key in given if key not in _OWN_KEYS and key not in REASONING_KEYS]
    return message | {key: plain_json(given[key]) for key in others if given[key] is not None}


def _role(role: str, known: tuple[str, ...]) -> str:
    if role in known:
        return role
    lower = role.strip().lower()
    if not known and lower.isidentifier():
        return _ALIASES.get(lower, lower)
    by_lower = {name.lower(): name for name in known}
    if name := by_lower.get(lower) or by_lower.get(_ALIASES.get(lower, "")):
        return name
    if lower == "system":
        return lower  # whether roles may leave it out is decided for the whole conversation
    shown = faults.quoted(known or _USUAL_ROLES)
    fault = faults.UNKNOWN_ROLE if known else Fault(faults.UNKNOWN_ROLE.reason)
    if lower == _CALLER:
        fault = Fault(fault.reason, f"{fault.fix}, with `learn: true`, or use a chat template")
    raise BadRow(fault, f"{role[:60]!r}; the roles are {shown}")


def _content(content: object) -> tuple[str | None, str]:
    """Return the text, and the reasoning that parts may hold."""
    if isinstance(content, dict) and "type" in content:
        content = [content]
    if not isinstance(content, list):
        return string(content) if isinstance(content, str | bytes) else None, ""
    parts = list(map(_part, content))
    text, thought = ("".join(t for t, kind in parts if kind == wanted) for wanted in (False, True))
    return text, thought


def _part(part: object) -> tuple[str, bool]:
    """Return a part's text, and whether that is reasoning."""
    if not isinstance(part, dict):
        if not _is_text(part) and part != "":
            raise BadRow(faults.BAD_MESSAGE)
        return string(part), False
    kind = part.get("type") or next((key for key in part if part[key] is not None), "")
    if kind not in _TEXT_PARTS and kind not in REASONING_KEYS:
        raise BadRow(NOT_TEXT_PART, f"(its type is {str(kind)[:30]!a})")
    text = next((part[key] for key in ("text", "value", kind) if part.get(key) is not None), None)
    if not isinstance(text, str | bytes):
        raise BadRow(faults.BAD_MESSAGE)
    return string(text), kind in REASONING_KEYS


def _given_calls(message: Message) -> Any:
    given = message.get("tool_calls") or message.get(_CALLER)
    return _json(given) if isinstance(given, str | bytes) else given


def _call(given: object) -> Message:
    call = plain_json(_json(given) if isinstance(given, str) else given)
    if not isinstance(call, dict):
        raise BadRow(BAD_CALL)
    function = call.get("function") or call
    if not isinstance(function, dict) or not _is_text(function.get("name")):
        raise BadRow(BAD_CALL)
    keys = ("arguments", "parameters", "args", "input")
    arguments: Any = next((function[key] for key in keys if function.get(key) is not None), {})
    function = {"name": function["name"], "arguments": arguments}
    try:
        arguments_of(function)
    except BadRow as bad:
        raise BadRow(BAD_CALL, bad.detail) from None
    numbered = {} if call.get("id") is None else {"id": call["id"]}
    return numbered | {"type": "function", "function": function}


def _json(text: str | bytes | None) -> Any:
    try:
        return parse_json(string(text).encode())
    except BadRow as bad:
        raise BadRow(BAD_CALL, bad.detail) from None


def _is_muted(message: Message) -> bool:
    flags = {str(message.get(key)).lower() for key in ("weight", "train")}
    if not flags <= {"none", "nan", "", "0", "0.0", "false", "1", "1.0", "true"}:
        raise BadRow(BAD_WEIGHT)
    return not flags.isdisjoint(("0", "0.0", "false"))


def _is_text(value: object) -> bool:
    return isinstance(value, str | bytes) and bool(value)

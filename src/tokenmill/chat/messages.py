"""Messages as a template gets them: outlines that probe it, and conversations fitted to it.

An outline has a conversation's turns, with a placeholder for each text. What a template does with
it shows where each text goes, which are left out, and what form of a call the template can write.
"""

import json
import re
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from tokenmill.chat.template import Template
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import (
    REASONING,
    REASONING_KEYS,
    THINK_END,
    Message,
    arguments_of,
    calls,
)
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.settings.chat import ASSISTANT

CONTENT, THOUGHT, NAME, ARGUMENT = range(4)
# Stands for a message's index in the placeholder of the tools.
TOOLS = 9_999_999
# Digits are changed by no filter: not by `upper`, `trim` or `tojson`.
_PLACEHOLDER = re.compile(r"97531(\d{7})(\d)(\d{4})86420")


class Turn(NamedTuple):
    """All of a message that a template is expected to branch on."""

    role: str
    content: bool | None = True  # whether it has text; False and None only beside calls
    reasoning: bool = False
    calls: tuple[bool, ...] = ()  # for each, whether its arguments are a string
    thinks: bool = False  # whether its text opens with reasoning, which templates look for


Turns: TypeAlias = tuple[Turn, ...]
SYSTEM, USER, REPLY, RESULT = map(Turn, ("system", "user", ASSISTANT, "tool"))
CALL = Turn(ASSISTANT, False, calls=(False,))


class Extras(NamedTuple):
    """All that a template gets beside the messages, in a form that can be a cache's key."""

    tools: bool = False
    variables: str = "null"  # as JSON


PLAIN, WITH_TOOLS = Extras(), Extras(tools=True)


class Slot(NamedTuple):
    """A placeholder in a rendered outline."""

    start: int
    end: int
    message: int
    kind: int
    call: int


def turn_of(message: Message) -> Turn:
    """Return the outline of one message."""
    made = tuple([isinstance(call["function"]["arguments"], str) for call in calls(message)])
    content = None if message["content"] is None else bool(message["content"]) or not made
    thinks = message["role"] == ASSISTANT and THINK_END in (message["content"] or "")
    return Turn(message["role"], content, REASONING in message, made, thinks)


def placeholder(message: int, kind: int = CONTENT, call: int = 0) -> str:
    """Return the text that stands for this part of that message."""
    return f"97531{message:07}{kind}{call % 10_000:04}86420"


def slots_in(text: str) -> list[Slot]:
    """Return the placeholders in a text, in order."""
    return [Slot(*m.span(), int(m[1]), int(m[2]), int(m[3])) for m in _PLACEHOLDER.finditer(text)]


def outline(turns: Turns, extras: Extras = PLAIN) -> Conversation:
    """Return a conversation of these turns. Each tool's result answers the next open call."""
    messages: list[Message] = []
    unanswered: list[Message] = []
    for index, turn in enumerate(turns):
        messages.append(message := message_of(turn, index))
        if turn.role == "tool":
            call = unanswered.pop(0) if unanswered else _outline_call(index, 0, False)
            message |= {"tool_call_id": call["id"], "name": "tool"}
        else:
            unanswered = list(calls(message))
    return Conversation(
        messages, [_outline_tool()] if extras.tools else None, (), json.loads(extras.variables)
    )


def message_of(turn: Turn, index: int) -> Message:
    """Return the message at this place of an outline."""
    empty = None if turn.content is None else ""
    message: Message = {"role": turn.role, "content": placeholder(index) if turn.content else empty}
    if turn.thinks:
        thought = placeholder(index, THOUGHT)
        message["content"] = f"<think>\n{thought}\n{THINK_END}\n\n{message['content']}"
    if turn.reasoning:
        message[REASONING] = placeholder(index, THOUGHT)
    if turn.calls:
        message["tool_calls"] = [_outline_call(index, *call) for call in enumerate(turn.calls)]
    return message


def _outline_call(index: int, call: int, as_string: bool) -> Message:
    value = placeholder(index, ARGUMENT, call)
    arguments = f'{{"key": "{value}"}}' if as_string else {"key": value}
    function = {"name": placeholder(index, NAME, call), "arguments": arguments}
    # Mistral's templates insist on nine letters or digits.
    return {"id": f"call{call % 10**5:05}", "type": "function", "function": function}


def _outline_tool() -> Message:
    key = {"type": "string", "description": "A key."}
    parameters = {"type": "object", "properties": {"key": key}, "required": ["key"]}
    function = {"name": placeholder(TOOLS), "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


class _CallForm(NamedTuple):
    flat: bool  # `name` and `arguments` stand in the call itself, and not under `function`
    as_string: bool
    no_text: str | None


class MessageAdapter:
    """Gives one template each conversation in a form that it can write, as outlines show.

    Templates differ in whether a call's arguments are an object or a string, whether a missing
    text is None or empty, and so on. A conversation is changed only where its own form would fail.
    """

    def __init__(self, template: Template) -> None:
        self.template = template
        self._call_forms: dict[tuple[bool, bool], _CallForm] = {}
        # Templates for images and text may take a message's content only as a list of parts.
        plain = outline((USER, REPLY)).messages
        self._parts = placeholder(0) not in self._trial(plain) and placeholder(0) in self._trial(
            list(map(_in_parts, plain))
        )

    def adapted(self, talk: Conversation) -> Conversation:
        """Return the conversation as the template is to get it."""
        if talk.is_plain and not talk.tools and not self._parts:
            return talk
        messages = list(map(self._message, talk.messages))
        if self._parts:
            messages = list(map(_in_parts, messages))
        return replace(
            talk, messages=messages, tools=talk.tools and list(map(self._tool, talk.tools))
        )

    def render(self, talk: Conversation, *, prompt: bool = False) -> str:
        """Return the conversation's text. A template that raises gives a `BadRow`."""
        return self.template.render(self.adapted(talk), prompt=prompt)

    def render_outline(self, turns: Turns, extras: Extras = PLAIN, *, prompt: bool = False) -> str:
        """Return the text of an outline, or nothing if the template refuses it."""
        try:
            return self.render(outline(turns, extras), prompt=prompt)
        except BadRow:
            return ""

    def usual_text(self) -> str:
        """Return the text of the first that the template takes of some ordinary outlines."""
        usual = ((USER, REPLY, USER, REPLY), (SYSTEM, USER, REPLY), (USER, REPLY))
        return next(filter(None, map(self.render_outline, usual)), "")

    def own_words(self) -> str:
        """Return the template's source and some output, since it may join a token from parts."""
        with_calls = self.render_outline((SYSTEM, USER, CALL, RESULT, REPLY))
        return self.template.source + self.usual_text() + with_calls

    def _message(self, message: Message) -> Message:
        if REASONING in message and self._reasoning_key != REASONING:
            message = message | {self._reasoning_key: message[REASONING]}
        if made := calls(message):
            given = isinstance(made[0]["function"]["arguments"], str), message["content"] is None
            if given not in self._call_forms:
                self._call_forms[given] = self._call_form(*given)
            return _with_calls(message, self._call_forms[given])
        return message

    def _tool(self, tool: Message) -> Message:
        is_bare = "function" not in tool and "name" in tool
        return {"type": "function", "function": tool} if is_bare and self._wraps_tools else tool

    def _call_form(self, is_string: bool, is_none: bool) -> _CallForm:
        """An object comes first, as `transformers` asks and as servers give it to the template."""
        empties = (None, "") if is_none else ("", None)
        forms = [_CallForm(*form) for form in product((False, True), (False, True), empties)]
        user, call = outline((USER, CALL)).messages
        for form in forms:
            text = self._trial([user, _with_calls(call, form)])
            if (
                all(placeholder(1, kind) in text for kind in (NAME, ARGUMENT))
                and not (is_string and "{'key'" in text)
                and not (form.no_text is None and "None" in text.partition(placeholder(0))[2])
            ):
                return form
        return _CallForm(False, False, "")

    @cached_property
    def _reasoning_key(self) -> str:
        user, reply = outline((USER, REPLY)).messages
        thought = placeholder(1, THOUGHT)
        shown = (
            key for key in REASONING_KEYS if thought in self._trial([user, reply | {key: thought}])
        )
        return next(shown, REASONING)

    @cached_property
    def _wraps_tools(self) -> bool:
        talk = outline((USER, REPLY), WITH_TOOLS)
        bare = [tool["function"] for tool in talk.tools or []]
        return placeholder(TOOLS) not in self._trial(talk.messages, bare)

    def _trial(self, messages: list[Message], tools: list[Message] | None = None) -> str:
        try:
            return self.template.render(Conversation(messages, tools))
        except BadRow:
            return ""


def _with_calls(message: Message, form: _CallForm) -> Message:
    made = [_call(call, form) for call in calls(message)]
    return message | {"content": message["content"] or form.no_text, "tool_calls": made}


def _call(call: Message, form: _CallForm) -> Message:
    function = call["function"]
    arguments = function["arguments"]
    if not form.as_string:
        arguments = arguments_of(function)
    elif not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": function["name"], "arguments": arguments}
    return call | {"function": function} | (function if form.flat else {})


def _in_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"] or ""}]}

"""What a conversation's mask must be, worked out without the code that makes the bins' masks.

The bins find replies and quoted tokens in outlines. Here the real conversation is rendered with a
tag on each side of each text, and the template's words between those are judged.
"""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise, takewhile
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tokenmill.chat.template import CLOSE, OPEN, Template
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import REASONING, REASONING_KEYS, THINK_END, Message
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.settings.chat import ASSISTANT
from tokenmill.storage.ragged import Array

# A tag is digits, which no filter changes. It holds a message's index and one of these kinds.
TEXT, THOUGHT, _CALL, _QUOTE = range(4)
_TAG = re.compile(r"4041793(\d{7})(\d)3971404")
_MARK = re.compile(f"{_TAG.pattern}|[{OPEN}{CLOSE}]")
# What the mask must be at a character: 0, 1, or either.
_EITHER = -1


class _Span(NamedTuple):
    """Where one of a message's texts is first written."""

    start: int
    end: int
    message: int
    kind: int = TEXT


class Tagged(NamedTuple):
    """A conversation's text, and where its tags stood."""

    talk: Conversation  # with the tags that do not change what the template writes
    text: str
    spans: list[_Span]
    generated: list[tuple[int, int]]
    controls: list[tuple[int, int]]  # those that the template wrote


class MaskCheck:
    """Judges conversations that are already in the form that the template takes."""

    def __init__(self, template: Template, control: re.Pattern[str]) -> None:
        self._template, self._control = template, control

    def missing(self, talk: Conversation) -> set[tuple[int, int]]:
        """Return the message and kind of each text that the template does not write."""
        tagged = [_with_tags(m, at, lambda _: True) for at, m in enumerate(talk.messages)]
        text = self._template.render(replace(talk, messages=tagged))
        lost = set(_TAG.findall(str(tagged))) - set(_TAG.findall(text))
        return {(int(at), int(kind)) for at, kind in lost}

    def tagged(self, talk: Conversation) -> Tagged:
        """Render with as many tags as leave the rest of the text unchanged."""
        text, count = self._template.render(talk), len(talk.messages)

        def tag(allowed: Callable[[tuple[int, Any]], bool]) -> Conversation:
            parts = [_with_tags(m, at, allowed) for at, m in enumerate(talk.messages)]
            *messages, tools, variables = (
                self._with_quotes_tagged(part, at, allowed)
                for at, part in enumerate([*parts, talk.tools, talk.variables])
            )
            return Conversation(messages, tools, talk.muted, variables)

        candidates: dict[tuple[int, Any], None] = {}
        tagged = tag(lambda key: candidates.setdefault(key) is None)
        marked = self._template.render(tagged, marked=True)
        if _MARK.sub("", marked) != text:
            harmless: set[tuple[int, Any]] = set()
            for key in candidates:
                if _TAG.sub("", self._template.render(tag({*harmless, key}.__contains__))) == text:
                    harmless.add(key)
            tagged = tag(harmless.__contains__)
            marked = self._template.render(tagged, marked=True)

        places: dict[tuple[int, int], list[int]] = {}
        generated, quoted, removed, depth = [], [], 0, 0
        for mark in _MARK.finditer(marked):
            at, removed = mark.start() - removed, removed + len(mark[0])
            if mark[1] is None:
                depth += 1 if mark[0] == OPEN else -1
                generated += [at] if depth == (mark[0] == OPEN) else []
            elif int(mark[2]) == _QUOTE:
                quoted.append(at)
            elif int(mark[1]) < count:
                places.setdefault((int(mark[1]), int(mark[2])), []).append(at)
        # A text may be written again, as a call's name is in the header of its result.
        spans = sorted(_Span(ats[0], ats[:2][-1], *key) for key, ats in places.items())
        ends = {at + 1 for at in quoted}
        controls = [m.span() for m in self._control.finditer(text) if m.end() not in ends]
        pairs = list(zip(generated[::2], generated[1::2], strict=False))
        return Tagged(tagged, text, spans, pairs, controls)

    def _with_quotes_tagged(self, value: Any, at: int, allowed: Callable[[Any], bool]) -> Any:
        """The value with a tag before the last character of each control token that it quotes."""
        if isinstance(value, dict):
            items = (self._with_quotes_tagged(list(item), at, allowed) for item in value.items())
            return dict(items)
        if isinstance(value, list):
            return [self._with_quotes_tagged(item, at, allowed) for item in value]

        def tagged(found: re.Match[str]) -> str:
            token = found[0]
            return token[:-1] + _tag(at, _QUOTE) + token[-1] if allowed((at, token)) else token

        return self._control.sub(tagged, value) if isinstance(value, str) else value

    def wanted(self, tagged: Tagged) -> Array:
        """Return what the mask must be at each character: 0, 1 or either."""
        talk, wanted = tagged.talk, np.zeros(len(tagged.text), np.int8)
        found = {span.message for span in tagged.spans}
        if self._template.has_generation:
            for start, end in tagged.generated:
                within = {s.message for s in tagged.spans if start <= s.start and s.end <= end}
                is_known = within or found.issuperset(talk.muted)
                wanted[start:end] = within.isdisjoint(talk.muted) if is_known else _EITHER
            return wanted
        count, latest = len(talk.messages), 0
        spans = [_Span(0, 0, -1), *tagged.spans, _Span(len(wanted), len(wanted), count)]
        for left, right in pairwise(spans):
            ends, opens = is_learned(talk, left.message), is_learned(talk, right.message)
            wanted[left.start : left.end], latest = ends, max(latest, left.message)
            gap, words = wanted[left.end : right.start], tagged.text[left.end : right.start]
            # An empty message has no tags, so the words around an empty reply are not judged.
            hidden = list(takewhile(lambda at: at not in found, range(latest + 1, count)))
            if left.message == right.message:
                gap[:] = ends
            elif any(is_learned(talk, at) for at in hidden) or (hidden and opens):
                gap[:] = _EITHER
            else:
                gap[:] = _EITHER if opens else 0
                if opens and right.message > latest:
                    self._mark_header(gap, words, tagged.talk, left, right.message)
                if ends:
                    ending = self._ending(tagged.talk, latest, left, prompt=False)
                    self._mark_end(gap, words, ending, tagged, left, right.message)
        return wanted

    def _mark_header(
        self, gap: Array, words: str, talk: Conversation, left: _Span, reply: int
    ) -> None:
        """The generation prompt is not learned, and all that follows it is."""
        prompt, plain = (self._ending(talk, reply - 1, left, prompt=p) for p in (True, False))
        is_inline = THINK_END in str(talk.messages[reply]["content"])
        if prompt and prompt != plain and words.startswith(prompt) and not is_inline:
            gap[: len(prompt)], gap[len(prompt) :] = 0, 1
        elif plain and not is_learned(talk, left.message):
            gap[: len(commonprefix([words, plain]))] = 0  # noqa: RUF071 - these are no paths

    def _mark_end(
        self, gap: Array, words: str, ending: str | None, tagged: Tagged, left: _Span, right: int
    ) -> None:
        """A reply is learned as far as it would go as the last, and through one control token."""
        messages, start = tagged.talk.messages, left.end
        eos = self._template.variables.get("eos_token")
        controls = [(a - start, b - start) for a, b in tagged.controls if 0 <= a - start < len(gap)]
        shared = len(commonprefix([words, ending or ""]))  # noqa: RUF071
        stop = max((b for _, b in controls if b <= shared), default=0)
        stop = next((b for a, b in controls if words[a:b] == eos), stop)
        # Where another reply follows at once, the next control token may be that reply's header.
        goes_on = right < len(messages) and messages[right]["role"] == ASSISTANT
        is_next = controls and not words[shared : controls[0][0]].strip()
        if not stop and is_next and not (goes_on and words[slice(*controls[0])] in self._prompt):
            stop = controls[0][1]
        free = max(shared, len(words) - len(words[stop:].lstrip()))
        # A call may also be stopped by the token that opens its result.
        if left.kind == _CALL or (goes_on and not stop):
            free = max(free, next((b for a, b in controls if a >= stop), 0))
        gap[: len(gap) if ending is None else free] = _EITHER
        gap[:stop] = 1

    @cached_property
    def _prompt(self) -> str:
        """What the generation prompt adds to a question."""
        asking = Conversation([{"role": "user", "content": "?"}])
        try:
            prompted = self._template.render(asking, prompt=True)
            return prompted.removeprefix(self._template.render(asking))
        except BadRow:
            return self._template.source

    def _ending(self, talk: Conversation, last: int, span: _Span, *, prompt: bool) -> str | None:
        """What follows the span's text, if the conversation ends at the message `last`."""
        messages = talk.messages[: last + 1]
        roles = [message["role"] for message in messages]
        if span.kind == _CALL and isinstance(messages[span.message]["content"], str):
            messages[span.message] = messages[span.message] | {"content": ""}
        # The last question and the last round stand for the whole, or this would be quadratic.
        asked = max((at for at, role in enumerate(roles) if role == "user"), default=0)
        replied = max((at for at, role in enumerate(roles) if role == ASSISTANT), default=0)
        kept = [m for at, m in enumerate(messages) if at == asked or at >= max(asked, replied)]
        try:
            text = self._template.render(replace(talk, messages=kept), prompt=prompt)
        except BadRow:
            return None
        pieces = text.split(_tag(span.message, span.kind), 2)
        return _TAG.sub("", pieces[2]) if len(pieces) == 3 else None


def is_learned(talk: Conversation, at: int) -> bool:
    """Return whether the message at this place is a reply that is not muted."""
    is_reply = 0 <= at < len(talk.messages) and talk.messages[at]["role"] == ASSISTANT
    return is_reply and at not in talk.muted


def _tag(at: int, kind: int) -> str:
    return f"4041793{at:07}{kind}3971404"


def _with_tags(message: Message, at: int, allowed: Callable[[tuple[int, int]], bool]) -> Message:
    """The message with a tag on each side of its text, its reasoning and its first call's name."""

    def around(text: str, kind: int) -> str:
        core = text.strip()
        if not core or not allowed((at, kind)):
            return text
        return text.replace(core, _tag(at, kind) + core + _tag(at, kind), 1)

    def content(text: str) -> str:
        if message["role"] != ASSISTANT or THINK_END not in text:
            return around(text, TEXT)
        thought, end, answer = text.rpartition(THINK_END)
        before, start, thought = thought.rpartition("<think>")
        return before + start + around(thought, THOUGHT) + end + around(answer, TEXT)

    tagged, given = dict(message), message["content"]
    if isinstance(given, list):
        tagged["content"] = [part | {"text": content(part["text"])} for part in given]
    elif given:
        tagged["content"] = content(given)
    if thought := message.get(REASONING):
        tagged |= {k: around(thought, THOUGHT) for k in REASONING_KEYS if k in message}
    if made := message.get("tool_calls"):
        function = made[0]["function"] | {"name": around(made[0]["function"]["name"], _CALL)}
        flat = function if "name" in made[0] else {}
        tagged["tool_calls"] = [made[0] | {"function": function} | flat, *made[1:]]
    return tagged

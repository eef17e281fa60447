"""Laying a conversation out, by roles or by a Jinja template: its text, and what is learned."""

import json
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import chain, pairwise, product
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from tokenmill.chat import messages as outlines
from tokenmill.chat.masks import UNCLEAR, Landmarks, Reply, ReplyFinder
from tokenmill.chat.messages import CALL, CONTENT, USER, Extras, MessageAdapter, Turn, Turns
from tokenmill.chat.quoting import BLANK, Quotes, any_of, control_tokens, missing_tokens
from tokenmill.chat.saved import role_opening
from tokenmill.chat.template import CLOSE, OPEN
from tokenmill.corpus import conversations
from tokenmill.corpus.conversations import Conversation, texts_in
from tokenmill.corpus.messages import THINK_END, Message, calls
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.chat import Roles, is_learned
from tokenmill.tokenizer.definition import Definition

DROPS_CALLS = Fault(
    "tool_calls, which the chat template leaves out",
    "Set `chat` to a .jinja file that writes them",
)
DROPS_MESSAGE = Fault(
    "the chat template leaves out a message", "Fix the row, or set `chat` to another template"
)
END_OUTSIDE_TAG = Fault(
    UNCLEAR.reason,
    "In a copy of it, put the token that ends each reply inside `{% generation %}`, and name that "
    "file as `chat`",
)
_MARKS = re.compile(f"[{OPEN}{CLOSE}]")
# How a template says that its model was trained on some tags spelt out, as Zephyr was.
_PLAIN_TEXT = re.compile(r"\{#-?\s*plain text:(.*?)#\}", re.DOTALL)
_ROLE, _CONTENT = itemgetter("role"), itemgetter("content")


class Rendered(NamedTuple):
    """One conversation. Ranges are starts and ends in turn, in bytes."""

    text: bytes
    blanked: bytes  # the same, with `BLANK` over each control token that a message quotes
    learned: list[int]
    content: list[int]  # the messages' own text


class RoleFormatter:
    """Writes each message between its role's `before` and `after`."""

    def __init__(
        self, roles: Roles, definition: Definition, bos: str | None, marker: str | None
    ) -> None:
        self._roles, self._bos, self._marker = roles, bos, marker
        written = "\n".join(wrapper.before + "\n" + wrapper.after for wrapper in roles.values())
        self.controls = control_tokens(definition, written)

    def render(self, talk: Conversation) -> Rendered:
        """Lay one conversation out. The reader has refused any that the roles cannot write."""
        roles = list(map(_ROLE, talk.messages))
        opening = role_opening(self._roles[roles[0]], self._bos, self._marker).encode()
        text, blanked, learned, content = bytearray(opening), bytearray(opening), [], []
        for index, (role, words) in enumerate(zip(roles, talk.texts(), strict=True)):
            wrapper = self._roles[role]
            before, after = wrapper.before.encode(), wrapper.after.encode()
            start = len(text) + len(before)
            text += before + words + after
            blanked += before + BLANK * len(words) + after
            content += [start, start + len(words)]
            if is_learned(role, wrapper) and index not in talk.muted:
                learned += [start, len(text)]
        return Rendered(bytes(text), bytes(blanked), learned, content)


class TemplateFormatter:
    """Renders each conversation once. All else is worked out once for each outline."""

    def __init__(self, adapter: MessageAdapter, definition: Definition) -> None:
        self._adapter, self._template, self._added = adapter, adapter.template, definition.added
        self.controls = control_tokens(definition, adapter.own_words())
        self._pattern = re.compile(any_of(self.controls))
        self._quotes = Quotes(self._template.render, self.controls)
        self._finder = ReplyFinder(adapter, self._pattern)
        self._outline = lru_cache(1024)(self._new_outline)

    def render(self, given: Conversation) -> Rendered:
        """Lay one conversation out. Raises `BadRow` if the template refuses or would spoil it."""
        talk = self._adapter.adapted(given)
        text, generated = self._text(talk)
        plain = given.is_plain
        by_role = plain and THINK_END not in "".join(map(_CONTENT, given.messages))
        key = tuple(map(_ROLE if by_role else outlines.turn_of, given.messages))
        variables = json.dumps(given.variables) if given.variables else "null"
        known = self._outline(key, Extras(bool(given.tools), variables))
        self._refuse_losses(given, known)
        data = text.encode()
        blanked = self._quotes.blanked(talk, text) if self._quotes.are_in(talk) else data
        if generated is None or given.muted:
            replies = known.landmarks.places(blanked) or self._one_by_one(given, known, text)
            generated = _learned(replies, generated, known, given.muted)
        texts = map(_CONTENT, given.messages) if plain else chain(*map(texts_in, given.messages))
        return Rendered(data, blanked, generated, _ranges(data, texts))

    def missing_stops(self) -> tuple[str, str] | None:
        """Return the tokens to add after a last reply and a last call, if the template has none."""
        return None if self._template.has_generation else self._finder.missing_stops()

    def learns_each_end(self, text: bytes, learned: list[int]) -> bool:
        """Return whether each reply of a rendered outline ends with a learned control token."""
        is_open = False
        for number, (start, end) in enumerate(pairwise([0, *learned, len(text)])):
            words = text[start:end].decode()
            slots = outlines.slots_in(words)
            if number % 2 == 0:
                if is_open and slots:
                    return False
            elif slots or is_open:
                is_open = not self._pattern.search(words, slots[-1].end if slots else 0)
        return not is_open

    def require_tokens(self, text: str, given: str = "") -> None:
        """Refuse control tokens in `text` that the tokenizer lacks, unless `given` has them."""
        plain = given + "".join(_PLAIN_TEXT.findall(self._template.source))
        if missing := [token for token in missing_tokens(text, self._added) if token not in plain]:
            raise TokenmillError(
                f"chat: the template writes {listing(missing)}, which the tokenizer lacks. Add "
                "each to `tokenizer.special_tokens`.\nIf the model was trained on them spelt out, "
                f"set `chat` to a copy of it with {{# plain text: {' '.join(missing)} #}}."
            )

    def _text(self, talk: Conversation) -> tuple[str, list[int] | None]:
        """The text, and the ranges in `{% generation %}` if the template has that."""
        template = self._template
        marked = template.render(talk, marked=template.has_generation)
        if not template.has_generation:
            return marked, None
        pieces = _MARKS.split(marked)
        text = "".join(pieces)
        if template.captures_generation and text != template.render(talk):
            raise BadRow(Fault(UNCLEAR.reason, "Move `{% generation %}` out of what is filtered"))
        ranges, at, depth = [], 0, 0
        for piece, mark in zip(pieces, _MARKS.findall(marked), strict=False):
            at += len(piece.encode())
            depth += 1 if mark == OPEN else -1
            if depth == (mark == OPEN):
                ranges.append(at)
        if depth:
            raise BadRow(Fault(UNCLEAR.reason, "Do not leave `{% generation %}` early"))
        return text, ranges

    def _new_outline(self, key: tuple[str | Turn, ...], extras: Extras) -> "_Outline":
        turns = tuple(Turn(turn) if isinstance(turn, str) else turn for turn in key)
        text, generated = self._text(self._adapter.adapted(outlines.outline(turns, extras)))
        self.require_tokens(text, str(json.loads(extras.variables)))
        data = text.encode()
        # A template with no end of turn at all is refused before the run, with other advice.
        has_end = generated and self._pattern.search(data[generated[0] :].decode())
        if generated and has_end and not self.learns_each_end(data, generated):
            raise BadRow(END_OUTSIDE_TAG)
        return _Outline(turns, extras, text, self._finder, self._pattern)

    def _refuse_losses(self, talk: Conversation, known: "_Outline") -> None:
        """Refuse a conversation of which the template drops more than the register allows."""
        for index, kind in known.dropped:
            message = talk.messages[index]
            if message["role"] == "system":
                if "system" not in talk.droppable and message["content"].strip():
                    raise BadRow(conversations.DROPS_SYSTEM)
            elif "reasoning" in talk.droppable:
                continue
            # What a template drops only from earlier turns is not there at inference either.
            elif kind != CONTENT and index == talk.last_reasoning:
                raise BadRow(conversations.DROPS_REASONING)
            elif kind == CONTENT and message["content"].strip() and not self._writes_call_text:
                raise BadRow(conversations.DROPS_CALL_TEXT)

    @cached_property
    def _writes_call_text(self) -> bool:
        text = self._adapter.render_outline((USER, CALL._replace(content=True)))
        return outlines.placeholder(1) in text

    def _one_by_one(self, talk: Conversation, known: "_Outline", text: str) -> list[int]:
        """The replies of a text that misleads the landmarks: swap each for its placeholders."""
        places = []
        for index, parts in known.replies.items():
            messages = list(talk.messages)
            messages[index] = _swapped(messages[index], known.turns[index], index)
            rest = self._adapter.render(replace(talk, messages=messages))
            around = []  # the text before, between and after the reply's parts
            for place, lead, closing in parts:
                start, end = rest.find(lead + place.first), rest.find(place.last + closing)
                if min(start, end) < 0:
                    raise BadRow(UNCLEAR)
                around.append(rest[:start])
                rest = rest[end + len(place.last + closing) :]
            before, *between = around
            end = len(text) - len(rest)
            if not (text.startswith(before) and text.endswith(rest, len(before))):
                raise BadRow(UNCLEAR)
            edges = [len(before)]
            for words in between:
                if text.count(words, edges[-1], end) != 1:
                    raise BadRow(UNCLEAR)
                start = text.index(words, edges[-1])
                edges += [start, start + len(words)]
            places += [len(text[:edge].encode()) for edge in (*edges, end)]
        return places


class _Outline:
    """What holds for all conversations with these turns."""

    def __init__(
        self,
        turns: Turns,
        extras: Extras,
        text: str,
        finder: ReplyFinder,
        controls: re.Pattern[str],
    ) -> None:
        self.turns, self.text = turns, text
        self._extras, self._finder, self._controls = extras, finder, controls
        self.dropped = _dropped(turns, extras.tools, text)

    @cached_property
    def replies(self) -> dict[int, list[Reply]]:
        """The parts of each reply, by the index of its message."""
        return self._finder.find(self.turns, self._extras, self.text)

    @cached_property
    def landmarks(self) -> Landmarks:
        """The marks by which those replies are found in a real conversation."""
        return Landmarks(self.text, list(chain(*self.replies.values())), self._controls)


def _swapped(message: Message, turn: Turn, index: int) -> Message:
    """The message with placeholders for its texts. Its calls keep their ids, which results cite."""
    swapped = outlines.message_of(turn, index)
    for own, call in zip(calls(message), calls(swapped), strict=True):
        call["id"] = own.get("id", call["id"])
    return message | swapped


def _dropped(turns: Turns, tools: bool, text: str) -> list[tuple[int, int]]:
    """The message and kind of each system text, reasoning or text beside calls that is not written.

    Raises `BadRow` if anything else is missing.
    """
    shown = {slot[2:] for slot in outlines.slots_in(text)}
    if tools and (outlines.TOOLS, CONTENT, 0) not in shown:
        raise BadRow(conversations.DROPS_TOOLS)
    dropped = []
    for index, turn in enumerate(turns):
        parts = product([index], (outlines.NAME, outlines.ARGUMENT), range(len(turn.calls)))
        if not shown.issuperset(parts):
            raise BadRow(DROPS_CALLS)
        if (turn.reasoning or turn.thinks) and (index, outlines.THOUGHT, 0) not in shown:
            dropped.append((index, outlines.THOUGHT))
        if turn.content and (index, CONTENT, 0) not in shown:
            if turn.role != "system" and not turn.calls:
                raise BadRow(DROPS_MESSAGE, f"of the role {turn.role[:60]!a}")
            dropped.append((index, CONTENT))
    return dropped


def _learned(
    replies: list[int], generated: list[int] | None, known: _Outline, muted: tuple[int, ...]
) -> list[int]:
    """The replies that are not muted, or the `generated` ranges that lie in them."""
    if not muted:
        return replies
    owners = (index for index, parts in known.replies.items() for _ in parts)
    by_message = list(zip(owners, _pairs(replies), strict=True))
    kept = [span for index, span in by_message if index not in muted]
    if generated is None:
        return list(chain(*kept))
    dropped = [span for index, span in by_message if index in muted]
    chosen = [span for span in _pairs(generated) if _overlaps(span, kept)]
    if any(_overlaps(span, dropped) for span in chosen):
        raise BadRow(Fault(UNCLEAR.reason, "Give each reply a `{% generation %}` of its own"))
    return list(chain(*chosen))


def _ranges(text: bytes, parts: Iterable[str]) -> list[int]:
    """Where the messages' own words are, if unchanged. Only the count of tokens rests on this."""
    ranges: list[int] = []
    at = 0
    for words in map(str.encode, map(str.strip, parts)):
        if (start := text.find(words, at)) >= 0 or (start := text.find(words)) >= 0:
            at = start + len(words)
            ranges += (start, at)
    return ranges


def _pairs(ranges: list[int]) -> list[tuple[int, int]]:
    return list(zip(ranges[::2], ranges[1::2], strict=True))


def _overlaps(span: tuple[int, int], others: list[tuple[int, int]]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)

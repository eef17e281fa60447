"""Where a template puts the assistant's replies, when it does not say so with `{% generation %}`.

A reply starts where the generation prompt ends, and ends where the text would if it were the last
message. Comparing whole texts fails once a template rewrites earlier turns, so `ReplyFinder` only
compares the template's own words around each reply, in an outline. `Landmarks` then carries the
places over to the real text.
"""

import re
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from tokenmill.chat.messages import (
    CALL,
    NAME,
    PLAIN,
    REPLY,
    RESULT,
    USER,
    Extras,
    MessageAdapter,
    Slot,
    Turns,
    slots_in,
)
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.settings.chat import ASSISTANT

UNCLEAR = Fault(
    "the chat template does not show where the assistant's reply starts and ends",
    "Put the reply between `{% generation %}` and `{% endgeneration %}` in a copy of the "
    "template, and name that file as `chat`",
)
# A tag, a word or a character: two texts are never said to agree on half of one.
_ATOM = re.compile(r"<[^<>\s]+>|\[[^\[\]\s\"]+\]|\w+|.", re.DOTALL)


class Place(NamedTuple):
    """A run of one message's placeholders, with the template's own words on either side."""

    start: int
    end: int
    before: str
    after: str
    previous: str  # the placeholder that `before` follows, if any
    first: str  # its own first and last placeholders
    last: str


class Reply(NamedTuple):
    """What is learned: the place, the end of the words before it, the start of those after it."""

    place: Place
    lead: str
    closing: str


class ReplyFinder:
    """Finds the replies in outlines rendered with one template."""

    def __init__(self, adapter: MessageAdapter, controls: re.Pattern[str]) -> None:
        self._render, self._controls = adapter.render_outline, controls
        self._next_control = re.compile(rf"\s*?(?:{controls.pattern})")
        self._eos = adapter.template.variables.get("eos_token")
        self._in_window = lru_cache(4096)(self._window_reply)

    def find(self, turns: Turns, extras: Extras, text: str) -> dict[int, list[Reply]]:
        """Return the replies in `text`, the rendered outline of these turns, by their message.

        A reply has several parts where the template writes the tools' results in the middle of it.
        """
        places = _places(text, turns)
        last_user = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0)
        found = {}
        for index in (at for at, turn in enumerate(turns) if turn.role == ASSISTANT):
            if not (parts := places.get(index)):
                raise BadRow(UNCLEAR)
            # Working out each reply in full would take time quadratic in a conversation's length.
            alike = self._in_window(*_window(turns, index, last_user), extras)
            if [reply.place[2:4] for reply in alike] == [place[2:4] for place in parts]:
                found[index] = [r._replace(place=p) for r, p in zip(alike, parts, strict=True)]
            else:
                found[index] = self._reply(turns, index, extras, parts)
        return found

    def missing_stops(self) -> tuple[str, str] | None:
        """Return the stop tokens of a reply and of a call, if a last one is written without them.

        GLM's templates have no end of turn: the model stops by writing the next role's token.
        """
        stops: list[str] = []
        for turns in ((USER, REPLY, USER), (USER, CALL, RESULT)):
            last, followed = (self._place(some, 1, PLAIN) for some in (turns[:2], turns))
            if not last or not followed or (not stops and self._controls.search(last.after)):
                break
            if not (stop := self._next_control.match(followed.after, len(last.after))):
                break
            stops.append(stop[0])
        return (stops[0], stops[-1]) if stops else None

    def _window_reply(self, turns: Turns, index: int, extras: Extras) -> list[Reply]:
        parts = _places(self._render(turns, extras), turns).get(index)
        try:
            return self._reply(turns, index, extras, parts) if parts else []
        except BadRow:
            return []

    def _reply(self, turns: Turns, index: int, extras: Extras, parts: list[Place]) -> list[Reply]:
        headers = [self._header(turns, index, extras, parts[0])]
        closings, end = [], index + 1
        if len(parts) > 1:
            # Each part but the last ends as calls do, and each but the first follows a result.
            calling = (*turns[:index], CALL)
            call = self._place(calling, index, extras)
            result = self._place((*calling, RESULT), index + 1, extras)
            if not call or not result:
                raise BadRow(UNCLEAR)
            headers += [_shared(part.before, result.after) for part in parts[1:]]
            closings += [self._stopped(part.after, call.after) for part in parts[:-1]]
            end += len(list(takewhile(lambda turn: turn.role == "tool", turns[end:])))
        closings.append(self._closing(turns[:end], turns[end:], extras, parts[-1]))
        return [
            Reply(part, part.before[len(header) :], closing)
            for part, header, closing in zip(parts, headers, closings, strict=True)
        ]

    def _header(self, turns: Turns, index: int, extras: Extras, place: Place) -> str:
        prompted = self._render(turns[:index], extras, prompt=True)
        prompt = _after(place.previous, prompted)
        if prompt is not None and not place.before.startswith(prompt):
            prompt = None
        is_prompted = prompt is not None and prompted != self._render(turns[:index], extras)
        if is_prompted and not turns[index].thinks:
            return prompt or ""
        # With no generation prompt to go by, the header is what stands before a plain reply too.
        plain: Place | None = place
        if turns[index] != REPLY:
            later = (USER,) if USER in turns[index:] else ()
            plain = self._place((*turns[:index], REPLY, *later), index, extras)
        if plain is None:
            raise BadRow(UNCLEAR)
        header = _shared(place.before, plain.before)
        if prompt is not None and (is_prompted or not header[len(prompt) :].strip()):
            return min(prompt, header, key=len)
        return header

    def _closing(self, turns: Turns, later: Turns, extras: Extras, place: Place) -> str:
        """The words that end the reply with which `turns` end, where `later` ones follow it."""
        after = place.after
        ending = _after(place.last, self._render(turns, extras))
        if ending is None:
            raise BadRow(UNCLEAR)
        closing = _shared(after, ending)
        if self._eos and self._eos in after:
            end = after.index(self._eos) + len(self._eos)
            return after[:end] + "".join(takewhile(str.isspace, closing[end:]))
        if self._always_prompts(extras):
            raise BadRow(UNCLEAR)
        if later and later[0].role == ASSISTANT and not self._header_stops:
            # The next reply's header is no end. Only what would also precede a user's turn is.
            asked = self._render((*turns, USER), extras).partition(place.last)[2]
            after = max(closing, _shared(after, asked), key=len)
        return self._stopped(after, ending)

    def _stopped(self, after: str, ending: str) -> str:
        """What `after` shares with a last reply's `ending`, and the stop token if that lacks it."""
        closing = _shared(after, ending)
        # The token that stops the model may come only once a turn follows, and depend on its role.
        stop = self._next_control.match(after, len(closing))
        is_open = not self._controls.search(closing) or (closing != ending and self._header_stops)
        return after[: stop.end()] if stop and is_open else closing

    @cached_property
    def _header_stops(self) -> bool:
        """Whether a single control token both ends a reply and opens the user's turn."""
        place = self._place((USER, REPLY, USER), 1, PLAIN)
        asking = self._place((USER,), 0, PLAIN)
        found = self._controls.findall(place.after) if place else []
        return bool(asking and len(found) == 1 and asking.before.rstrip().endswith(found[0]))

    def _always_prompts(self, extras: Extras) -> bool:
        """Whether the template opens another reply after the last, even when not asked to."""
        if self._render((USER,), extras) != self._render((USER,), extras, prompt=True):
            return False
        place = self._place((USER, REPLY), 1, extras)
        words = _ATOM.findall(place.after.strip()) if place else []
        return bool(place and len(words) > 1 and place.before.rstrip().endswith(words[-1]))

    def _place(self, turns: Turns, index: int, extras: Extras) -> Place | None:
        return next(iter(_places(self._render(turns, extras), turns).get(index, [])), None)


def _window(turns: Turns, index: int, last_user: int) -> tuple[Turns, int]:
    """A short conversation in which this reply has the same neighbours, and its index there."""
    before = turns[max(index - 1, 0) : index]
    if before and before[0].role not in ("user", "system"):
        before = (USER, CALL, *before) if before[0].role == "tool" else (USER, *before)
    if index > 1 and turns[0].role == "system":
        before = (turns[0], *before)
    after = turns[index + 1 : index + 2]
    if last_user > index + 1 and after[0].role != "user":
        after += (USER,) if after[0].role == ASSISTANT else (REPLY, USER)
    return (*before, turns[index], *after), len(before)


def _places(text: str, turns: Turns) -> dict[int, list[Place]]:
    """The places of each message that is written once, and that only tools' results interrupt."""
    slots = [Slot(0, 0, -1, 0, 0), *slots_in(text), Slot(len(text), len(text), -2, 0, 0)]
    owners: list[int | None] = []
    names = set()
    for slot in slots:
        # A call's name may come again in the header of its result.
        owners.append(None if slot[2:] in names else slot.message)
        names |= {slot[2:]} if slot.kind == NAME else set()
    runs: dict[int, list[tuple[int, int]]] = {}
    owned = (at for at, owner in enumerate(owners) if owner is not None and owner >= 0)
    for message, group in groupby(owned, lambda at: slots[at].message):
        run = list(group)
        runs.setdefault(message, []).append((run[0], run[-1]))
    results = {index for index, turn in enumerate(turns) if turn.role == "tool"}
    places = {}
    for message, some in runs.items():
        between = set(owners[some[0][0] : some[-1][1]]) - {message, None}
        parts = [{slot[2:] for slot in slots[first : last + 1]} for first, last in some]
        if between <= results and sum(map(len, parts)) == len(set().union(*parts)):
            places[message] = [_place_of(text, slots, *run) for run in some]
    return places


def _place_of(text: str, slots: list[Slot], first: int, last: int) -> Place:
    previous, start, end, following = (slots[at] for at in (first - 1, first, last, last + 1))
    before, after = text[previous.end : start.start], text[end.end : following.start]
    placeholders = (text[slot.start : slot.end] for slot in (previous, start, end))
    return Place(start.start, end.end, before, after, *placeholders)


def _after(placeholder: str, text: str) -> str | None:
    """The words after a placeholder, if it is the text's last."""
    at = text.rfind(placeholder) if placeholder else 0
    rest = text[at + len(placeholder) :]
    return None if at < 0 or not text or slots_in(rest) else rest


def _shared(left: str, right: str) -> str:
    pairs = zip(_ATOM.findall(left), _ATOM.findall(right), strict=False)
    return "".join(atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


class _Landmark(NamedTuple):
    words: bytes  # empty for the end of the text
    number: int  # which of their occurrences, from 0
    shift: int  # from the bytes of other text before that occurrence, to the place


class Landmarks:
    """The start and end of each reply, for all conversations of one outline.

    A place is "after the third `<|im_end|>` of eight". That holds in every text of the same outline
    that has eight of them too, whatever else the template does to the messages.
    """

    def __init__(self, text: str, replies: list[Reply], controls: re.Pattern[str]) -> None:
        self._text, self._controls = text, controls
        self._occurrences: dict[str, dict[int, int]] = {}
        marks = []
        for (start, end, before, after, *_), lead, closing in replies:
            marks.append(self._landmark(start - len(lead), start - len(before), start))
            marks.append(self._landmark(end + len(closing), end, end + len(after)))
        self._marks = None if None in marks else [mark for mark in marks if mark]
        self._counts = {words.encode(): len(found) for words, found in self._occurrences.items()}
        del self._text, self._occurrences

    def places(self, text: bytes) -> list[int] | None:
        """Return the replies' starts and ends in turn, or None if the landmarks do not fit."""
        if self._marks is None:
            return None
        passed = {b"": [len(text)]}
        for words, count in self._counts.items():
            pieces = text.split(words)
            if len(pieces) != count + 1:
                return None
            passed[words] = list(accumulate(map(len, pieces)))
        return [passed[words][number] + shift for words, number, shift in self._marks]

    def _landmark(self, place: int, start: int, end: int) -> _Landmark | None:
        """For a place within `start:end`, where only the template's own words stand."""
        text = self._text
        if place == len(text):
            return _Landmark(b"", 0, 0)
        # No message can add to the count of words that hold a control token.
        if earlier := list(self._controls.finditer(text, start, place)):
            start, end = earlier[-1].start(), place
        elif later := self._controls.search(text, place, end):
            start, end = place, later.end()
        words = text[start:end]
        if words and words not in self._occurrences:
            matches = re.finditer(re.escape(words), text)
            self._occurrences[words] = {match.start(): at for at, match in enumerate(matches)}
        if (number := self._occurrences.get(words, {}).get(start)) is None:
            return None
        shift = number * len(words.encode()) + len(text[start:place].encode())
        return _Landmark(words.encode(), number, shift)

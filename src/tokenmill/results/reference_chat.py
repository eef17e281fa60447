"""Whether chat rows are what the saved template and `tokenizers` give for their conversations.

Only the running of the template is shared with the bins. They find masks and quoted tokens in
outlines; here the real conversation is rendered with tags around its texts.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from msgspec.structs import replace

from tokenmill.chat.masks import UNCLEAR
from tokenmill.chat.messages import MessageAdapter
from tokenmill.chat.quoting import ENTANGLED, any_of, control_tokens
from tokenmill.chat.rendering import TemplateFormatter
from tokenmill.chat.template import CLOSE, OPEN, Template
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.documents import Documents
from tokenmill.corpus.messages import REASONING, REASONING_KEYS, THINK_END, Message
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.results.manifest import Manifest
from tokenmill.settings import Settings
from tokenmill.settings.chat import ASSISTANT
from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.definition import Definition

# A tag is digits, which no filter changes. It holds a message's index and one of these kinds.
_TEXT, _THOUGHT, _CALL, _QUOTE = range(4)
_TAG = re.compile(r"4041793(\d{7})(\d)3971404")
_MARK = re.compile(f"{_TAG.pattern}|[{OPEN}{CLOSE}]")
# What the mask must be at a character: 0, 1, or either.
_EITHER = -1


class _Tagged(NamedTuple):
    """A conversation's text, and where its tags stood."""

    talk: Conversation  # with the tags that do not change what the template writes
    text: str
    spans: list[tuple[int, int, int]]  # the start, end and message of each text, in order
    generated: list[tuple[int, int]]
    controls: list[tuple[int, int]]  # those that the template wrote


class ChatCheck:
    """Checks the rows of one register of conversations, and the fates of those that have none."""

    def __init__(self, root: Path, settings: Settings, register: str) -> None:
        folder = root / "tokenizer"
        self._definition = definition = Definition.load(folder)
        source = (folder / "chat_template.jinja").read_bytes().decode()
        # A template that release 2 saved for several markers is told which one to write.
        marker = {"marker": settings.registers[register].marker or ""}
        variables = definition.named | (marker if len(set(settings.chat_markers)) > 1 else {})
        self._template = Template(source, variables)
        self._adapter = MessageAdapter(self._template)
        self._has_roles = isinstance(settings.chat, dict)
        written = str(settings.chat) if self._has_roles else self._adapter.own_words()
        self._controls = control_tokens(definition, written)
        self._control = re.compile(any_of(self._controls))
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.post_processor = tokenizers.processors.Sequence([])
        added = definition.json["added_tokens"]
        self._swallowing = [token["id"] for token in added if token["lstrip"] or token["rstrip"]]
        self._kept = "evaluation" if settings.registers[register].use == "evaluation" else "written"
        self._listed = rejected_rows(root, register)
        self._inputs = Manifest.load(root).inputs[register]
        self._endings: dict[object, str | None] = {}

    def matches(self, given: Conversation, ids: list[int], mask: list[int]) -> bool:
        """Whether this row is that conversation."""
        try:
            tagged = self._tagged(given)
        except BadRow:
            return False
        expected, spans = self._encode(tagged)
        if len(mask) != len(ids) or not set(mask) <= {0, 1}:
            return False
        learned, wanted = np.array(mask, bool), self._wanted(given, tagged)
        ones, zeros = (np.append(0, np.cumsum(wanted == bit))[spans] for bit in (1, 0))
        must = ones[:, 1] > ones[:, 0]
        must_not = zeros[:, 1] - zeros[:, 0] == np.maximum(spans[:, 1] - spans[:, 0], 1)
        # The offsets of such a token include the whitespace that it swallowed.
        must &= ~np.isin(expected, self._swallowing) | (ones[:, 1] - ones[:, 0] > 2)
        controls = np.isin(expected, list(self._controls.values()))
        if np.count_nonzero(controls) > len(tagged.controls):
            # Unigram can make a control id out of text. The bins must spell that text otherwise.
            own = controls & np.isin(spans[:, 0], [start for start, _ in tagged.controls])
            found = np.isin(ids, list(self._controls.values()))
            if ids != expected:
                texts = self._tokenizer.decode_batch([ids, expected], False)
                if len({"".join(text.split()) for text in texts}) > 1 or found.sum() != own.sum():
                    return False
                ids, learned, must, must_not = expected, learned[found], must[own], must_not[own]
        return ids == expected and bool(learned[must].all() and not learned[must_not].any())

    def without_left_out(self, documents: Documents, fates: Counter[str]) -> Documents:
        """The documents less those that rightly have no row, which `fates` then counts."""
        source, batch, held_out = documents
        listed = self._listed.get(source, ()) if not self._has_roles else ()
        # Releases 1 and 2 kept conversations with nothing to learn, and counted none.
        has_unlearned = self._inputs[source].rows.unlearned > 0
        taken = np.ones(len(held_out), bool)
        for at, (row, talk) in enumerate(
            zip(batch.rows.tolist(), batch.conversations, strict=True)
        ):
            if row in listed and self._is_bad(talk):
                fates.update({self._kept: -1, "rejected": 1})
            elif has_unlearned and self._is_unlearned(talk):
                fates.update({self._kept: -1, "unlearned": 1})
            else:
                continue
            taken[at] = False
        return Documents(source, batch.select(taken), held_out[taken])

    def _is_unlearned(self, talk: Conversation) -> bool:
        try:
            wanted = self._wanted(talk, self._tagged(talk))
        except BadRow:
            return False
        has_reply = any(_is_learned(talk, at) for at in range(len(talk.messages)))
        return not (wanted == 1).any() and (self._template.has_generation or not has_reply)

    def _is_bad(self, given: Conversation) -> bool:
        """Whether the template raises, or drops something that the register does not let it."""
        talk = self._adapter.adapted(given)
        try:
            text = self._template.render(talk)
            if talk.tools and text == self._template.render(replace(talk, tools=None)):
                return True
            tagged = [_with_tags(m, at, lambda _: True) for at, m in enumerate(talk.messages)]
            text = self._template.render(replace(talk, messages=tagged))
        except BadRow:
            return True
        shown = {(int(index), int(kind)) for index, kind in _TAG.findall(text)}
        needed = {(int(at), int(kind)) for at, kind in _TAG.findall(json.dumps(tagged))}
        for at, kind in needed - shown:
            message = given.messages[at]
            is_aside = kind == _THOUGHT or (kind == _TEXT and "tool_calls" in message)
            part = "system" if message["role"] == "system" else "reasoning" if is_aside else None
            if part not in given.droppable and (kind != _THOUGHT or at == given.last_reasoning):
                return True
        try:
            self._formatter.render(given)
        except BadRow as bad:
            # That the bins' own code cannot tell a mask is something only that code can say.
            is_empty = not all(m["content"] or "tool_calls" in m for m in given.messages)
            return bad.fault.reason in (UNCLEAR.reason, ENTANGLED.reason) or is_empty
        return False

    @cached_property
    def _formatter(self) -> TemplateFormatter:
        return TemplateFormatter(self._adapter, self._definition)

    def _tagged(self, given: Conversation) -> _Tagged:
        """Render with as many tags as leave the rest of the text unchanged."""
        talk = self._adapter.adapted(given)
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
        spans = sorted((ats[0], ats[:2][-1], index) for (index, _), ats in places.items())
        ends = {at + 1 for at in quoted}
        controls = [m.span() for m in self._control.finditer(text) if m.end() not in ends]
        pairs = list(zip(generated[::2], generated[1::2], strict=False))
        return _Tagged(tagged, text, spans, pairs, controls)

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

    def _encode(self, tagged: _Tagged) -> tuple[list[int], Array]:
        """The library's ids and offsets, where only the template's control tokens are matched."""
        text, tokenizer, ids = tagged.text, self._tokenizer, dict[int, int]()
        if len(self._control.findall(text)) > len(tagged.controls):
            tokenizer, stand_ins, ids = self._with_stand_ins
            characters = list(text)
            for start, end in tagged.controls:
                characters[start:end] = stand_ins[text[start:end]]
            text = "".join(characters)
        encoding = tokenizer.encode(text, add_special_tokens=False)
        offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2)
        return [ids.get(index, index) for index in encoding.ids], offsets

    @cached_property
    def _with_stand_ins(self) -> tuple[Any, dict[str, str], dict[int, int]]:
        """A tokenizer that matches no control token, but private characters in its place."""
        tokenizer = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        stand_ins = {t: chr(0x101234 + at) * len(t) for at, t in enumerate(self._controls)}
        flags = {
            token["content"]: {key: token[key] for key in ("lstrip", "rstrip", "normalized")}
            for token in self._definition.json["added_tokens"]
        }
        tokenizer.add_special_tokens([t for t in stand_ins if t not in self._definition.specials])
        tokenizer.add_tokens([tokenizers.AddedToken(s, **flags[t]) for t, s in stand_ins.items()])
        tokenizer.encode_special_tokens = True
        ids = {tokenizer.token_to_id(s): self._controls[t] for t, s in stand_ins.items()}
        return tokenizer, stand_ins, ids

    def _wanted(self, talk: Conversation, tagged: _Tagged) -> Array:
        """What the mask must be at each character."""
        wanted = np.zeros(len(tagged.text), np.int8)
        if self._template.has_generation:
            found = {index for _, _, index in tagged.spans}
            for start, end in tagged.generated:
                within = {index for a, b, index in tagged.spans if start <= a and b <= end}
                is_known = within or found.issuperset(talk.muted)
                wanted[start:end] = within.isdisjoint(talk.muted) if is_known else _EITHER
            return wanted
        # An empty reply has no tags, so the template's words around it are not judged.
        found = {index for _, _, index in tagged.spans}
        hidden = [at for at in range(len(talk.messages)) if at not in found]
        edges = [(0, 0, -1), *tagged.spans, (len(wanted), len(wanted), len(talk.messages))]
        for (first, start, left), (end, _, right) in pairwise(edges):
            ends_reply, opens_reply = _is_learned(talk, left), _is_learned(talk, right)
            wanted[first:start] = ends_reply
            gap, words = wanted[start:end], tagged.text[start:end]
            between = [at for at in hidden if min(left, right) < at < max(left, right)]
            if left == right:
                gap[:] = ends_reply
            elif any(_is_learned(talk, at) for at in between) or (between and opens_reply):
                gap[:] = _EITHER
            else:
                if opens_reply:
                    gap[:] = _EITHER
                    self._mark_header(gap, words, tagged.talk, left, right)
                if ends_reply:
                    self._mark_end(gap, words, tagged, start, left, right)
        return wanted

    def _mark_header(
        self, gap: Array, words: str, talk: Conversation, left: int, right: int
    ) -> None:
        """The generation prompt is not learned, and all that follows it is."""
        if left > right:
            return
        prompt, plain = (self._ending(talk, right - 1, words, prompt=ask) for ask in (True, False))
        is_inline = THINK_END in str(talk.messages[right]["content"])
        if prompt and prompt != plain and words.startswith(prompt) and not is_inline:
            gap[: len(prompt)], gap[len(prompt) :] = 0, 1
        elif plain and not _is_learned(talk, left):
            gap[: len(commonprefix([words, plain]))] = 0  # noqa: RUF071 - these are no paths

    def _mark_end(
        self, gap: Array, words: str, tagged: _Tagged, start: int, left: int, right: int
    ) -> None:
        """A reply is learned as far as it would go as the last, and through one control token."""
        talk, eos = tagged.talk, self._definition.eos
        controls = [(a - start, b - start) for a, b in tagged.controls if 0 <= a - start < len(gap)]
        ending = self._ending(talk, left, words, prompt=False)
        shared = len(commonprefix([words, ending or ""]))  # noqa: RUF071
        whole = [b for _, b in controls if b <= shared]
        goes_on = right < len(talk.messages) and talk.messages[right]["role"] == ASSISTANT
        stop = next((b for a, b in controls if words[a:b] == eos), max(whole, default=0))
        if not stop and controls and not goes_on and not words[shared : controls[0][0]].strip():
            stop = controls[0][1]
        # Some templates stop a call with the token that opens its result.
        after = next((b for a, b in controls if a >= stop), len(words))
        is_call = "tool_calls" in talk.messages[left]
        free = after if is_call or ending is None or (goes_on and not stop) else 0
        gap[: max(free, shared, len(words) - len(words[stop:].lstrip()))] = _EITHER
        gap[:stop] = 1

    def _ending(self, talk: Conversation, last: int, words: str, *, prompt: bool) -> str | None:
        """What follows the last text, if the conversation ends at this message."""
        messages = talk.messages[: last + 1]
        roles = [message["role"] for message in messages]
        key = words, tuple(roles[-2:]), prompt, bool(talk.tools), str(talk.variables)
        is_plain = bool(messages) and len(messages[-1]) == 2
        if is_plain and key in self._endings:
            return self._endings[key]
        # The system message, the last question and the last round stand for the whole.
        asked = max((at for at, role in enumerate(roles) if role == "user"), default=0)
        replied = max((at for at, role in enumerate(roles) if role == ASSISTANT), default=0)
        kept = [m for at, m in enumerate(messages) if at == asked or at >= max(asked, replied)]
        try:
            text = self._template.render(replace(talk, messages=kept), prompt=prompt)
            tags = [tag for tag in _TAG.finditer(text) if int(tag[2]) != _QUOTE]
            is_last = tags and int(tags[-1][1]) == last
            ending = _TAG.sub("", text[tags[-1].end() :]) if is_last else None
        except BadRow:
            ending = None
        if is_plain and ending is not None and len(self._endings) < 10_000:
            self._endings[key] = ending
        return ending


def _is_learned(talk: Conversation, at: int) -> bool:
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
            return around(text, _TEXT)
        thought, end, answer = text.rpartition(THINK_END)
        before, start, thought = thought.rpartition("<think>")
        return before + start + around(thought, _THOUGHT) + end + around(answer, _TEXT)

    tagged, given = dict(message), message["content"]
    if isinstance(given, list):
        tagged["content"] = [part | {"text": content(part["text"])} for part in given]
    elif given:
        tagged["content"] = content(given)
    if thought := message.get(REASONING):
        tagged |= {k: around(thought, _THOUGHT) for k in REASONING_KEYS if k in message}
    if made := message.get("tool_calls"):
        function = made[0]["function"] | {"name": around(made[0]["function"]["name"], _CALL)}
        flat = function if "name" in made[0] else {}
        tagged["tool_calls"] = [made[0] | {"function": function} | flat, *made[1:]]
    return tagged


def rejected_rows(root: Path, register: str) -> dict[str, set[int]]:
    """By source, the rows that `rejected.jsonl` lists."""
    found: dict[str, set[int]] = {}
    if (path := root / "rejected.jsonl").exists():
        with path.open("rb") as file:
            for entry in map(json.loads, file):
                if entry["register"] == register:
                    found.setdefault(entry["source"], set()).add(entry["row"])
    return found

"""Whether chat rows are what the saved template and `tokenizers` give for their conversations.

Only the running of the template is shared with the bins. Their layout, masks and ids are not.
"""

import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from msgspec.structs import replace

from tokenmill.chat.masks import UNCLEAR
from tokenmill.chat.messages import MessageAdapter
from tokenmill.chat.quoting import ENTANGLED, any_of, control_tokens
from tokenmill.chat.rendering import TemplateFormatter
from tokenmill.chat.template import Template
from tokenmill.corpus.batch import rejected_rows
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.documents import Documents
from tokenmill.corpus.messages import Message, calls
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.results.manifest import Manifest
from tokenmill.results.reference_masks import TEXT, THOUGHT, MaskCheck, Tagged, is_learned
from tokenmill.settings import Settings
from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.definition import Definition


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
        self._masks = MaskCheck(self._template, self._control)

    def matches(self, given: Conversation, ids: list[int], mask: list[int]) -> bool:
        """Return whether this row is that conversation."""
        try:
            tagged = self._masks.tagged(self._adapter.adapted(given))
        except BadRow:
            return False
        expected, spans = self._encode(tagged)
        if len(mask) != len(ids) or not set(mask) <= {0, 1}:
            return False
        learned, wanted = np.array(mask, bool), self._masks.wanted(tagged)
        ones, zeros = (np.append(0, np.cumsum(wanted == bit))[spans] for bit in (1, 0))
        must = ones[:, 1] > ones[:, 0]
        must_not = zeros[:, 1] - zeros[:, 0] == np.maximum(spans[:, 1] - spans[:, 0], 1)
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
        """Return the documents less those that rightly have no row, which `fates` then counts."""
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
            wanted = self._masks.wanted(self._masks.tagged(self._adapter.adapted(talk)))
        except BadRow:
            return False
        has_reply = any(is_learned(talk, at) for at in range(len(talk.messages)))
        if has_reply:
            return self._template.has_generation and not wanted.any()
        return not (wanted == 1).any()

    def _is_bad(self, given: Conversation) -> bool:
        """Whether the template raises, or drops something that the register does not let it."""
        talk = self._adapter.adapted(given)
        try:
            text = self._template.render(talk)
            fewer = [_without_last_call(message) for message in talk.messages]
            for less in (replace(talk, tools=None), replace(talk, messages=fewer)):
                with suppress(BadRow):
                    if less != talk and self._template.render(less) == text:
                        return True
            missing = self._masks.missing(talk)
        except BadRow:
            return True
        for at, kind in missing:
            message = given.messages[at]
            is_aside = kind == THOUGHT or (kind == TEXT and "tool_calls" in message)
            part = "system" if message["role"] == "system" else "reasoning" if is_aside else None
            if part not in given.droppable and (kind != THOUGHT or at == given.last_reasoning):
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

    def _encode(self, tagged: Tagged) -> tuple[list[int], Array]:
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
        found = [ids.get(index, index) for index in encoding.ids]
        # The offsets of such a token include the whitespace that it swallowed.
        for at in np.flatnonzero(np.isin(found, self._swallowing)).tolist():
            token = text[slice(*offsets[at])]
            offsets[at] = offsets[at, ::-1] + [-len(token.lstrip()), len(token.rstrip())]
        return found, offsets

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


def _without_last_call(message: Message) -> Message:
    """The message less the last of several calls, of which some templates write only the first."""
    return message | {"tool_calls": calls(message)[:-1]} if len(calls(message)) > 1 else message

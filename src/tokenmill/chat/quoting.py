"""Control tokens, which only a template or a role may write, and those that a message quotes."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import count, groupby
from os.path import commonprefix
from typing import Any

import msgspec

from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.tokenizer.definition import Definition

ENTANGLED = Fault(
    "a message holds a control token that the chat template both reacts to and writes out",
    "Remove the token from the message",
)
# No UTF-8 holds this byte.
BLANK = b"\xff"
_BRACKETED = re.compile(r"\s*[<\[].*[>\]]\s*", re.DOTALL)
# Tags that data sets write inside messages, for the template and the model to read.
_INLINE_TAG = re.compile(r"</?[\w:]*(think|thought|reason|answer|tool|function)\w*>")
# What can only be meant as a control token. Llama 2 was trained on an `[INST]` that is spelt out.
_CONTROL_SHAPE = re.compile(
    r"<[|｜][^\s<>|｜]+[|｜]?>|<[^\s<>|｜]+[|｜]>|</?(?:s|bos|eos)>|<(?:start|end)_of_\w+>"
)


def control_tokens(definition: Definition, written: str) -> dict[str, int]:
    """Return the special tokens, and the other added ones with which `written` marks turns."""
    return definition.specials | {
        token: index
        for token, index in definition.added.items()
        if token not in definition.specials
        and token in written
        and _BRACKETED.fullmatch(token)
        and not _INLINE_TAG.fullmatch(token)
    }


def with_specials(definition: Definition, tokens: Collection[str]) -> Definition:
    """Return the tokenizer with these added tokens made special, so no text gives their ids."""
    if all(token in definition.specials for token in tokens):
        return definition
    added = definition.json["added_tokens"]
    marked = [token | {"special": True} if token["content"] in tokens else token for token in added]
    return replace(definition, json=definition.json | {"added_tokens": marked})


def any_of(tokens: Iterable[str]) -> str:
    """Return a regex for the longest of these tokens. As a trie, it is quick with thousands."""
    ordered = sorted(set(tokens))
    if not ordered:
        return "(?!)"
    shared = commonprefix(ordered)  # noqa: RUF071 - these are no paths
    rests = [token[len(shared) :] for token in ordered]
    branches = [any_of(group) for _, group in groupby(filter(None, rests), lambda rest: rest[0])]
    if not branches:
        return re.escape(shared)
    return f"{re.escape(shared)}(?:{'|'.join(branches)}{'' if rests[0] else '|'})"


def missing_tokens(text: str, added: Collection[str]) -> list[str]:
    """Return what looks like a control token in the text, and is within no added token."""
    shaped = dict.fromkeys(_CONTROL_SHAPE.findall(text))
    return [name for name in shaped if not any(name in t and t in text for t in added)]


class Quotes:
    """Finds quoted control tokens by rendering again, with a number in the place of each."""

    def __init__(self, render: Callable[[Conversation], str], controls: Collection[str]) -> None:
        self._render_talk = render
        self._controls = re.compile(any_of(controls))
        as_json = (msgspec.json.encode(token)[1:-1].decode() for token in controls)
        self._in_json = re.compile(any_of(as_json).encode())

    def are_in(self, talk: Conversation) -> bool:
        """Return whether any string of the conversation holds a control token."""
        parts = talk.messages, talk.tools, talk.variables
        return self._in_json.search(msgspec.json.encode(parts)) is not None

    def blanked(self, talk: Conversation, text: str) -> bytes:
        """Return the conversation's `text` in UTF-8, with each quoted token's bytes overwritten."""
        stem = next(stem for number in count(8642013579) if (stem := str(number)) not in text)
        quoted = self._quoted(talk)
        numbers = {pair: f"{stem}{index:07}" for index, pair in enumerate(quoted)}
        if not self._writes(talk, numbers, text):
            # The template looks for some of them, as Qwen3's does for `</think>`.
            inert = {p: n for p, n in numbers.items() if self._writes(talk, {p: n}, text)}
            tagged = {pair: pair[1] + n for pair, n in numbers.items() if pair not in inert}
            written = self._render(talk, inert | tagged)
            if any(tag in written for tag in tagged.values()) or not self._writes(
                talk, inert, text
            ):
                raise BadRow(ENTANGLED)
            numbers = inert
        blanks = {n.encode(): BLANK * len(token.encode()) for (_, token), n in numbers.items()}
        written_bytes = self._render(talk, numbers).encode()
        return re.sub(stem.encode() + rb"\d{7}", lambda match: blanks[match[0]], written_bytes)

    def _quoted(self, talk: Conversation) -> list[tuple[int, str]]:
        """Each quoted token with its message. The tools and the variables count as two more."""
        found: dict[tuple[int, str], None] = {}
        self._replaced(talk, lambda index, token: found.setdefault((index, token)) or token)
        return list(found)

    def _writes(self, talk: Conversation, numbers: dict[tuple[int, str], str], text: str) -> bool:
        """Whether the template writes the same text with these tokens out of its sight."""
        tokens = {number: token for (_, token), number in numbers.items()}
        return re.sub(any_of(tokens), lambda m: tokens[m[0]], self._render(talk, numbers)) == text

    def _render(self, talk: Conversation, stand_ins: dict[tuple[int, str], str]) -> str:
        *messages, tools, variables = self._replaced(
            talk, lambda at, token: stand_ins.get((at, token), token)
        )
        return self._render_talk(Conversation(messages, tools, (), variables))

    def _replaced(self, talk: Conversation, change: Callable[[int, str], str]) -> list[Any]:
        def within(value: Any, index: int) -> Any:
            if isinstance(value, str):
                return self._controls.sub(lambda match: change(index, match[0]), value)
            if isinstance(value, dict):
                return {within(key, index): within(item, index) for key, item in value.items()}
            return [within(item, index) for item in value] if isinstance(value, list) else value

        parts = [*talk.messages, talk.tools, talk.variables]
        return [within(part, index) for index, part in enumerate(parts)]

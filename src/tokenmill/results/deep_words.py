"""For `verify --deep`: comparing texts by their words, with plain sets and none of the kernels."""

import json
import re
import zlib
from collections.abc import Iterator
from functools import cache

import msgspec
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenmill.corpus.conversations import Conversation
from tokenmill.settings.selection import (
    ESCAPE_LEVELS,
    FEWEST_WORDS,
    SHINGLE_WORDS,
    UNSPACED_SCRIPTS,
)

Passages = set[tuple[str, ...]]

_ESCAPE = re.compile(r"\\[\\bfnrt]|(?:\\u[0-9a-fA-F]{4})+")
_IN_WORD = pre_tokenizers.Split(Regex(r"[\p{L}\p{M}\p{N}]"), "removed", invert=True)


def similarity(one: bytes, other: bytes) -> float:
    """Return the Jaccard similarity of two documents' shingles."""
    ours, theirs = shingles_of(one), shingles_of(other)
    return len(ours & theirs) / max(len(ours | theirs), 1)


def shingles_of(content: bytes) -> set[int]:
    """Hash each run of words. Python hashes a tuple of numbers alike in every process."""
    text = "" if content.startswith(b"\xff") else normalizers.NFC().normalize_str(content.decode())
    words = list(map(zlib.crc32, map(str.encode, _words(text))))
    return set(map(hash, zip(*(words[at:] for at in range(SHINGLE_WORDS)), strict=False)))


def passages_of(text: bytes, length: int) -> Passages:
    """Return the runs of words that a benchmark row is searched for by."""
    return {
        words[start : start + length]
        for words in _readings(text.decode())
        if len(words) >= min(FEWEST_WORDS, length)
        for start in range(max(len(words) - length, 0) + 1)
    }


def has_any(passages: Passages, text: bytes, conversation: Conversation | None) -> bool:
    """Tell whether a document holds one of the passages, in any of its readings."""
    lengths = set(map(len, passages))
    forms = [text.decode()] if passages else []
    if passages and conversation:
        whole = msgspec.to_builtins(conversation)
        values = [value for message in conversation.messages for value in message.values()]
        forms += [json.dumps(each, ensure_ascii=False) for each in (whole, values)]
    return any(
        words[start : start + length] in passages
        for form in forms
        for words in _readings(form)
        for length in lengths
        for start in range(len(words) - length + 1)
    )


def _readings(text: str) -> Iterator[tuple[str, ...]]:
    """Yield the text's words: as it stands and in NFC, and so again for each level of escapes."""
    for _ in range(ESCAPE_LEVELS + 1):
        for form in {text, normalizers.NFC().normalize_str(text)}:
            yield tuple(_words(form))
        decoded = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
        if decoded == text:
            return
        text = decoded.encode(errors="replace").decode()


def _words(text: str) -> list[str]:
    return text.translate({code: _spelling(code) for code in map(ord, set(text))}).split()


@cache
def _spelling(code: int) -> str:
    """Spell a character so that spaces alone part the words, and case does not count."""
    if not _IN_WORD.pre_tokenize_str(chr(code)):
        return " "
    is_word = any(first <= code <= last for first, last in UNSPACED_SCRIPTS.values())
    return f" {chr(code)} " if is_word else chr(code).casefold()

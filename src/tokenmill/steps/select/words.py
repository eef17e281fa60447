"""The text that decontamination searches, and its words: runs of letters, marks and digits."""

import json
import re
from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import REASONING
from tokenmill.settings.selection import ESCAPE_LEVELS, UNSPACED_SCRIPTS
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.kernels import characters

_BLANK_ESCAPE = re.compile(rb"\\[bfnrt]")
_UNICODE_ESCAPES = re.compile(rb"(?:\\u[0-9a-fA-F]{4})+")
# The keys of a message whose values are not in `DocumentBatch.texts` are searched apart.
_TEXT_KEYS = ("role", "content", REASONING)


class HashedWords(NamedTuple):
    """The words of a batch. A document has one text or more, and no passage spans two texts."""

    texts: Ragged  # first one for each document, in order, and then the further ones
    documents: Array  # for each text, the index of its document in the batch
    hashes: Array  # of each word, in any case
    spans: Array  # of each word, in the bytes of `texts`
    offsets: Array  # text `i` has the words `offsets[i]:offsets[i + 1]`


def words_of(batch: DocumentBatch, *, beyond_messages: bool) -> HashedWords:
    """Split the documents into words, after NFC. A conversation's run on between messages.

    Text with JSON escapes counts both as it stands and decoded, since a tool's call or result
    spells a line end as a backslash and an `n`. With `beyond_messages`, all else that a template
    may write of a conversation counts too, such as its tools.
    """
    texts, documents = _joined_messages(batch), np.arange(len(batch.rows))
    if beyond_messages and batch.turns is not None:
        others = Ragged.from_bytes(list(map(_beyond_messages, batch.conversations)))
        texts, documents = Ragged.concatenate([texts, others]), np.tile(documents, 2)
    levels = [(texts, documents)]
    while len(levels) <= ESCAPE_LEVELS and levels[-1][0].rows:
        levels.append(_unescaped(*levels[-1]))
    texts = Ragged.concatenate([texts for texts, _ in levels if texts.rows])
    return split_words(texts, np.concatenate([documents for _, documents in levels]))


def split_words(texts: Ragged, documents: Array) -> HashedWords:
    """Split the texts of these documents into words, after NFC."""
    from tokenmill.tokenizer.kernels.ngrams import hash_words
    from tokenmill.tokenizer.training.count import to_nfc

    texts = to_nfc(texts)
    # A word and what follows it take two bytes, but for the last of a text.
    room = len(texts.values) // 2 + len(texts.offsets)
    hashes, spans = np.empty(room, np.int64), np.empty((room, 2), np.int32)
    ends = np.zeros(len(texts.offsets), np.int64)
    values, offsets = map(_read_only, texts)
    hash_words(values, offsets, _folding(), hashes, spans, ends)
    return HashedWords(texts, documents, hashes[: ends[-1]], spans[: ends[-1]], ends)


def _joined_messages(batch: DocumentBatch) -> Ragged:
    if batch.turns is None:
        return batch.texts
    values, offsets = batch.texts
    ended = np.insert(values, offsets[1:], ord("\n"))
    return Ragged(ended, (offsets + np.arange(len(offsets)))[batch.turns])


def _beyond_messages(conversation: Conversation) -> bytes:
    """Return as JSON every part of the conversation but its messages' text and reasoning."""
    parts = msgspec.structs.asdict(conversation)
    parts["messages"] = [
        value
        for message in (() if conversation.is_plain else conversation.messages)
        for key, value in message.items()
        if key not in _TEXT_KEYS
    ]
    found = [part for part in parts.values() if part and isinstance(part, list | dict)]
    return json.dumps(found, ensure_ascii=False).encode() if found else b""


def _unescaped(texts: Ragged, documents: Array) -> tuple[Ragged, Array]:
    """Decode one level of JSON escapes. Return the texts that this changes, and their documents."""
    backslashes = np.flatnonzero(texts.values == ord("\\"))
    changed = {}
    for index in np.unique(np.searchsorted(texts.offsets, backslashes, "right") - 1).tolist():
        text = texts.row(index).tobytes()
        # UTF-8 has no byte 0xFF, so that can stand for an escaped backslash meanwhile.
        decoded = _BLANK_ESCAPE.sub(b" ", text.replace(b"\\\\", b"\xff"))
        decoded = _UNICODE_ESCAPES.sub(_characters, decoded).replace(b"\xff", b"\\")
        if decoded != text:
            changed[index] = decoded
    return Ragged.from_bytes(list(changed.values())), documents[list(changed)]


def _characters(escapes: re.Match[bytes]) -> bytes:
    text: str = json.loads(b'"' + escapes[0] + b'"')
    return text.encode(errors="replace")  # Half of a surrogate pair becomes a question mark.


def _read_only(array: Array) -> Array:
    """Numba would compile once more for each mix of writable and read-only arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


@cache
def _folding() -> Array:
    """Build the table for `hash_words`. Python 3.11 to 3.13 fold case alike, as a test checks."""
    classes = characters.table("classes")
    in_word = classes & (characters.LETTER | characters.MARK | characters.NUMBER) > 0
    table: Array = np.where(in_word, np.arange(len(classes)), 0)
    for code in np.flatnonzero(classes & (characters.UPPER | characters.LOWER)).tolist():
        table[code] = sum(ord(char) << 21 * at for at, char in enumerate(chr(code).casefold()))
    for first, last in UNSPACED_SCRIPTS.values():
        table[first : last + 1] *= -1
    return table

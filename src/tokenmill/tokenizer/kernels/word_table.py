"""A hash table that numbers words. Training counts them by it, and encoding remembers their ids.

A slot is three 64-bit numbers: a head, a tail, and the word's number. A word of up to 15 bytes is
its own key, with its length in the tail's top byte, so it costs one cache line. A longer word's
head is its hash, and its tail is negative. An empty slot's tail is 0.
"""

from collections.abc import Callable

import numpy as np

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.kernels.jit import PADDING, helper, kernel, load_word, prefetch, store_word
from tokenmill.tokenizer.kernels.rows import GrowingRows, with_room

# The cache starts afresh before it holds more words than this, and once their text and ids have
# taken so many bytes.
MOST_WORDS, MOST_BYTES = 3 << 18, 1 << 25
_HEAD, _TAIL, _NUMBER = range(3)
_INLINE = 15
_MIX = 0x2545F4914F6CDD1D
# This many slots are asked for before the first is used, so that the waits for memory overlap.
_GROUP = 64
# Room is made for this many words at a time, as if all were new.
_STEP = 1 << 15


class WordTable:
    """Numbers words, none of which may be empty, as they first come. Use one table a thread."""

    def __init__(self, slots: int = 1 << 10) -> None:
        self.size = 0
        self._slots, self._keys = np.zeros((slots, 3), np.int64), np.empty((_GROUP, 3), np.int64)
        self._text, self._offsets = np.empty(PADDING, np.uint8), np.zeros(1, np.int64)

    @property
    def text_size(self) -> int:
        """The number of bytes in all distinct words."""
        return int(self._offsets[self.size])

    def number(self, text: Array, bounds: Array) -> Array:
        """Return the number of each word between neighbouring `bounds` of a padded text."""
        numbers = np.empty(len(bounds) - 1, np.int64)
        for start in range(0, len(numbers), _STEP):
            part = bounds[start : start + _STEP + 1]
            self._make_room(len(part), int(part[-1] - part[0]))
            table = self._slots, self._text, self._offsets, self._keys, id(self)
            self.size = _number(*table, self.size, text, part, numbers[start : start + _STEP])
        return numbers

    def words(self, first: int = 0) -> tuple[Array, Array]:
        """Return the words from number `first` on, as a padded text and their bounds in it."""
        start = self._offsets[first]
        bounds = self._offsets[first : self.size + 1] - start
        return self._text[start : self.text_size + PADDING], bounds

    def _make_room(self, words: int, size: int) -> None:
        while 3 * len(self._slots) < 4 * (self.size + words):
            old, self._slots = self._slots, np.zeros((2 * len(self._slots), 3), np.int64)
            _move(old, self._slots, id(self))
        self._text = with_room(self._text, self.text_size, size + PADDING)
        self._offsets = with_room(self._offsets, self.size + 1, words)


class WordCounter(WordTable):
    """Counts words. Word `i` of the table was seen `weights[i]` times."""

    weights = np.zeros(0, np.int64)

    def add(self, text: Array, bounds: Array, weights: Array | None = None) -> None:
        """Count each word between neighbouring `bounds`, once or as often as its weight says."""
        known, numbers = self.size, self.number(text, bounds)
        self.weights = with_room(self.weights, known, self.size - known)
        self.weights[known : self.size] = 0
        _add_weights(self.weights, numbers, np.ones_like(numbers) if weights is None else weights)

    def counts(self) -> Counts:
        """Return the distinct words with their counts."""
        text, bounds = self.words()
        return Counts(Ragged(text[:-PADDING], bounds), self.weights[: self.size])


class WordCache:
    """Remembers each word's ids and lost bytes, so that a model encodes a distinct word once.

    `encode_words` gets a padded text and the bounds of the new words. Use one cache a thread.
    """

    def __init__(self, encode_words: Callable[[Array, Array], tuple[Ragged, Array]]) -> None:
        self._encode_words = encode_words
        self._clear()

    def _clear(self) -> None:
        self._table = WordTable(1 << MOST_WORDS.bit_length())
        self._ids = GrowingRows(np.int32)
        self._lost, self._has_lost = np.zeros(MOST_WORDS, np.int64), False
        self._interrupted = False

    def encode(self, text: Array, bounds: Array) -> tuple[Ragged, int]:
        """Return the ids of each word between neighbouring `bounds`, and the bytes lost in all."""
        step = MOST_WORDS // 4
        firsts = range(0, max(len(bounds) - 1, 1), step)
        parts = [self._encode(text, bounds[at : at + step + 1]) for at in firsts]
        return Ragged.concatenate([ids for ids, _ in parts]), sum(lost for _, lost in parts)

    def _encode(self, text: Array, bounds: Array) -> tuple[Ragged, int]:
        held = self._table.text_size + self._ids.size
        crowded = self._table.size + len(bounds) > MOST_WORDS or held > MOST_BYTES
        # A call that was interrupted may have numbered words that never got their ids.
        if crowded or self._interrupted:
            self._clear()
        self._interrupted = True
        known, numbers = self._table.size, self._table.number(text, bounds)
        if self._table.size > known:
            ids, lost = self._encode_words(*self._table.words(known))
            self._ids.extend(ids)
            self._lost[known : self._table.size] = lost
            self._has_lost |= bool(lost.any())
        self._interrupted = False
        return self._ids.take(numbers), int(self._lost.take(numbers).sum()) if self._has_lost else 0


@kernel
def _number(
    slots: Array,
    words: Array,
    offsets: Array,
    keys: Array,
    salt: int,
    known: int,
    text: Array,
    bounds: Array,
    numbers: Array,
) -> int:
    """Give each word its number, add the new ones to `words`, and return how many that holds."""
    for first in range(0, len(numbers), _GROUP):
        group = bounds[first : first + _GROUP + 1]
        for index in range(len(group) - 1):
            head, tail = _word_key(text, group[index], group[index + 1])
            keys[index, _HEAD], keys[index, _TAIL] = head, tail
            keys[index, _NUMBER] = slot = _home_slot(slots, salt, head, tail)
            prefetch(slots, 3 * slot)
            prefetch(slots, 3 * slot + _NUMBER)
        for index in range(len(group) - 1):
            head, tail, slot = keys[index, _HEAD], keys[index, _TAIL], keys[index, _NUMBER]
            start, stop = group[index], group[index + 1]
            while slots[slot, _TAIL] and not (
                slots[slot, _HEAD] == head
                and slots[slot, _TAIL] == tail
                and (tail > 0 or _is_word(words, offsets, slots[slot, _NUMBER], text, start, stop))
            ):
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot, _TAIL]:
                slots[slot, _HEAD], slots[slot, _TAIL], slots[slot, _NUMBER] = head, tail, known
                offsets[known + 1] = _copy_bytes(text, start, stop, words, offsets[known])
                known += 1
            numbers[first + index] = slots[slot, _NUMBER]
    return known


@kernel
def _add_weights(totals: Array, numbers: Array, weights: Array) -> None:
    """Do what `np.add.at` does, while other threads run."""
    for index, number in enumerate(numbers):
        totals[np.uint64(number)] += weights[index]


@kernel
def _move(old: Array, slots: Array, salt: int) -> None:
    for index in range(len(old)):
        if old[index, _TAIL]:
            slot = _home_slot(slots, salt, old[index, _HEAD], old[index, _TAIL])
            while slots[slot, _TAIL]:
                slot = (slot + 1) & (len(slots) - 1)
            for field in range(3):
                slots[slot, field] = old[index, field]


@helper
def _word_key(text: Array, start: int, stop: int) -> tuple[int, int]:
    size = stop - start
    if size <= _INLINE:
        head = load_word(text, start) & _low_bytes(min(size, 8))
        tail = load_word(text, start + 8) & _low_bytes(max(size - 8, 0))
        return head, tail | size << 56
    head = size
    for at in range(start, stop - 8, 8):
        head = _mix(head ^ load_word(text, at))
    return _mix(head) ^ load_word(text, stop - 8), -1


@helper
def _low_bytes(count: int) -> int:
    # Two shifts, because one of 64 bits is undefined.
    return ~(-1 << 4 * count << 4 * count)


@helper
def _mix(value: int) -> int:
    value *= _MIX
    return value ^ (value >> 32 & 0xFFFFFFFF)


@helper
def _home_slot(slots: Array, salt: int, head: int, tail: int) -> int:
    """Pick a slot by the hash's top bits, so that words keep their order when the table grows."""
    hashed = (_mix(head ^ salt) ^ max(tail, 0)) * _MIX
    return (hashed >> 33 & 0x7FFFFFFF) * len(slots) >> 31


@helper
def _is_word(words: Array, offsets: Array, word: int, text: Array, start: int, stop: int) -> bool:
    shift = offsets[word] - start
    if offsets[word + 1] != stop + shift:
        return False
    difference = load_word(text, stop - 8) ^ load_word(words, stop - 8 + shift)
    for at in range(start, stop - 8, 8):
        difference |= load_word(text, at) ^ load_word(words, at + shift)
    return difference == 0


@helper
def _copy_bytes(source: Array, start: int, stop: int, target: Array, at: int) -> int:
    for index in range(0, stop - start, 8):
        store_word(target, at + index, load_word(source, start + index))
    return at + stop - start

"""Hash tables of words: one counts them for training, and one remembers their ids for encoding.

A slot is three 64-bit numbers: a head, a tail, and the word's count or number. A word of up to 15
bytes is its own key, with its length in the tail's top byte, so it costs one cache line. A longer
word lies in an arena: its head is its hash, and its tail is negative. When counting, that tail is
the complement of its number in the arena. An empty slot's tail is 0.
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
_HEAD, _TAIL, _COUNT = range(3)
_NUMBER = _COUNT
_ROWS, _BYTES = range(2)
_INLINE = 15
_MIX = 0x2545F4914F6CDD1D
# This many slots are asked for before the first is used, so that the waits for memory overlap.
_GROUP = 64
_STEP = 1 << 15
_ONCE = np.ones(_STEP, np.int64)


class WordTable:
    """Counts words, none of which may be empty. Use one table a thread."""

    def __init__(self) -> None:
        self.size = 0
        # Words that come in the slot order of one table would pile up in another that hashed alike.
        self._salt = id(self)
        self._slots = np.zeros((1 << 10, 3), np.int64)
        self._arena = np.empty(0, np.uint8)
        self._arena_offsets = np.zeros(1, np.int64)
        self._long_words = 0
        self._keys = np.empty((_GROUP, 3), np.int64)

    def add(self, text: Array, bounds: Array, weights: Array | None = None) -> None:
        """Count the words between neighbouring `bounds` of a padded text."""
        for start in range(0, len(bounds) - 1, _STEP):
            part = bounds[start : start + _STEP + 1]
            self._reserve(len(part), int(part[-1] - part[0]))
            times = _ONCE if weights is None else weights[start:]
            table = self._slots, self._salt, self._arena, self._arena_offsets, self._long_words
            new, self._long_words = _add(*table, text, part, times, self._keys)
            self.size += new

    def drain(self) -> Counts:
        """Return the counts and empty the table, which keeps its memory for the next words."""
        ((text, offsets, weights),) = self.drain_parts(1)
        return Counts(Ragged(text[: offsets[-1]], offsets), weights)

    def drain_parts(self, parts: int) -> list[tuple[Array, Array, Array]]:
        """Empty the table into arguments for `add`. A word's part is the same in every table."""
        sizes = np.zeros((parts, 2), np.int64)
        _measure(self._slots, self._arena_offsets, sizes)
        # Each part has spare bytes after its text, and an offset more than it has words.
        ends = np.cumsum(sizes + np.array([1, PADDING]), axis=0)
        starts = np.concatenate([[[0, 0]], ends[:-1]])
        text = np.empty(ends[-1, _BYTES], np.uint8)
        offsets, weights = np.empty((2, ends[-1, _ROWS]), np.int64)
        offsets[starts[:, _ROWS]] = starts[:, _BYTES]
        _drain(self._slots, self._arena, self._arena_offsets, text, offsets, weights, starts.copy())
        self.size = self._long_words = 0
        rows = zip(starts[:, _ROWS], ends[:, _ROWS], strict=True)
        return [(text, offsets[start:end], weights[start : end - 1]) for start, end in rows]

    def _reserve(self, words: int, size: int) -> None:
        while 3 * len(self._slots) < 4 * (self.size + words):
            old, self._slots = self._slots, np.zeros((2 * len(self._slots), 3), np.int64)
            _move(old, self._slots, self._salt)
        used = int(self._arena_offsets[self._long_words])
        self._arena = with_room(self._arena, used, size + PADDING)
        self._arena_offsets = with_room(self._arena_offsets, self._long_words + 1, words)


class WordCache:
    """Remembers each word's ids and lost bytes, so that a model encodes a distinct word once.

    `encode_words` gets a padded text and the bounds of the new words. Use one cache a thread.
    """

    def __init__(self, encode_words: Callable[[Array, Array], tuple[Ragged, Array]]) -> None:
        self._encode_words = encode_words
        self._keys = np.empty((_GROUP, 3), np.int64)
        self._clear()

    def _clear(self) -> None:
        self._slots = np.zeros((1 << MOST_WORDS.bit_length(), 3), np.int64)
        self._words, self._offsets = np.empty(0, np.uint8), np.zeros(MOST_WORDS + 1, np.int64)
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
        known, used = self._ids.rows, self._offsets[self._ids.rows]
        crowded = known + len(bounds) > MOST_WORDS or used + self._ids.size > MOST_BYTES
        # A call that was interrupted may have numbered words that never got their ids.
        if crowded or self._interrupted:
            self._clear()
            known = used = 0
        self._interrupted = True
        self._words = with_room(self._words, used, bounds[-1] - bounds[0] + PADDING)
        numbers = np.empty(len(bounds) - 1, np.int64)
        table = self._slots, self._words, self._offsets, self._keys
        total = _number(*table, id(self), known, text, bounds, numbers)
        if total > known:
            offsets = self._offsets[known : total + 1] - used
            new = self._words[used : used + offsets[-1] + PADDING]
            ids, lost = self._encode_words(new, offsets)
            self._ids.extend(ids)
            self._lost[known:total] = lost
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
def _add(
    slots: Array,
    salt: int,
    arena: Array,
    arena_offsets: Array,
    long_words: int,
    text: Array,
    bounds: Array,
    weights: Array,
    keys: Array,
) -> tuple[int, int]:
    """Count the words. Return how many were new, and how many the arena now holds."""
    new = 0
    for first in range(0, len(bounds) - 1, _GROUP):
        group = min(_GROUP, len(bounds) - 1 - first)
        for index in range(group):
            head, tail = _word_key(text, bounds[first + index], bounds[first + index + 1])
            slot = _home_slot(slots, salt, head, tail)
            keys[index, 0], keys[index, 1], keys[index, 2] = head, tail, slot
            prefetch(slots, 3 * slot)
            prefetch(slots, 3 * slot + _COUNT)
        for index in range(group):
            head, tail, slot = keys[index, 0], keys[index, 1], keys[index, 2]
            start, stop = bounds[first + index], bounds[first + index + 1]
            while slots[slot, _TAIL]:
                held = slots[slot, _TAIL]
                if slots[slot, _HEAD] == head:
                    if tail > 0 and held == tail:
                        break
                    if (held & tail) < 0 and _is_word(
                        arena, arena_offsets, ~held, text, start, stop
                    ):
                        break
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot, _TAIL]:
                if tail < 0:
                    end = _copy_bytes(text, start, stop, arena, arena_offsets[long_words])
                    tail = ~long_words
                    long_words += 1
                    arena_offsets[long_words] = end
                slots[slot, _HEAD], slots[slot, _TAIL], slots[slot, _COUNT] = head, tail, 0
                new += 1
            slots[slot, _COUNT] += weights[first + index]
    return new, long_words


@kernel
def _move(old: Array, slots: Array, salt: int) -> None:
    for index in range(len(old)):
        if old[index, _TAIL]:
            slot = _home_slot(slots, salt, old[index, _HEAD], old[index, _TAIL])
            while slots[slot, _TAIL]:
                slot = (slot + 1) & (len(slots) - 1)
            for field in range(3):
                slots[slot, field] = old[index, field]


@kernel
def _measure(slots: Array, arena_offsets: Array, sizes: Array) -> None:
    """Count the words and bytes of each part."""
    for slot in range(len(slots)):
        prefetch(arena_offsets, max(~slots[min(slot + _GROUP, len(slots) - 1), _TAIL], 0))
        head, tail = slots[slot, _HEAD], slots[slot, _TAIL]
        if tail:
            part = _part(head, tail, len(sizes))
            size = tail >> 56 if tail > 0 else arena_offsets[~tail + 1] - arena_offsets[~tail]
            sizes[part, _ROWS] += 1
            sizes[part, _BYTES] += size


@kernel
def _drain(
    slots: Array,
    arena: Array,
    arena_offsets: Array,
    text: Array,
    offsets: Array,
    weights: Array,
    cursors: Array,
) -> None:
    """Move each word to its part. `cursors` holds the row and byte at which each part goes on."""
    last = len(slots) - 1
    for slot in range(len(slots)):
        # A long word takes two dependent reads, so each is asked for in its turn.
        prefetch(arena_offsets, max(~slots[min(slot + _GROUP, last), _TAIL], 0))
        prefetch(arena, arena_offsets[max(~slots[min(slot + _GROUP // 2, last), _TAIL], 0)])
        head, tail = slots[slot, _HEAD], slots[slot, _TAIL]
        if not tail:
            continue
        part = _part(head, tail, len(cursors))
        row, end = cursors[part, _ROWS], cursors[part, _BYTES]
        if tail < 0:
            end = _copy_bytes(arena, arena_offsets[~tail], arena_offsets[~tail + 1], text, end)
        else:
            store_word(text, end, head)
            store_word(text, end + 8, tail)
            end += tail >> 56
        offsets[row + 1], weights[row] = end, slots[slot, _COUNT]
        slots[slot, _TAIL] = 0
        cursors[part, _ROWS], cursors[part, _BYTES] = row + 1, end


@helper
def _part(head: int, tail: int, parts: int) -> int:
    return (_mix(_mix(head) ^ max(tail, 0)) >> 40 & 0xFFFFFF) * parts >> 24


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
def _is_word(arena: Array, offsets: Array, word: int, text: Array, start: int, stop: int) -> bool:
    shift = offsets[word] - start
    if offsets[word + 1] != stop + shift:
        return False
    difference = load_word(text, stop - 8) ^ load_word(arena, stop - 8 + shift)
    for at in range(start, stop - 8, 8):
        difference |= load_word(text, at) ^ load_word(arena, at + shift)
    return difference == 0


@helper
def _copy_bytes(source: Array, start: int, stop: int, target: Array, at: int) -> int:
    for index in range(0, stop - start, 8):
        store_word(target, at + index, load_word(source, start + index))
    return at + stop - start

"""Hashing a text's words, and finding the runs of words that a bit filter may know."""

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import helper, kernel
from tokenmill.tokenizer.kernels.split import character_at

# Words are combined as the digits of a number in this base, modulo 2^64.
BASE = 0x2545F4914F6CDD1D
_MIX = 0x1E3779B97F4A7C15


@kernel
def hash_words(
    text: Array, offsets: Array, table: Array, hashes: Array, spans: Array, ends: Array
) -> None:
    """Fill in each word's hash and span, and the number of words up to the end of each text.

    `table` holds, for each code point, up to three that it folds to, in 21 bits each. It is 0
    between words, and negative for a character that is a word by itself.
    """
    words = 0
    for row in range(len(offsets) - 1):
        at, stop, start, value = offsets[row], offsets[row + 1], -1, 0
        while at < stop:
            code, size = character_at(text, at)
            folded = table[np.uint64(code)]
            if folded > 0:
                start = at if start < 0 else start
                while folded:
                    value = (value ^ folded & 0x1FFFFF) * _MIX + 1
                    folded >>= 21
            else:
                if start >= 0:
                    words = _add(hashes, spans, words, value, start, at)
                    start, value = -1, 0
                if folded:
                    words = _add(hashes, spans, words, folded * _MIX, at, at + size)
            at += size
        if start >= 0:
            words = _add(hashes, spans, words, value, start, stop)
        ends[row + 1] = words


@kernel
def candidates(
    hashes: Array, length: int, power: int, bits: Array, shift: int, found: Array
) -> int:
    """List where each run of `length` words starts whose bit is set, and return how many."""
    count = value = 0
    for at in range(len(hashes)):
        value = value * BASE + hashes[at] - (hashes[at - length] * power if at >= length else 0)
        bit = np.uint64(value) >> np.uint64(shift)
        found[np.uint64(count)] = at + 1 - length
        count += (bits[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & 1 > 0) & (at + 1 >= length)
    return count


@helper
def _add(hashes: Array, spans: Array, words: int, value: int, start: int, stop: int) -> int:
    at = np.uint64(words)
    hashes[at], spans[at, 0], spans[at, 1] = value ^ (value >> 29), start, stop
    return words + 1

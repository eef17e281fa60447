"""Chance from integer arithmetic alone, so that it falls the same way on every machine."""

import hashlib

import numpy as np

SEED = 42
_BINS = 1 << 16


def key(*names):
    digest = hashlib.sha256(" ".join(map(str, (SEED, *names))).encode()).digest()
    return np.uint64(int.from_bytes(digest[:8], "little"))


def roll(numbers, *names):
    """A hash of each number and the names, from 0 to 2**48."""
    bits = numbers.astype(np.uint64) + key(*names)
    for _ in range(2):
        bits *= np.uint64(0xD1342543DE82EF95)
        bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    return (bits >> np.uint64(16)).astype(np.int64)


def below(rolls, limit):
    """Spreads rolls evenly from 0 to `limit`, which is at most 2**31."""
    return (rolls >> 16) * limit >> 32


def chance(rolls, per_mille):
    """Looks at other bits than `below` and `Weighted` do, so that one roll can serve both."""
    return (rolls & 0xFFFF) < per_mille * 0x10000 // 1000


class Weighted:
    """Turns rolls into indices with these weights, by a table of quantiles."""

    def __init__(self, weights):
        ends = np.cumsum(weights, dtype=np.int64)
        marks = np.arange(_BINS + 1) * (int(ends[-1]) - 1) // _BINS
        edges = np.searchsorted(ends, marks, side="right")
        self._starts, self._widths = edges[:-1], np.diff(edges)

    def __call__(self, rolls):
        bins = rolls >> 32
        return self._starts[bins] + ((rolls >> 16 & 0xFFFF) * self._widths[bins] >> 16)


def zipf(size, knee=None):
    """Frequency falls as 1/rank and, as in real text, as 1/rank² beyond the knee."""
    ranks = np.arange(size, dtype=np.int64)
    knee = knee or size
    return Weighted((1 << 42) // (ranks + 2) * knee // (ranks + knee))

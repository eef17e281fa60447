"""Encoding phrases with the merges learned so far, so that learning can go on from there."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.components import BYTE_SYMBOLS
from tokenmill.tokenizer.kernels.jit import helper, kernel
from tokenmill.tokenizer.training.kernels.pairs import EMPTY, KEY, find, insert_rows, key_of

# Encoding a run of bytes takes time in the square of its length, so a longer one is broken up.
LONGEST_STRETCH = 256
_PART = 1 << 22
_RANK, _MERGED = 1, 2
_NEVER = 1 << 62


class _Rules(NamedTuple):
    alphabet: Array
    table: Array  # A hash table of the merges, as in `pairs`.
    joined: Array  # Whether any token holds these two bytes side by side.
    gap: int


def encode(phrases: Ragged, rules: _Rules, threads: int) -> Ragged:
    """Return the ids of each phrase. `len(vocab)` stands where a long run was broken up."""
    cuts = phrases.offsets.searchsorted(np.arange(0, len(phrases.values), _PART))
    bounds = [0, *cuts.tolist(), phrases.rows]

    def encode_rows(rows: tuple[int, int]) -> Ragged:
        values, offsets = phrases.slice(*rows)
        ids = np.empty(len(values) + len(values) // LONGEST_STRETCH, np.uint32)
        ends = np.zeros_like(offsets)
        _encode(values, offsets, rules, ids, ends, np.empty((2, LONGEST_STRETCH), np.int64))
        return Ragged(ids[: ends[-1]].copy(), ends)

    with ThreadPoolExecutor(threads) as pool:
        return Ragged.concatenate(list(pool.map(encode_rows, pairwise(bounds))))


def rules_for(vocab: dict[str, int], merges: Sequence[tuple[str, str]]) -> _Rules:
    """Turn a byte-level vocabulary and its merges into the tables that `encode` takes."""
    rows = np.zeros((len(merges), 4), np.int64)
    joined = np.zeros((256, 256), bool)
    for rank, (left, right) in enumerate(merges):
        rows[rank, :3] = vocab[left] << 32 | vocab[right], rank, vocab[left + right]
        joined[BYTE_SYMBOLS.index(left[-1]), BYTE_SYMBOLS.index(right[0])] = True
    table = np.full((2 << len(rows).bit_length(), 4), EMPTY, np.int64)
    insert_rows(table, rows)
    return _Rules(np.array([vocab[byte] for byte in BYTE_SYMBOLS]), table, joined, len(vocab))


@kernel
def _encode(
    text: Array, offsets: Array, rules: _Rules, ids: Array, ends: Array, scratch: Array
) -> None:
    """Cut between bytes that no merge joins, and encode each run between the cuts by itself."""
    written = 0
    for row in range(len(offsets) - 1):
        size = 0
        for at in range(offsets[row], offsets[row + 1]):
            ids[written + size] = rules.alphabet[text[at]]
            size += 1
            goes_on = at + 1 < offsets[row + 1] and rules.joined[text[at], text[at + 1]]
            if not goes_on or size == LONGEST_STRETCH:
                written += _merge(ids[written : written + size], rules.table, scratch)
                size = 0
                if goes_on:
                    ids[written] = rules.gap
                    written += 1
        ends[row + 1] = written


@helper
def _merge(ids: Array, table: Array, scratch: Array) -> int:
    """Apply the earliest merge at its first place, until none is left. Return the new length."""
    ranks, merged, size = scratch[0], scratch[1], len(ids)
    for at in range(size - 1):
        ranks[at], merged[at] = _rule(table, ids[at], ids[at + 1])
    while size > 1:
        best = 0
        for at in range(1, size - 1):
            best = at if ranks[at] < ranks[best] else best
        if ranks[best] == _NEVER:
            break
        ids[best] = merged[best]
        size -= 1
        for at in range(best + 1, size):
            ids[at], ranks[at], merged[at] = ids[at + 1], ranks[at + 1], merged[at + 1]
        for at in range(max(best - 1, 0), min(best + 1, size - 1)):
            ranks[at], merged[at] = _rule(table, ids[at], ids[at + 1])
    return size


@helper
def _rule(table: Array, left: int, right: int) -> tuple[int, int]:
    row = table[find(table, key_of(left, right))]
    return _NEVER if row[KEY] == EMPTY else row[_RANK], row[_MERGED]

"""The kernels that rank pairs by a score other than their count, exactly and in integers.

A tournament tree holds an upper bound of each pair's score. A merge raises only the scores of
pairs that hold one of its two symbols, and those are rescored at once. Scores that have fallen
are corrected when they reach the top.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import bit_length, helper, kernel
from tokenmill.tokenizer.kernels.pairs import (
    COUNT,
    EMPTY,
    KEY,
    SIZE,
    START,
    Pairs,
    SymbolArray,
    beats,
    run_of,
)

ENTROPY, CONTEXT, LIKELIHOOD = range(3)
# Logarithms and quotients count in steps of 2 ** -FRACTION.
FRACTION = 16
LOWEST = -(1 << 62)
GONE = -(1 << 63) + 1

# The columns of `tree`.
SCORE, PAIR, SLOT = range(3)
_MANTISSA = 16


class Ranking(NamedTuple):
    """The tournament tree, and what a strategy needs to score a pair."""

    strategy: int
    tree: Array  # Node `i` is the better of `2i` and `2i + 1`. The leaves are in order of entry.
    leaves: Array  # For each slot of the pairs' table, its leaf.
    # A list for each symbol and side, of the slots of the pairs that hold the symbol there.
    heads: Array
    links: Array
    totals: Array  # The count of each symbol. The gap's place holds their sum.
    logs: Array
    word_ends: Array
    # For each slot: the bit length of its number of words, and its count when that was found.
    spreads: Array


def log_table() -> Array:
    """Return logarithms as integers. None is so near a half that the last bits of `log2` matter."""
    numbers = np.maximum(np.arange(1 << _MANTISSA), 1)
    logs: Array = np.rint(np.log2(numbers) * (1 << FRACTION))
    return logs.astype(np.int32)


@kernel
def count_symbols(array: SymbolArray, totals: Array) -> None:
    """Count each symbol of an array in which nothing has been merged yet."""
    run, gap = 0, len(totals) - 1
    for at, symbol in enumerate(array.symbols):
        if symbol != gap:
            run = run_of(array.run_ends, run, at)
            totals[symbol] += array.run_weights[run]
            totals[gap] += array.run_weights[run]


@kernel
def enter(pairs: Pairs, ranking: Ranking, slots: Array, leaf: int) -> None:
    """Rank the pairs in these slots of the table, on the leaves from `leaf` on."""
    for index, slot in enumerate(slots):
        ranking.leaves[slot] = leaf + index
        for side in range(2):
            symbol = _symbol(pairs.table[slot, KEY], side)
            ranking.links[slot, side] = ranking.heads[symbol, side]
            ranking.heads[symbol, side] = slot
        if ranking.strategy == CONTEXT:
            ranking.spreads[slot, 0] = bit_length(pairs.table[slot, SIZE])
        _place(pairs, ranking, slot, _bound(pairs, ranking, slot))


@kernel
def rescore(pairs: Pairs, ranking: Ranking, symbol: int) -> None:
    """Raise the bounds of the symbol's pairs, and unlink those that have become too rare."""
    for side in range(2):
        before, slot = EMPTY, int(ranking.heads[symbol, side])
        while slot != EMPTY:
            after, score = int(ranking.links[slot, side]), _bound(pairs, ranking, slot)
            if score > ranking.tree[ranking.leaves[slot], SCORE]:
                _place(pairs, ranking, slot, score)
            if score != GONE:
                before = slot
            elif before == EMPTY:
                ranking.heads[symbol, side] = after
            else:
                ranking.links[before, side] = after
            slot = after


@kernel
def take_best(array: SymbolArray, pairs: Pairs, ranking: Ranking) -> tuple[int, int, int]:
    """Take the best pair out. Return its key, or EMPTY, the size of its list and its score."""
    tree, table = ranking.tree, pairs.table
    while tree[1, SCORE] != GONE:
        slot = tree[1, SLOT]
        score = _bound(pairs, ranking, slot)
        if score == tree[1, SCORE] and ranking.strategy == CONTEXT:
            _find_spread(array, pairs, ranking, slot)
            score = _bound(pairs, ranking, slot)
        if score == tree[1, SCORE]:
            table[slot, COUNT] = 0
            return table[slot, KEY], table[slot, SIZE], score
        _place(pairs, ranking, slot, score)
    return EMPTY, 0, GONE


@helper
def _bound(pairs: Pairs, ranking: Ranking, slot: int) -> int:
    """Return an upper bound of the score, which is exact unless its spread is out of date."""
    count, key, totals = pairs.table[slot, COUNT], pairs.table[slot, KEY], ranking.totals
    if count < pairs.floor:
        return GONE
    if ranking.strategy == CONTEXT:
        return int(count * ranking.spreads[slot, 0])
    left, right = totals[_symbol(key, 0)], totals[_symbol(key, 1)]
    if ranking.strategy == LIKELIHOOD:
        return _likelihood(count, left, right)
    logs, everything = ranking.logs, totals[len(totals) - 1]
    gain = _log(logs, count) + _log(logs, everything) - _log(logs, left) - _log(logs, right)
    return int(count * gain)


@helper
def _likelihood(count: int, left: int, right: int) -> int:
    """Return minus the inverse of the score, which is most precise among the best pairs."""
    if (left | right) >> 31 and left > ~LOWEST // right:
        return LOWEST
    whole, rest = left * right // count, left * right % count
    if whole > ~LOWEST >> FRACTION:
        return LOWEST
    return -((whole << FRACTION) + (rest << FRACTION) // count)


@helper
def _log(logs: Array, number: int) -> int:
    shift = max(bit_length(number) - _MANTISSA, 0)
    return int(logs[number >> shift] + (shift << FRACTION))


@helper
def _find_spread(array: SymbolArray, pairs: Pairs, ranking: Ranking, slot: int) -> None:
    """Count the words that still hold the pair, until their bit length is sure."""
    row, spread = pairs.table[slot], ranking.spreads[slot]
    if spread[1] == row[COUNT]:
        return
    left, right = _symbol(row[KEY], 0), _symbol(row[KEY], 1)
    word = words = 0
    for at in pairs.places[row[START] : row[START] + row[SIZE]]:
        if array.symbols[at] == left and array.symbols[at + array.spans[left]] == right:
            found = run_of(ranking.word_ends, word, at)
            words += found != word
            word = found
            if bit_length(words) == spread[0]:
                break
    spread[0], spread[1] = bit_length(words), row[COUNT]


@helper
def _place(pairs: Pairs, ranking: Ranking, slot: int, score: int) -> None:
    tree, node, key = ranking.tree, int(ranking.leaves[slot]), pairs.table[slot, KEY]
    while tree[node, SCORE] != score or tree[node, PAIR] != key:
        tree[node, SCORE], tree[node, PAIR], tree[node, SLOT] = score, key, slot
        if node == 1:
            return
        rival = node ^ 1
        if beats(tree[rival, SCORE], tree[rival, PAIR], score, key):
            score, key, slot = tree[rival, SCORE], tree[rival, PAIR], tree[rival, SLOT]
        node >>= 1


@helper
def _symbol(key: int, side: int) -> int:
    return key & 0xFFFFFFFF if side else key >> 32

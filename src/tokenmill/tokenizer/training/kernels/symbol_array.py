"""All words as one array of symbols, in which merging moves nothing.

A word has a position for each of its first symbols, and a gap on either side. A merged symbol
covers `spans[symbol]` positions and is written in the first and the last, so that both neighbours
can find it. Words of one weight lie together: a position tells its weight without a look-up.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.kernels.jit import kernel, prefetch

MAX_POSITIONS = 2**32 - 1
_AHEAD = 16


class SymbolArray(NamedTuple):
    """The words of the sample, with their weights, as the merge loop reads them."""

    symbols: Array
    spans: Array  # Its last index is the symbol that stands for a gap.
    run_ends: Array  # The words before `run_ends[i]`, back to the run before, ...
    run_weights: Array  # ... each weigh `run_weights[i]`.


def lay_out(
    words: Ragged, weights: Array, alphabets: Array, limit: int, threads: int = 1
) -> SymbolArray:
    """Put the words into one array, in which no symbol will reach `limit`.

    A value `v` becomes `alphabets[0, v]` at the start of a word and `alphabets[1, v]` further on.
    Where that is negative it becomes a gap, which nothing merges across.
    """
    size = len(words.values) + words.rows + 1
    if size > MAX_POSITIONS:
        raise TokenmillError(
            "The sample's distinct pre-tokens hold over 4 GB of text. Lower the budgets."
        )
    symbols = np.empty(size, np.uint16 if limit < 1 << 16 else np.uint32)
    symbols[0] = limit
    alphabets = np.where(alphabets < 0, limit, alphabets)
    order = _lightest_first(weights)
    parts = np.array_split(order, threads)
    with ThreadPoolExecutor(threads) as pool:
        runs = pool.submit(np.unique_counts, weights)
        lengths = words.lengths
        sizes = list(pool.map(lambda part: lengths[part] + 1, parts))
        starts = 1 + offsets_of([part.sum() for part in sizes])
        targets = (symbols[start:] for start in starts)
        list(pool.map(lambda *own: _lay_out(*words, alphabets, limit, *own), parts, targets))
    run_weights, run_words = runs.result()
    run_sizes = np.add.reduceat(np.concatenate(sizes), offsets_of(run_words)[:-1])
    spans = np.ones(limit + 1, np.uint32)
    return SymbolArray(symbols, spans, 1 + run_sizes.cumsum(), run_weights)


def _lightest_first(weights: Array) -> Array:
    """Sort by weight. Nearly all weights fit in 16 bits, which NumPy sorts in linear time."""
    order = np.argsort(np.minimum(weights, 0xFFFF).astype(np.uint16), kind="stable")
    heavy = order[np.count_nonzero(weights < 0xFFFF) :]
    heavy[:] = heavy[np.argsort(weights[heavy])]
    return order


@kernel
def _lay_out(
    values: Array, offsets: Array, alphabets: Array, gap: int, order: Array, symbols: Array
) -> None:
    at = 0
    for rank, word in enumerate(order):
        if rank + 2 * _AHEAD < len(order):
            prefetch(offsets, order[rank + 2 * _AHEAD])
            prefetch(values, offsets[order[rank + _AHEAD]])
        for index in range(offsets[word], offsets[word + 1]):
            symbols[at] = alphabets[int(index > offsets[word]), values[index]]
            at += 1
        symbols[at] = gap
        at += 1

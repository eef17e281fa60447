"""One merge of many places, shared between threads. The result is that of `pairs.merge`.

Each thread merges a part of the places and tallies their neighbours. One thread then updates the
table of pairs, and each thread lists its own places of the new pairs.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import kernel
from tokenmill.tokenizer.training.kernels.pairs import (
    EMPTY,
    Pairs,
    Scratch,
    list_new_places,
    replace_pair,
    take_places,
    tally,
    update_pairs,
)
from tokenmill.tokenizer.training.kernels.symbol_array import SymbolArray

# Fewer places than this are merged sooner than a thread wakes up.
PLACES_PER_THREAD = 20_000


class LargeMerge:
    """Owns the threads and their tallies. Call it as you would `pairs.merge`."""

    def __init__(self, array: SymbolArray, threads: int) -> None:
        self._array, self._pool = array, ThreadPoolExecutor(threads)
        # As in `Scratch`, for each part and side. The last of `seen` says how many it holds.
        self._tallies = np.zeros((threads, 2, len(array.spans), 2), np.int64)
        self._seen = np.empty((threads, 2, len(array.spans) + 2), np.int64)

    def __call__(self, pairs: Pairs, scratch: Scratch, left: int, right: int, new: int) -> int:
        """Replace the pair by `new`, and return the count of `new`."""
        array, tallies, seen = self._array, self._tallies, self._seen
        start, stop = _take_places(array, pairs, left, right, new)
        places = pairs.places[start:stop]
        bounds = _independent_parts(places, int(array.spans[new]), len(tallies))

        def merge(part: int, first: int, last: int) -> tuple[int, int]:
            own = scratch.neighbours, tallies[part], seen[part]
            return first, _merge_part(array, places, *own, first, last, left, right, new)

        def list_part(part: int, merged: tuple[int, int]) -> None:
            _list_part(array, pairs, places, scratch.neighbours, tallies[part], seen[part], *merged)

        parts = range(len(bounds) - 1)
        merged = list(self._pool.map(merge, parts, *zip(*pairwise(bounds), strict=True)))
        count = _update(array, pairs, scratch, tallies, seen[: len(parts)], left, right, new)
        list(self._pool.map(list_part, parts, merged))
        return count


def _independent_parts(places: Array, span: int, threads: int) -> list[int]:
    """Cut the list only between places so far apart that their merges do not touch."""
    parts = min(len(places) // PLACES_PER_THREAD, threads)
    bounds = {0, len(places)}
    for start in (len(places) * part // parts for part in range(1, parts)):
        apart = np.flatnonzero(np.diff(places[start : start + 64]) > span)
        bounds.update((start + 1 + apart[:1]).tolist())
    return sorted(bounds)


@kernel
def _take_places(
    array: SymbolArray, pairs: Pairs, left: int, right: int, new: int
) -> tuple[int, int]:
    return take_places(array, pairs, left, right, new)


@kernel
def _merge_part(
    array: SymbolArray,
    places: Array,
    neighbours: Array,
    tallies: Array,
    seen: Array,
    first: int,
    last: int,
    left: int,
    right: int,
    new: int,
) -> int:
    """Merge one thread's places, and return where those that were merged now end."""
    end = first + replace_pair(array, places[first:last], neighbours, first, left, right, new)
    for side in range(2):
        beside = neighbours[side, first:end]
        seen[side, -1] = tally(array, tallies[side], seen[side], places[first:end], beside)
    return end


@kernel
def _update(
    array: SymbolArray,
    pairs: Pairs,
    scratch: Scratch,
    tallies: Array,
    seen: Array,
    left: int,
    right: int,
    new: int,
) -> int:
    """Sum the parts' tallies, and leave in each where its places of a new pair go."""
    sums = scratch.tallies
    for side in range(1, -1, -1):
        distinct = 0
        for part in range(len(seen)):
            for other in seen[part, side, : seen[part, side, -1]]:
                scratch.seen[distinct] = other
                distinct += sums[other, 1] == 0
                sums[other, 0] += tallies[part, side, other, 0]
                sums[other, 1] += tallies[part, side, other, 1]
        others = scratch.seen[:distinct]
        count = update_pairs(array, pairs, sums, others, side, right if side else left, new)
        for part in range(len(seen)):
            for other in seen[part, side, : seen[part, side, -1]]:
                size, tallies[part, side, other, 1] = tallies[part, side, other, 1], sums[other, 1]
                sums[other, 1] += size * (sums[other, 1] != EMPTY)
        for other in others:
            sums[other, 0] = sums[other, 1] = 0
    return count


@kernel
def _list_part(
    array: SymbolArray,
    pairs: Pairs,
    places: Array,
    neighbours: Array,
    tallies: Array,
    seen: Array,
    first: int,
    end: int,
) -> None:
    for side in range(2):
        others, beside = seen[side, : seen[side, -1]], neighbours[side, first:end]
        list_new_places(array, pairs, tallies[side], others, places[first:end], beside, side)

"""The merge loop over weighted symbol sequences, and the index of pairs that it works on.

The index is a hash table of the pairs, with the count of each and a list of its places.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise

import numpy as np

from tokenmill.storage.ragged import Array, offsets_of
from tokenmill.tokenizer.training.kernels import large_merge, pairs
from tokenmill.tokenizer.training.kernels.pairs import (
    COUNT,
    EMPTY,
    KEY,
    PAIRS,
    PLACES,
    SIZE,
    START,
    Pairs,
    Scratch,
)
from tokenmill.tokenizer.training.kernels.symbol_array import SymbolArray

# Room for the lists of new pairs, at least. Pages that stay untouched cost nothing.
SPARE_PLACES = 1 << 26
# Each thread that helps to index has at least this many positions, since it needs its own tables.
POSITIONS_PER_THREAD = 1 << 22


class Merger:
    """Call `best`, then `merge` with a symbol that is in no word yet, in turns.

    Most pairs are too rare ever to be merged, so only those that reach `floor` are followed. Any
    floor gives the same merges: when no pair is left above it, it is lowered and all are recounted.
    """

    def __init__(self, array: SymbolArray, min_count: int, floor: int, threads: int = 1) -> None:
        self._array, self._threads = array, threads
        self._min_count = max(min_count, 1)
        self._places = 0  # of the pair that `best` gave last
        self._scratch = Scratch(
            neighbours=np.empty((2, 0), array.symbols.dtype),
            tallies=np.zeros((len(array.spans), 2), np.int64),
            seen=np.empty(len(array.spans) + 1, np.int64),
        )
        self._use_index(index_pairs(array, max(floor, self._min_count), threads))

    def best(self) -> tuple[int, int] | None:
        """The best pair, the lowest among equals; None if none reaches `min_count`."""
        while True:
            key, size = self._take()
            floor = self._pairs.floor
            if key == EMPTY and floor == self._min_count:
                return None
            if key == EMPTY:
                floor = max(floor // 16, self._min_count)
            elif self._make_room(size):
                self._places = size
                return key >> 32, key & 0xFFFFFFFF
            self._index_again(floor)

    def merge(self, left: int, right: int, new: int) -> int:
        """Replace the pair with the symbol `new` everywhere, and return that symbol's count."""
        if self._threads > 1 and self._places >= 2 * large_merge.PLACES_PER_THREAD:
            return self._large_merge(self._pairs, self._scratch, left, right, new)
        return pairs.merge(self._array, self._pairs, self._scratch, left, right, new)

    @cached_property
    def _large_merge(self) -> large_merge.LargeMerge:
        return large_merge.LargeMerge(self._array, self._threads)

    def _take(self) -> tuple[int, int]:
        return pairs.take_best(self._pairs)[:2]

    def _index_again(self, floor: int) -> None:
        del self._pairs  # Or both indexes would be in memory at once.
        self._use_index(index_pairs(self._array, floor, self._threads))

    def _use_index(self, index: Pairs) -> None:
        self._pairs = index

    def _make_room(self, size: int) -> bool:
        """Prepares to merge `size` places. False if only a fresh index has room for it."""
        table, places, queue, used, floor = self._pairs
        if used[PLACES] + 2 * size > len(places):
            # Compacting again and again for little room would be slower than a fresh index.
            if rows_of(table)[:, SIZE].sum() + 2 * size > 0.9 * len(places):
                return False
            used[PLACES] = compact_lists(table, places)
        if size > self._scratch.neighbours.shape[1]:
            neighbours = np.empty((2, size), self._array.symbols.dtype)
            self._scratch = self._scratch._replace(neighbours=neighbours)
        needed = int(used[PAIRS]) + 2 * min(size, len(self._array.spans))
        if needed > len(queue):
            table = table_of(rows_of(table), needed)
            self._use_index(
                Pairs(table, places, np.resize(queue, (len(table) // 2, 2)), used, floor)
            )
        return True


def index_pairs(array: SymbolArray, floor: int, threads: int) -> Pairs:
    """List the places of each pair that reaches the floor. Each thread takes a range of words."""
    ranges = _ranges(array, threads)
    with ThreadPoolExecutor(len(ranges)) as pool:
        counted = list(pool.map(lambda bounds: _count(array, *bounds), ranges))
        rows = _summed(counted)
        index = _empty_index(array, rows[rows[:, COUNT] >= floor], floor)
        shares = _list_starts(index.table, counted)
        list(pool.map(lambda own, r: _list_places(array, own, index.places, *r), shares, ranges))
    return index


def _ranges(array: SymbolArray, threads: int) -> list[tuple[int, int]]:
    """About equal ranges of positions, each of which starts at a gap."""
    symbols, gap = array.symbols, len(array.spans) - 1
    parts = min(len(symbols) // POSITIONS_PER_THREAD + 1, threads)
    bounds = [0, len(symbols) - 1]
    for start in (len(symbols) * part // parts for part in range(1, parts)):
        bounds += (start + np.flatnonzero(symbols[start : start + 4096] == gap)[:1]).tolist()
    return list(pairwise(sorted(bounds)))


def _summed(counted: list[Array]) -> Array:
    """One row for each pair, from those of several ranges."""
    if len(counted) == 1:
        return counted[0]
    rows = np.concatenate(counted)
    keys, inverse = np.unique_inverse(rows[:, KEY])
    sums = np.zeros((len(keys), 4), np.int64)
    sums[:, KEY] = keys
    for column in (COUNT, SIZE):
        np.add.at(sums[:, column], inverse, rows[:, column])
    return sums


def _list_starts(table: Array, counted: list[Array]) -> list[Array]:
    """For each range, rows that say where its share of each list starts."""
    starts, shares = table[:, START].copy(), []
    for rows in counted:
        slots = rows[:, KEY].copy()
        pairs.to_slots(table, slots)
        listed = table[slots, KEY] != EMPTY
        own, slots = rows[listed], slots[listed]
        own[:, START] = starts[slots]
        starts[slots] += own[:, SIZE]
        own[:, SIZE] = 0
        shares.append(own)
    return shares


def _empty_index(array: SymbolArray, rows: Array, floor: int) -> Pairs:
    # Sorted from best to worst, they are a heap already.
    rows = rows[np.lexsort((rows[:, KEY], -rows[:, COUNT]))]
    starts = offsets_of(rows[:, SIZE])
    listed, longest = int(starts[-1]), int(rows[:, SIZE].max(initial=0))
    # A merge lists two new places for each symbol that it removes, so this is ample.
    spare = min(max(SPARE_PLACES, len(array.symbols) // 2), 2 * listed) + 2 * longest
    places = np.empty(listed + spare, np.uint32)
    rows[:, START] = starts[:-1]
    table = table_of(rows, len(rows))
    queue = np.empty((len(table) // 2, 2), np.int64)
    queue[: len(rows)] = rows[:, [COUNT, KEY]]
    return Pairs(table, places, queue, np.array([len(rows), listed, len(rows)], np.int64), floor)


def compact_lists(table: Array, places: Array) -> int:
    """Moves the lists over those of merged pairs. Returns where the last one now ends."""
    slots = np.flatnonzero((table[:, KEY] != EMPTY) & (table[:, SIZE] > 0))
    slots = slots[np.argsort(table[slots, START])]
    starts = offsets_of(table[slots, SIZE])
    for old, new, size in zip(table[slots, START], starts[:-1], table[slots, SIZE], strict=True):
        places[new : new + size] = places[old : old + size]
    table[slots, START] = starts[:-1]
    return int(starts[-1])


def _count(array: SymbolArray, at: int, stop: int) -> Array:
    """A row for every pair in a range of the array."""
    rows = np.empty((0, 4), np.int64)
    while at < stop:
        table = table_of(rows, len(rows) + 1)
        at = pairs.count_pairs(array, table, at, stop, len(table) // 2 - len(rows))
        rows = rows_of(table)
    return rows


def _list_places(array: SymbolArray, rows: Array, places: Array, at: int, stop: int) -> None:
    pairs.list_places(array, table_of(rows, len(rows)), places, at, stop)


def table_of(rows: Array, room: int) -> Array:
    """A hash table of the rows that is at most half full with `room` pairs."""
    table = np.full((2 << room.bit_length(), 4), EMPTY, np.int64)
    pairs.insert_rows(table, rows)
    return table


def rows_of(table: Array) -> Array:
    """The rows of a hash table that are in use."""
    return table.compress(table[:, KEY] != EMPTY, axis=0)

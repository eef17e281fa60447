"""The merge loop over weighted symbol sequences, and the index of pairs that it works on.

The index is a hash table of the pairs, with the count of each and a list of its places.
"""

import numpy as np

from tokenmill.storage.ragged import Array, offsets_of
from tokenmill.tokenizer.kernels import pairs
from tokenmill.tokenizer.kernels.pairs import (
    COUNT,
    EMPTY,
    KEY,
    PAIRS,
    PLACES,
    SIZE,
    START,
    Pairs,
    Scratch,
    SymbolArray,
)

# Room for the lists of new pairs, at least. Pages that stay untouched cost nothing.
SPARE_PLACES = 3 << 26


class Merger:
    """Merges pairs by their count. Call `best`, and then `merge` with a symbol in no word yet.

    Most pairs are too rare ever to be merged, so only those that reach `floor` are followed. Any
    floor gives the same merges: when no pair is left above it, it is lowered and all are recounted.
    """

    def __init__(self, array: SymbolArray, min_count: int, floor: int) -> None:
        self._array = array
        self._min_count = max(min_count, 1)
        self._scratch = Scratch(
            neighbours=np.empty((2, 0), array.symbols.dtype),
            tallies=np.zeros((len(array.spans), 2), np.int64),
            seen=np.empty(len(array.spans) + 1, np.int64),
        )
        self._use_index(_index_pairs(array, max(floor, self._min_count)))

    def best(self) -> tuple[int, int] | None:
        """Return the best pair, the lowest among equals, or None if none reaches `min_count`."""
        while True:
            key, size = self._take()
            floor = self._pairs.floor
            if key == EMPTY and floor == self._min_count:
                return None
            if key == EMPTY:
                floor = max(floor // 16, self._min_count)
            elif self._make_room(size):
                return key >> 32, key & 0xFFFFFFFF
            self._index_again(floor)

    def merge(self, left: int, right: int, new: int) -> int:
        """Replace the pair with the symbol `new` everywhere, and return that symbol's count."""
        return pairs.merge(self._array, self._pairs, self._scratch, left, right, new)

    def _take(self) -> tuple[int, int]:
        return pairs.take_best(self._pairs)[:2]

    def _index_again(self, floor: int) -> None:
        del self._pairs  # Or both indexes would be in memory at once.
        self._use_index(_index_pairs(self._array, floor))

    def _use_index(self, index: Pairs) -> None:
        self._pairs = index

    def _make_room(self, size: int) -> bool:
        """Prepare to merge `size` places. Return False if only a fresh index has room for it."""
        table, places, queue, used, floor = self._pairs
        if used[PLACES] + 2 * size > len(places):
            return False
        if size > self._scratch.neighbours.shape[1]:
            neighbours = np.empty((2, size), self._array.symbols.dtype)
            self._scratch = self._scratch._replace(neighbours=neighbours)
        needed = int(used[PAIRS]) + 2 * min(size, len(self._array.spans))
        if needed > len(queue):
            table = _table_of(_rows_of(table), needed)
            self._use_index(
                Pairs(table, places, np.resize(queue, (len(table) // 2, 2)), used, floor)
            )
        return True


def _index_pairs(array: SymbolArray, floor: int) -> Pairs:
    """Count all pairs, and list the places of each that reaches the floor."""
    rows, at = np.empty((0, 4), np.int64), 0
    while at < len(array.symbols) - 1:
        table = _table_of(rows, len(rows) + 1)
        at = pairs.count_pairs(array, table, at, len(table) // 2 - len(rows))
        rows = _rows_of(table)
    rows = rows[rows[:, COUNT] >= floor]
    # Sorted from best to worst, they are a heap already.
    rows = rows[np.lexsort((rows[:, KEY], -rows[:, COUNT]))]
    starts = offsets_of(rows[:, SIZE])
    listed, longest = int(starts[-1]), int(rows[:, SIZE].max(initial=0))
    # A merge lists two new places for each symbol that it removes, so this is ample.
    spare = min(max(SPARE_PLACES, len(array.symbols) // 2), 2 * listed) + 2 * longest
    places = np.empty(listed + spare, np.uint32)
    rows[:, START], rows[:, SIZE] = starts[:-1], 0
    table = _table_of(rows, len(rows))
    pairs.list_places(array, table, places)
    queue = np.empty((len(table) // 2, 2), np.int64)
    queue[: len(rows)] = rows[:, [COUNT, KEY]]
    return Pairs(table, places, queue, np.array([len(rows), listed, len(rows)], np.int64), floor)


def _table_of(rows: Array, room: int) -> Array:
    """Build a hash table of the rows that is at most half full with `room` pairs."""
    table = np.full((2 << room.bit_length(), 4), EMPTY, np.int64)
    pairs.insert_rows(table, rows)
    return table


def _rows_of(table: Array) -> Array:
    """Return the rows of a hash table that are in use."""
    return table.compress(table[:, KEY] != EMPTY, axis=0)

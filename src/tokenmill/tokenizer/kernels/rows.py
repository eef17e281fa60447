"""Cutting rows of bytes into words, and gathering many short rows."""

import numpy as np

from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.kernels.jit import PADDING, kernel, load_word, prefetch, store_word

_AHEAD = 16


def cut_between(text: Array, bounds: Array, apart: Array) -> Array:
    """Return the `bounds` without repeats, and one more between bytes with `apart[a, b]`."""
    finer = np.empty(bounds[-1] + 2, np.int64)
    return finer[: _cut_between(text, bounds, apart, finer)]


def no_longer_than(bounds: Array, size: int) -> Array:
    """Return the `bounds`, and one more after every `size` bytes of a longer word."""
    cuts = (np.diff(bounds) - 1) // size
    if not cuts.any():
        return bounds
    nth = np.arange(1, cuts.sum() + 1) - offsets_of(cuts)[:-1].repeat(cuts)
    return np.sort(np.concatenate([bounds, bounds[:-1].repeat(cuts) + nth * size]))


def gather(values: Array, offsets: Array, rows: Array) -> Ragged:
    """Do what `Ragged.take` does, but quickly, for `values` that end in `PADDING` spare bytes."""
    ends = np.empty(len(rows) + 1, np.int64)
    _add_lengths(offsets, rows, ends)
    taken = np.empty(ends[-1] + PADDING, values.dtype)
    _copy_rows(values.view(np.uint8), offsets, rows, values.itemsize, taken.view(np.uint8), ends)
    return Ragged(taken[:-PADDING], ends)


class GrowingRows:
    """A table of rows, which are added a few at a time and gathered by their numbers."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._values, self._offsets = np.empty(PADDING, dtype), np.zeros(1, np.int64)
        self.rows = 0

    @property
    def size(self) -> int:
        """The number of bytes in use."""
        return int(self._offsets[self.rows]) * self._values.itemsize

    def extend(self, new: Ragged) -> None:
        """Append rows."""
        used = int(self._offsets[self.rows])
        self._values = with_room(self._values, used, len(new.values) + PADDING)
        self._offsets = with_room(self._offsets, self.rows + 1, new.rows)
        self._values[used : used + len(new.values)] = new.values
        self._offsets[self.rows : self.rows + new.rows + 1] = new.offsets + used
        self.rows += new.rows

    def take(self, rows: Array) -> Ragged:
        """Return copies of these rows, in this order."""
        return gather(self._values, self._offsets, rows)


def with_room(array: Array, used: int, more: int) -> Array:
    """Return the array if it has room for `more` after the `used` elements, or a larger copy."""
    if used + more > len(array):
        array, old = np.empty(2 * used + more, array.dtype), array
        array[:used] = old[:used]
    return array


@kernel
def _cut_between(text: Array, bounds: Array, apart: Array, finer: Array) -> int:
    finer[0], found = 0, np.uint64(1)
    for row in range(len(bounds) - 1):
        for at in range(bounds[row] + 1, bounds[row + 1]):
            # We write it in any case, because a branch would miss at every word.
            finer[found] = at
            found += np.uint64(apart[text[np.uint64(at - 1)], text[np.uint64(at)]])
        finer[found] = bounds[row + 1]
        found += np.uint64(bounds[row] < bounds[row + 1])
    return int(found)


@kernel
def _add_lengths(offsets: Array, rows: Array, ends: Array) -> None:
    ends[0] = size = 0
    for index in range(len(rows)):
        row = np.uint64(rows[index])
        size += offsets[row + np.uint64(1)] - offsets[row]
        ends[index + 1] = size


@kernel
def _copy_rows(
    source: Array, offsets: Array, rows: Array, width: int, target: Array, ends: Array
) -> None:
    for index in range(len(rows)):
        prefetch(source, offsets[np.uint64(rows[min(index + _AHEAD, len(rows) - 1)])] * width)
        start, at = offsets[np.uint64(rows[index])] * width, ends[index] * width
        stop = ends[index + 1] * width
        # Nearly all rows fit in one step of sixteen bytes.
        while True:
            store_word(target, at, load_word(source, start))
            store_word(target, at + 8, load_word(source, start + 8))
            start, at = start + 16, at + 16
            if at >= stop:
                break

"""Counting and listing the pairs before any merge, when a square of cells can hold them all.

That is three times as quick as `pairs` with its hash table. The last row and column take the gaps.
"""

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import helper, kernel, prefetch
from tokenmill.tokenizer.training.kernels.pairs import COUNT, EMPTY, KEY, SIZE, START, run_of
from tokenmill.tokenizer.training.kernels.symbol_array import SymbolArray

LARGEST_ALPHABET = 1024


def suits(array: SymbolArray) -> bool:
    return array.alphabet <= LARGEST_ALPHABET and array.spans.max() == 1


def count(array: SymbolArray, at: int, stop: int) -> Array:
    """A row for every pair in a range of the array."""
    cells = np.zeros((array.alphabet + 1, array.alphabet + 1, 2), np.int64)
    _count(array, cells, at, stop)
    left, right = np.nonzero(cells[:-1, :-1, 1])
    rows = np.zeros((len(left), 4), np.int64)
    rows[:, KEY], rows[:, [COUNT, SIZE]] = left << 32 | right, cells[left, right]
    return rows


def list_places(array: SymbolArray, rows: Array, places: Array, at: int, stop: int) -> None:
    """Write the list of each of these pairs from its START on."""
    cursors = np.full((array.alphabet + 1, array.alphabet + 1), EMPTY, np.int64)
    cursors[rows[:, KEY] >> 32, rows[:, KEY] & 0xFFFFFFFF] = rows[:, START]
    _list_places(array.symbols, cursors, places, at, stop)


@kernel
def _count(array: SymbolArray, cells: Array, at: int, stop: int) -> None:
    run = 0
    while at < stop:
        run = run_of(array.run_ends, run, at)
        weight, end = array.run_weights[run], min(array.run_ends[run], stop)
        for place in range(at, end):
            left, right = _cell(array.symbols, place, len(cells) - 1)
            cells[left, right, 0] += weight
            cells[left, right, 1] += 1
        at = end


@kernel
def _list_places(symbols: Array, cursors: Array, places: Array, at: int, stop: int) -> None:
    for place in range(at, stop):
        left, right = _cell(symbols, place, len(cursors) - 1)
        cursor = cursors[left, right]
        if cursor != EMPTY:
            places[cursor], cursors[left, right] = place, cursor + 1
            prefetch(places, cursor + 16)


@helper
def _cell(symbols: Array, place: int, last: int) -> tuple[int, int]:
    return min(symbols[place], last), min(symbols[place + 1], last)

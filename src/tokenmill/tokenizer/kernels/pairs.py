"""The kernels of the merge loop: where each pair of neighbours lies, and merging one pair.

All words lie in one array of symbols, in which merging moves nothing. A word has a position for
each of its first symbols, and a gap on either side. A merged symbol covers `spans[symbol]`
positions and is written in the first and the last, so that both neighbours can find it. Words of
one weight lie together, so a position tells its weight.

A symbol is made by one merge only. So all places of a pair appear at once, when the younger of
its symbols is made, and its count can only fall afterwards. Its list of places is written once,
in rising order, and a place that no longer holds the pair is skipped when the list is read.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.kernels.jit import helper, kernel, prefetch

MAX_POSITIONS = 2**32 - 1
# The columns of `table`. A key is `left << 32 | right`, so keys sort as ties are broken.
KEY, COUNT, START, SIZE = range(4)
EMPTY = -1
# The entries of `used`.
PAIRS, PLACES, QUEUED = range(3)

_MIX = 0x2545F4914F6CDD1D
_AHEAD = 24


class SymbolArray(NamedTuple):
    """The words of the sample, with their weights, as the merge loop reads them."""

    symbols: Array
    spans: Array  # Its last index is the symbol that stands for a gap.
    run_ends: Array  # The words before `run_ends[i]`, back to the run before, ...
    run_weights: Array  # ... each weigh `run_weights[i]`.


class Pairs(NamedTuple):
    """The index of the pairs that the merge loop follows."""

    table: Array  # A hash table, with a row for each pair that has reached `floor`.
    places: Array  # The lists of all pairs: the first position of each occurrence.
    queue: Array  # A heap of (count, key). A count may be out of date, but never too low.
    used: Array
    floor: int


class Scratch(NamedTuple):
    """Working memory for one merge."""

    neighbours: Array  # Two rows: the symbols left and right of each merged place.
    tallies: Array  # For each neighbour its weight and its number of places; zero when idle.
    seen: Array  # The distinct neighbours.


def lay_out(words: Ragged, weights: Array, alphabets: Array, limit: int) -> SymbolArray:
    """Put the words into one array, in which no symbol will reach `limit`.

    A value `v` becomes `alphabets[0, v]` at the start of a word and `alphabets[1, v]` further on.
    Where that is negative it becomes a gap, which nothing merges across.
    """
    size = len(words.values) + words.rows + 1
    if size > MAX_POSITIONS:
        raise TokenmillError(
            "The sample's distinct pre-tokens hold over 4 GB of text. Lower the budgets."
        )
    symbols = np.full(size, limit, np.uint16 if limit < 1 << 16 else np.uint32)
    order = np.argsort(weights, kind="stable")
    _write_words(*words, np.where(alphabets < 0, limit, alphabets), order, symbols)
    run_weights, run_words = np.unique_counts(weights)
    run_sizes = np.add.reduceat(words.lengths[order] + 1, offsets_of(run_words)[:-1])
    return SymbolArray(symbols, np.ones(limit + 1, np.uint32), 1 + run_sizes.cumsum(), run_weights)


@kernel
def _write_words(
    values: Array, offsets: Array, alphabets: Array, order: Array, symbols: Array
) -> None:
    at = 0
    for word in order:
        at += 1  # Leave the gap before the word.
        for index in range(offsets[word], offsets[word + 1]):
            symbols[at] = alphabets[int(index > offsets[word]), values[index]]
            at += 1


@kernel
def count_pairs(array: SymbolArray, table: Array, at: int, room: int) -> int:
    """Count from `at` to the end, or until `room` pairs were new. Return where to go on."""
    symbols, spans, gap = array.symbols, array.spans, len(array.spans) - 1
    run = new = 0
    while at < len(symbols) - 1 and new < room:
        following = at + spans[symbols[at]]
        if symbols[at] != gap and symbols[following] != gap:
            key = key_of(symbols[at], symbols[following])
            slot = find(table, key)
            if table[slot, KEY] == EMPTY:
                table[slot, KEY], table[slot, COUNT], table[slot, SIZE] = key, 0, 0
                new += 1
            run = run_of(array.run_ends, run, at)
            table[slot, COUNT] += array.run_weights[run]
            table[slot, SIZE] += 1
        at = following
    return at


@kernel
def list_places(array: SymbolArray, table: Array, places: Array) -> None:
    """Write the list of each pair in the table from its START on. SIZE must begin at 0."""
    symbols, at = array.symbols, 0
    while at < len(symbols) - 1:
        following = at + array.spans[symbols[at]]
        slot = find(table, key_of(symbols[at], symbols[following]))
        if table[slot, KEY] != EMPTY:
            places[table[slot, START] + table[slot, SIZE]] = at
            prefetch(places, table[slot, START] + table[slot, SIZE] + 16)
            table[slot, SIZE] += 1
        at = following


@kernel
def insert_rows(table: Array, rows: Array) -> None:
    """Put each row into the hash table, under its key."""
    for row in range(len(rows)):
        slot = find(table, rows[row, KEY])
        for column in range(4):
            table[slot, column] = rows[row, column]


@kernel
def to_slots(table: Array, keys: Array) -> None:
    """Replace each key by its slot in the table."""
    for index, key in enumerate(keys):
        keys[index] = find(table, key)


@kernel
def take_best(pairs: Pairs) -> tuple[int, int, int]:
    """Take the best pair off the queue. Return its key, or EMPTY, its places and its count."""
    table, queue, used = pairs.table, pairs.queue, pairs.used
    while used[QUEUED]:
        score, key = queue[0, 0], queue[0, 1]
        slot = find(table, key)
        count = table[slot, COUNT]
        if pairs.floor <= count < score:
            _replace_top(queue, used[QUEUED], count, key)
            continue
        used[QUEUED] -= 1
        _replace_top(queue, used[QUEUED], queue[used[QUEUED], 0], queue[used[QUEUED], 1])
        if count == score:
            return key, table[slot, SIZE], count
    return EMPTY, 0, 0


@kernel
def merge(
    array: SymbolArray, pairs: Pairs, scratch: Scratch, left: int, right: int, new: int
) -> int:
    """Replace the pair by `new`, from left to right within a word. Return the count of `new`."""
    row = pairs.table[find(pairs.table, key_of(left, right))]
    places = pairs.places[row[START] : row[START] + row[SIZE]]
    row[SIZE] = row[COUNT] = 0
    array.spans[new] = array.spans[left] + array.spans[right]
    places = places[: _replace_pair(array, places, scratch.neighbours, left, right, new)]
    tallies = scratch.tallies
    # Right first: in `abab` the first merge makes (ab, a), which the second takes back.
    for side in range(1, -1, -1):
        beside = scratch.neighbours[side]
        others = scratch.seen[: _tally(array, tallies, scratch.seen, places, beside)]
        count = _update_pairs(array, pairs, tallies, others, side, right if side else left, new)
        _list_new_places(array, pairs, tallies, others, places, beside, side)
    return count


@kernel
def follow(
    array: SymbolArray, pairs: Pairs, scratch: Scratch, merges: Array
) -> tuple[int, int, int]:
    """Apply merges that were chosen on other words, as rows of (left, right, new).

    Every pair must be listed. It stops when a merge needs more room, and returns how many are done,
    the tokens that they saved, and the places of the next.
    """
    saved = 0
    for index in range(len(merges)):
        left, right, new = merges[index, 0], merges[index, 1], merges[index, 2]
        slot = find(pairs.table, key_of(left, right))
        if pairs.table[slot, KEY] == EMPTY:
            continue
        size = pairs.table[slot, SIZE]
        if (
            pairs.used[PLACES] + 2 * size > len(pairs.places)
            or pairs.used[PAIRS] + 2 * min(size, len(array.spans)) > len(pairs.queue)
            or size > scratch.neighbours.shape[1]
        ):
            return index, saved, size
        saved += merge(array, pairs, scratch, left, right, new)
    return len(merges), saved, 0


@helper
def _replace_pair(
    array: SymbolArray, places: Array, neighbours: Array, left: int, right: int, new: int
) -> int:
    """Merge at the places that still hold the pair, move those to the front and count them."""
    symbols, middle, span = array.symbols, array.spans[left], array.spans[new]
    merged = 0
    for index in range(len(places)):
        prefetch(symbols, places[min(index + _AHEAD, len(places) - 1)])
        at = places[index]
        if symbols[at] == left and symbols[at + middle] == right:
            # Overwriting the middle is what cancels the places listed for `right`.
            symbols[at] = symbols[at + middle] = symbols[at + span - 1] = new
            places[merged] = at
            neighbours[0, merged] = symbols[at - 1]
            neighbours[1, merged] = symbols[at + span]
            merged += 1
    return merged


@helper
def _tally(array: SymbolArray, tallies: Array, seen: Array, places: Array, beside: Array) -> int:
    """Sum by neighbour, so that the hash table is visited once for each and not for each place."""
    run = distinct = 0
    for index in range(len(places)):
        other = beside[index]
        seen[distinct] = other
        distinct += int(tallies[other, 1] == 0)
        run = run_of(array.run_ends, run, places[index])
        tallies[other, 0] += array.run_weights[run]
        tallies[other, 1] += 1
    return distinct


@helper
def _update_pairs(
    array: SymbolArray, pairs: Pairs, tallies: Array, others: Array, side: int, old: int, new: int
) -> int:
    """On one side of the merged places, each neighbour's pair with `old` becomes one with `new`."""
    table, total = pairs.table, 0
    for other in others:
        weight, size = tallies[other, 0], tallies[other, 1]
        total += weight
        tallies[other, 1] = EMPTY  # From here on: where the neighbour's next place goes.
        if other == len(array.spans) - 1:
            continue
        table[find(table, key_of(old, other) if side else key_of(other, old)), COUNT] -= weight
        if weight >= pairs.floor:
            tallies[other, 1] = pairs.used[PLACES]
            _add_pair(pairs, key_of(new, other) if side else key_of(other, new), weight, size)
    return total


@helper
def _list_new_places(
    array: SymbolArray,
    pairs: Pairs,
    tallies: Array,
    others: Array,
    places: Array,
    beside: Array,
    side: int,
) -> None:
    """Write the lists for which `_update_pairs` made room, and clear the tallies."""
    for index in range(len(places)):
        other = beside[index]
        if tallies[other, 1] != EMPTY:
            pairs.places[tallies[other, 1]] = places[index] - (0 if side else array.spans[other])
            tallies[other, 1] += 1
    for other in others:
        tallies[other, 0] = tallies[other, 1] = 0


@helper
def _add_pair(pairs: Pairs, key: int, count: int, size: int) -> None:
    row, queue, used = pairs.table[find(pairs.table, key)], pairs.queue, pairs.used
    row[KEY], row[COUNT], row[START], row[SIZE] = key, count, used[PLACES], size
    at = used[QUEUED]
    while at and beats(count, key, queue[(at - 1) >> 1, 0], queue[(at - 1) >> 1, 1]):
        queue[at, 0], queue[at, 1] = queue[(at - 1) >> 1, 0], queue[(at - 1) >> 1, 1]
        at = (at - 1) >> 1
    queue[at, 0], queue[at, 1] = count, key
    used[PAIRS] += 1
    used[PLACES] += size
    used[QUEUED] += 1


@helper
def _replace_top(queue: Array, size: int, score: int, key: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        last = min(child + 1, size - 1)
        child += beats(queue[last, 0], queue[last, 1], queue[child, 0], queue[child, 1])
        if not beats(queue[child, 0], queue[child, 1], score, key):
            break
        queue[at, 0], queue[at, 1] = queue[child, 0], queue[child, 1]
        at = child
    queue[at, 0], queue[at, 1] = score, key


@helper
def beats(score: int, key: int, other_score: int, other_key: int) -> bool:
    """Whether a pair ranks before another: by the higher score, and then by the lower key."""
    return score > other_score or (score == other_score and key < other_key)


@helper
def key_of(left: int, right: int) -> int:
    """Pack two symbols into a key of the table."""
    return left * (1 << 32) + right


@helper
def find(table: Array, key: int) -> int:
    """Return the key's slot, or the empty one where it belongs, whose count means nothing."""
    slot = (key ^ key >> 29) * _MIX >> 32 & (len(table) - 1)
    while table[slot, KEY] != key and table[slot, KEY] != EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@helper
def run_of(run_ends: Array, run: int, at: int) -> int:
    """Find the run of equal weights that holds a position, in doubling steps from `run` on."""
    while run_ends[run] <= at:
        step = 1
        while run + 2 * step < len(run_ends) and run_ends[run + 2 * step] <= at:
            step *= 2
        run += step
    return run

"""The kernels of the merge loop: where each pair of neighbours lies, and merging one pair.

A symbol is made by one merge only. So all places of a pair appear at once, when the younger of
its symbols is made, and its count can only fall afterwards. Its list of places is written once,
in rising order, and a place that no longer holds the pair is skipped when the list is read.
"""

from typing import NamedTuple

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import helper, kernel, prefetch
from tokenmill.tokenizer.training.kernels.symbol_array import SymbolArray

# The columns of `table`. A key is `left << 32 | right`, so keys sort as ties are broken.
KEY, COUNT, START, SIZE = range(4)
EMPTY = -1
# The entries of `used`.
PAIRS, PLACES, QUEUED = range(3)

_MIX = 0x2545F4914F6CDD1D
_AHEAD = 24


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


@kernel
def count_pairs(array: SymbolArray, table: Array, at: int, stop: int, room: int) -> int:
    """Count from `at` to `stop`, or until `room` pairs were new. Return where to go on."""
    symbols, spans, gap = array.symbols, array.spans, len(array.spans) - 1
    run, new, unmerged = 0, 0, _unmerged(spans)
    while at < stop and new < room:
        following = at + (1 if unmerged else spans[symbols[at]])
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
def list_places(array: SymbolArray, table: Array, places: Array, at: int, stop: int) -> None:
    """Write the list of each pair in the table from its START on. SIZE must begin at 0."""
    symbols, unmerged = array.symbols, _unmerged(array.spans)
    while at < stop:
        following = at + (1 if unmerged else array.spans[symbols[at]])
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
    return _merge_pair(array, pairs, scratch, left, right, new)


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
        saved += _merge_pair(array, pairs, scratch, left, right, new)
    return len(merges), saved, 0


@helper
def _merge_pair(
    array: SymbolArray, pairs: Pairs, scratch: Scratch, left: int, right: int, new: int
) -> int:
    start, stop = take_places(array, pairs, left, right, new)
    merged = replace_pair(array, pairs.places[start:stop], scratch.neighbours, 0, left, right, new)
    places, tallies = pairs.places[start : start + merged], scratch.tallies
    # Right first: in `abab` the first merge makes (ab, a), which the second takes back.
    for side in range(1, -1, -1):
        beside = scratch.neighbours[side]
        others = scratch.seen[: tally(array, tallies, scratch.seen, places, beside)]
        count = update_pairs(array, pairs, tallies, others, side, right if side else left, new)
        list_new_places(array, pairs, tallies, others, places, beside, side)
    return count


@helper
def take_places(
    array: SymbolArray, pairs: Pairs, left: int, right: int, new: int
) -> tuple[int, int]:
    """Retire a pair in favour of `new`, and return the bounds of its list in `places`."""
    row = pairs.table[find(pairs.table, key_of(left, right))]
    start, stop = row[START], row[START] + row[SIZE]
    row[SIZE] = row[COUNT] = 0
    array.spans[new] = array.spans[left] + array.spans[right]
    return start, stop


@helper
def replace_pair(
    array: SymbolArray,
    places: Array,
    neighbours: Array,
    first: int,
    left: int,
    right: int,
    new: int,
) -> int:
    """Merge at the places that still hold the pair, move those to the front and count them.

    Their neighbours go into `neighbours` from column `first` on.
    """
    symbols, middle, span = array.symbols, array.spans[left], array.spans[new]
    merged = 0
    for index in range(len(places)):
        prefetch(symbols, places[min(index + _AHEAD, len(places) - 1)])
        at = places[index]
        if symbols[at] == left and symbols[at + middle] == right:
            # Overwriting the middle is what cancels the places listed for `right`.
            symbols[at] = symbols[at + middle] = symbols[at + span - 1] = new
            places[merged] = at
            neighbours[0, first + merged] = symbols[at - 1]
            neighbours[1, first + merged] = symbols[at + span]
            merged += 1
    return merged


@helper
def _unmerged(spans: Array) -> bool:
    """Whether nothing is merged yet, so that a scan need not wait for each symbol's span."""
    widest = 1
    for span in spans:
        widest = max(widest, span)
    return widest == 1


@helper
def tally(array: SymbolArray, tallies: Array, seen: Array, places: Array, beside: Array) -> int:
    """Sum by neighbour, so that the hash table is visited once for each and not for each place."""
    run = distinct = 0
    for index in range(len(places)):
        other = beside[index]
        seen[distinct] = other
        distinct += tallies[other, 1] == 0
        run = run_of(array.run_ends, run, places[index])
        tallies[other, 0] += array.run_weights[run]
        tallies[other, 1] += 1
    return distinct


@helper
def update_pairs(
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
def list_new_places(
    array: SymbolArray,
    pairs: Pairs,
    tallies: Array,
    others: Array,
    places: Array,
    beside: Array,
    side: int,
) -> None:
    """Write the lists for which `update_pairs` made room, and clear the tallies."""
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

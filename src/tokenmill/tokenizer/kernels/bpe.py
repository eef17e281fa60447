"""Encoding with BPE: from words to their first symbols, and from those through the merges.

The ranks of the merges are in a hash table. A 64-bit slot holds a pair of ids and its rank.
"""

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import ABSENT, helper, kernel
from tokenmill.tokenizer.kernels.split import character_at

ID_BITS = 20
_NO_MERGE = (1 << 63) - 1
_PLACE = (1 << 32) - 1
_RANK_BITS = 23
_RANK_MASK = (1 << _RANK_BITS) - 1
_MIX = 0x2545F4914F6CDD1D


@kernel
def spell(
    characters: Array,
    byte_ids: Array,
    fused_id: int,
    whole: Array,
    text: Array,
    starts: Array,
    stops: Array,
    ids: Array,
    offsets: Array,
) -> None:
    """Write each word's id in `whole` if it has one, or else its characters' or bytes' ids.

    A byte-level model has no `characters`. An ABSENT byte is dropped, and `fused_id` never
    follows itself.
    """
    size = 0
    for word in range(len(starts)):
        at, stop = starts[word], stops[word]
        if len(whole) and whole[word] != ABSENT:
            ids[size], size, at = whole[word], size + 1, stop
        while at < stop:
            end, token = stop, ABSENT
            if len(characters):
                code, width = character_at(text, at)
                end, token = min(at + width, stop), characters[min(code, len(characters) - 1)]
            if token != ABSENT:
                ids[size], size = token, size + 1
            else:
                for byte in text[at:end]:
                    token = byte_ids[byte]
                    repeats = token == fused_id and size > offsets[word] and ids[size - 1] == token
                    ids[size], size = token, size + (token != ABSENT and not repeats)
            at = end
        offsets[word + 1] = size


@kernel
def merge(
    ranks: Array, results: Array, joinable: Array, scratch: Array, ids: Array, offsets: Array
) -> None:
    """Apply the merges to each row of ids in place: the lowest rank first, then the leftmost.

    `ranks` maps a pair to its index in `results`. Neighbours that have no bit in `joinable`
    never end up in one token, so the runs between them are merged one by one. `scratch` has four
    numbers for each id of the longest row.
    """
    size = start = 0
    for row in range(1, len(offsets)):
        stop = offsets[row]
        while start < stop:
            end = start + 1
            while end < stop and _is_joinable(joinable, _pair(ids[end - 1], ids[end])):
                end += 1
            if end == start + 1:
                ids[size], size = ids[start], size + 1
            else:
                size += _merge_run(ranks, results, scratch, ids[start:end], ids[size:])
            start = end
        offsets[row] = size


@kernel
def set_joinable(joinable: Array, pairs: Array) -> None:
    """Set a bit for each pair. Another pair may share the bit, which only costs time."""
    for pair in pairs:
        bit = _hash(pair, 8 * len(joinable))
        joinable[bit >> 3] |= 1 << (bit & 7)


@helper
def _is_joinable(joinable: Array, pair: int) -> bool:
    bit = _hash(pair, 8 * len(joinable))
    return bool(joinable[np.uint64(bit >> 3)] >> (bit & 7) & 1)


@helper
def _merge_run(ranks: Array, results: Array, scratch: Array, run: Array, merged: Array) -> int:
    """Put the run's tokens in `merged`, which may overlap it, and return how many they are.

    The candidates are the leaves of a tournament tree, whose root is the next merge.
    """
    size = len(run)
    tree, before, after = scratch, scratch[2 * size :], scratch[3 * size :]
    for at in range(size):
        before[at], after[at] = at - 1, at + 1
        tree[size + at] = _candidate(ranks, run, at, at + 1)
    for node in range(size - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    while tree[1] != _NO_MERGE:
        at = tree[1] & _PLACE
        run[at], gone = results[tree[1] >> 32], after[at]
        after[at] = following = after[gone]
        if following < size:
            before[following] = at
        _update_leaf(tree, size + gone, _NO_MERGE)
        _update_leaf(tree, size + at, _candidate(ranks, run, at, following))
        if at:
            _update_leaf(tree, size + before[at], _candidate(ranks, run, before[at], at))
    at = count = 0
    while at < size:
        merged[count], count, at = run[at], count + 1, after[at]
    return count


@helper
def _candidate(ranks: Array, run: Array, left: int, right: int) -> int:
    if right == len(run):
        return _NO_MERGE
    rank = _rank_of(ranks, _pair(run[np.uint64(left)], run[np.uint64(right)]))
    return _NO_MERGE if rank == ABSENT else rank << 32 | left


@helper
def _update_leaf(tree: Array, node: int, candidate: int) -> None:
    """Change a leaf of the tournament tree, and the winners above it."""
    tree[np.uint64(node)] = candidate
    while node > 1:
        candidate = min(candidate, tree[np.uint64(node ^ 1)])
        node >>= 1
        tree[np.uint64(node)] = candidate


@helper
def _pair(left: int, right: int) -> int:
    return left << ID_BITS | right


def pair_ranks(keys: Array) -> Array:
    """Build the table that gives each pair's index in `keys`, or its last if it has several."""
    slots = np.full(4 << len(keys).bit_length(), ABSENT, np.int64)
    _insert_ranks(slots, keys)
    return slots


@kernel
def _insert_ranks(slots: Array, keys: Array) -> None:
    for index in range(len(keys)):
        slots[_slot(slots, keys[index])] = keys[index] << _RANK_BITS | index


@helper
def _hash(key: int, size: int) -> int:
    """Return a place for the key among `size` places, which is a power of two."""
    return (key * _MIX >> 36) & (size - 1)


@helper
def _rank_of(slots: Array, key: int) -> int:
    entry: int = slots[np.uint64(_slot(slots, key))]
    return ABSENT if entry == ABSENT else entry & _RANK_MASK


@helper
def _slot(slots: Array, key: int) -> int:
    slot = _hash(key, len(slots))
    while slots[np.uint64(slot)] != ABSENT and slots[np.uint64(slot)] >> _RANK_BITS != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot

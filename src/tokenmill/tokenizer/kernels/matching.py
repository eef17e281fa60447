"""Matching a trie's tokens in a text: added tokens, WordPiece and Unigram.

The trie is a double array, in which a step costs one read. Each row is a node. Its child for a byte
is row `base + byte`, if that row names it as its parent. The first 256 rows are nobody's children,
so a leaf's base is 0.

The two models take word `i` from `text[starts[i]:stops[i]]`, and put its ids in
`ids[offsets[i]:offsets[i + 1]]`. They set `flags` for the bytes of the text.
"""

import numpy as np

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.kernels.jit import ABSENT, helper, kernel

# A byte's flag says that no token spells it, or that a WordPiece token starts with it.
UNKNOWN, STARTS_TOKEN = 1, 2
ROOT = 0
_BASE, _PARENT, _TOKEN = range(3)
_BYTES = 256


def build_trie(vocab: dict[bytes, int]) -> Array:
    """Build the trie of a vocabulary."""
    tokens = sorted(vocab)
    text, offsets = Ragged.from_bytes(tokens)
    ids = np.fromiter(map(vocab.__getitem__, tokens), np.int64)
    stack, labels = np.empty((len(ids) + 1, 4), np.int64), np.empty(_BYTES, np.int64)
    size = len(text) // 2
    while True:
        trie = np.tile(np.array([0, ABSENT, ABSENT], np.int32), (size + 4 * _BYTES, 1))
        if used := _build(trie, text.copy(), offsets, ids, stack, labels):
            return trie[:used].copy()
        size = 2 * len(trie)


def walk(trie: Array, text: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return the node that each word leads to and the token that it is. Each may be ABSENT."""
    nodes = np.empty(len(starts), np.int64)
    _walk(trie, text, starts, stops, nodes)
    return nodes, np.where(nodes == ABSENT, ABSENT, trie[nodes, _TOKEN])


@helper
def _child(trie: Array, node: int, byte: int) -> int:
    row: int = trie[np.uint64(node), _BASE] + byte
    return row if trie[np.uint64(row), _PARENT] == node else ABSENT


@helper
def _token_at(trie: Array, node: int) -> int:
    token: int = trie[np.uint64(node), _TOKEN]
    return token


@kernel
def _walk(trie: Array, text: Array, starts: Array, stops: Array, nodes: Array) -> None:
    for word in range(len(starts)):
        node, at = ROOT, starts[word]
        while at < stops[word] and node != ABSENT:
            node, at = _child(trie, node, text[at]), at + 1
        nodes[word] = node


@kernel
def _build(
    trie: Array, text: Array, offsets: Array, ids: Array, stack: Array, labels: Array
) -> int:
    """Place the sorted tokens. Return how many rows a search may read, or 0 if they do not fit.

    The `stack` has each node that waits: its row, its range of tokens and its depth.
    """
    waiting = _push(stack, 0, ROOT, 0, len(ids), 0)
    first_free = top = _BYTES
    while waiting:
        waiting -= 1
        node, first, last, depth = stack[waiting]
        if first < last and offsets[first] + depth == offsets[first + 1]:
            trie[node, _TOKEN], first = ids[first], first + 1
        if first == last:
            continue
        if top + 2 * _BYTES > len(trie):
            return 0
        count = 0
        for token in range(first, last):
            byte = text[offsets[token] + depth]
            if not count or byte != labels[count - 1]:
                labels[count], count = byte, count + 1
        while trie[first_free, _PARENT] != ABSENT:
            first_free += 1
        # An only child fills a gap. Searching the gaps for more would take too long.
        start = first_free if count == 1 else max(first_free, top - _BYTES)
        trie[node, _BASE] = base = _free_base(trie, labels[:count], start - labels[0])
        top = max(top, base + labels[count - 1] + 1)
        for byte in labels[:count]:
            stop = first
            while stop < last and text[offsets[stop] + depth] == byte:
                stop += 1
            trie[base + byte, _PARENT] = node
            waiting, first = _push(stack, waiting, base + byte, first, stop, depth + 1), stop
    return top + _BYTES


@helper
def _free_base(trie: Array, labels: Array, base: int) -> int:
    """Return the first base from `base` on that has a free row for each label."""
    index = 0
    while index < len(labels):
        is_free = trie[base + labels[index], _PARENT] == ABSENT
        base, index = (base, index + 1) if is_free else (base + 1, 0)
    return base


@helper
def _push(stack: Array, size: int, node: int, first: int, last: int, depth: int) -> int:
    stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3] = node, first, last, depth
    return size + 1


@kernel
def find_tokens(trie: Array, firsts: Array, text: Array, rows: Array, matches: Array) -> int:
    """List the start, end and id of each row's leftmost longest matches, and return how many.

    `firsts` says which bytes can start a token.
    """
    found = 0
    for row in range(len(rows) - 1):
        at, stop = rows[row], rows[row + 1]
        while at < stop:
            if firsts[text[np.uint64(at)]]:
                token, end = _longest(trie, ROOT, text, at, stop)
                if token != ABSENT:
                    matches[found, 0], matches[found, 1], matches[found, 2] = at, end, token
                    found, at = found + 1, end - 1
            at += 1
    return found


@kernel
def longest_match(
    trie: Array,
    continuation: int,
    most_characters: int,
    byte_level: bool,
    unknown_id: int,
    text: Array,
    starts: Array,
    stops: Array,
    ids: Array,
    offsets: Array,
    flags: Array,
) -> None:
    """Encode with WordPiece. Matches after a word's first begin at the node `continuation`."""
    size = 0
    for word in range(len(starts)):
        at, stop, node = starts[word], stops[word], ROOT
        characters = 0
        for byte in text[at:stop]:
            characters += byte_level | (byte & 0xC0 != 0x80)
        while at < stop and node != ABSENT and characters <= most_characters:
            flags[at] = STARTS_TOKEN
            token, at = _longest(trie, node, text, at, stop)
            ids[size], size = token, size + 1
            node = ABSENT if token == ABSENT else continuation
        if at < stop:
            ids[offsets[word]], size = unknown_id, offsets[word] + 1
            for index in range(starts[word], stop):
                flags[index] = UNKNOWN
        offsets[word + 1] = size


@kernel
def best_path(
    trie: Array,
    scores: Array,
    unknown_score: float,
    unknown_id: int,
    byte_ids: Array,
    best: Array,
    last: Array,
    text: Array,
    starts: Array,
    stops: Array,
    ids: Array,
    offsets: Array,
    flags: Array,
) -> None:
    """Encode with Unigram. An unknown character is spelt with `byte_ids`, unless that is empty."""
    size = 0
    for word in range(len(starts)):
        letters = text[starts[word] : stops[word]]
        _score(trie, scores, unknown_score, letters, best, last)
        # The path is read from its end, and then turned round.
        end, first = len(letters), size
        while end > 0:
            start, token = last[end, 0], last[end, 1]
            if token != ABSENT:
                ids[size], size = token, size + 1
            elif len(byte_ids):
                for index in range(end - 1, start - 1, -1):
                    ids[size], size = byte_ids[letters[index]], size + 1
            else:
                if size == first or ids[size - 1] != unknown_id:
                    ids[size], size = unknown_id, size + 1
                for index in range(start, end):
                    flags[starts[word] + index] = UNKNOWN
            end = start
        for index in range((size - first) // 2):
            ids[first + index], ids[size - 1 - index] = ids[size - 1 - index], ids[first + index]
        offsets[word + 1] = size


@helper
def _score(
    trie: Array,
    scores: Array,
    unknown_score: float,
    word: Array,
    best: Array,
    last: Array,
) -> None:
    """Find each prefix's `best` score, and the start and id of its `last` token."""
    best[0] = 0.0
    for end in range(1, len(word) + 1):
        best[end] = -np.inf
    start = 0
    while start < len(word):
        after = start + 1
        while after < len(word) and word[after] & 0xC0 == 0x80:
            after += 1
        node, known = ROOT, False
        for end in range(start + 1, len(word) + 1):
            node = _child(trie, node, word[end - 1])
            if node == ABSENT:
                break
            token = _token_at(trie, node)
            if token != ABSENT:
                known |= end == after
                _offer(best, last, start, end, token, scores[token])
        if not known:
            _offer(best, last, start, after, ABSENT, unknown_score)
        start = after


@helper
def _offer(best: Array, last: Array, start: int, end: int, token: int, score: float) -> None:
    """Keep a path if it is better. Of equal paths the first stays, as in the reference."""
    if best[start] + score > best[end]:
        best[end], last[end, 0], last[end, 1] = best[start] + score, start, token


@helper
def _longest(trie: Array, node: int, text: Array, start: int, stop: int) -> tuple[int, int]:
    """Return the id and end of the longest match from `node` on, or else ABSENT and `start`."""
    token, end = ABSENT, start
    for at in range(start, stop):
        node = _child(trie, node, text[at])
        if node == ABSENT:
            break
        if _token_at(trie, node) != ABSENT:
            token, end = _token_at(trie, node), at + 1
    return token, end

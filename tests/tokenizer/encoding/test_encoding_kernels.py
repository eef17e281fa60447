"""Each kernel of the encoder against a plain, slow twin."""

import itertools
import random

import numpy as np
import pytest

from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.encoding.kernel_models import WordSpans
from tokenmill.tokenizer.kernels import bpe, matching
from tokenmill.tokenizer.kernels.rows import GrowingRows, cut_between
from tokenmill.tokenizer.kernels.split import padded
from tokenmill.tokenizer.kernels.word_table import WordCache

UNKNOWN = 999
pytestmark = pytest.mark.parametrize("seed", range(4))


def strings(rng, count, longest, letters="abé日"):
    return ["".join(rng.choices(letters, k=rng.randint(1, longest))) for _ in range(count)]


def vocabulary(rng):
    return {token: index for index, token in enumerate(dict.fromkeys(strings(rng, 25, 3)))}


def trie_of(vocab):
    return matching.build_trie({token.encode(): index for token, index in vocab.items()})


def as_words(texts):
    values, offsets = Ragged.from_texts(texts)
    return WordSpans(padded(values), offsets[:-1], offsets[1:])


def as_lists(values, offsets):
    return [values[start:stop].tolist() for start, stop in itertools.pairwise(offsets)]


def run(kernel, options, texts, *more):
    words = as_words(texts)
    ids, offsets, _ = words.room_for_ids()
    kernel(*options, *words, ids, offsets, *more)
    return as_lists(ids, offsets)


def test_merge(seed):
    rng = random.Random(seed)
    pairs = rng.sample(list(itertools.product(range(6), repeat=2)), 14)
    results = [rng.randrange(6) for _ in pairs]

    def twin(row):
        while found := [
            (pairs.index(p), i) for i, p in enumerate(itertools.pairwise(row)) if p in pairs
        ]:
            rank, at = min(found)
            row = [*row[:at], results[rank], *row[at + 2 :]]
        return row

    rows = [rng.choices(range(6), k=rng.choice([0, 1, 2, 3, 9, 70])) for _ in range(80)]
    ids, offsets = np.int32(sum(rows, [])), np.cumsum([0, *map(len, rows)])  # noqa: RUF017
    ranks = bpe.pair_ranks(np.array([left << bpe.ID_BITS | right for left, right in pairs]))
    bpe.merge(ranks, np.array(results), np.uint8([255]), np.empty(280, np.int64), ids, offsets)
    assert as_lists(ids, offsets) == list(map(twin, rows))


def test_spell(seed):
    known = {"a": 300, "日": 301}
    characters = np.full(0x110000, -1, np.int32)
    characters[list(map(ord, known))] = list(known.values())
    byte_ids = np.arange(256, dtype=np.int32)
    byte_ids[ord("b")] = -1

    def twin(word):
        parts = ([known[c]] if c in known else c.encode() for c in word.replace("b", ""))
        return list(itertools.chain(*parts))

    texts = strings(random.Random(seed), 80, 6, "abé日😀")
    options = characters, byte_ids, -1, np.zeros(0, np.int32)
    assert run(bpe.spell, options, texts) == list(map(twin, texts))


def test_trie(seed):
    rng = random.Random(seed)
    words = [rng.randbytes(rng.randint(0, 3)) for _ in range(2 * 12**seed)]
    vocab = {word: index for index, word in enumerate(words[::2])}
    values, offsets = Ragged.from_bytes(words)
    nodes, tokens = matching.walk(
        matching.build_trie(vocab), padded(values), offsets[:-1], offsets[1:]
    )
    prefixes = {word[:size] for word in vocab for size in range(4)}
    assert (nodes >= 0).tolist() == [word in prefixes for word in words]
    assert tokens.tolist() == [vocab.get(word, -1) for word in words]


def test_longest_match(seed):
    rng = random.Random(seed)
    vocab, texts = vocabulary(rng), strings(rng, 200, 7)

    def twin(word):
        ids, rest = [], word
        while token := max(filter(rest.startswith, vocab), key=len, default=""):
            ids, rest = [*ids, vocab[token]], rest[len(token) :]
        return [UNKNOWN] if rest or len(word) > 6 else ids

    options = trie_of(vocab), matching.ROOT, 6, False, UNKNOWN
    flags = np.zeros(9000, np.uint8)
    assert run(matching.longest_match, options, texts, flags) == list(map(twin, texts))
    unknown = "".join(text for text in texts if twin(text) == [UNKNOWN])
    assert np.sum(flags == matching.UNKNOWN) == len(unknown.encode())


def test_best_path(seed):
    rng = random.Random(seed)
    vocab, texts = vocabulary(rng), strings(rng, 200, 7)
    # Whole numbers, so that paths tie only if they have the same tokens.
    scores = np.array([-float(rng.randrange(10**9)) for _ in vocab])

    def paths(word):
        heads = [*filter(word.startswith, vocab), *({word[0]} - vocab.keys())] if word else []
        return [[head, *rest] for head in heads for rest in paths(word[len(head) :])] or [[]]

    def twin(word):
        def score(path):
            # Of equal paths, the one whose last tokens are longest.
            total = sum(scores[vocab[token]] if token in vocab else -1e10 for token in path)
            return total, [len(token) for token in reversed(path)]

        ids = [vocab.get(token, UNKNOWN) for token in max(paths(word), key=score)]
        return [b for a, b in itertools.pairwise([None, *ids]) if (a, b) != (UNKNOWN, UNKNOWN)]

    lattice = np.empty(30), np.empty((30, 2), np.int64)
    options = trie_of(vocab), scores, -1e10, UNKNOWN, np.zeros(0, np.int32), *lattice
    assert run(matching.best_path, options, texts, np.zeros(9000, np.uint8)) == list(
        map(twin, texts)
    )


def test_find_tokens(seed):
    rng = random.Random(seed)
    vocab = {token: index for index, token in enumerate(["ab", "aba", "ba", "c"])}
    texts, expected, at = strings(rng, 50, 9, "aabbcd"), [], 0
    for rest in texts:
        while rest:
            token = max(filter(rest.startswith, vocab), key=len, default="")
            expected += [[at, at + len(token), vocab[token]]] if token else []
            at, rest = at + (len(token) or 1), rest[len(token) or 1 :]
    (values, rows), matches = Ragged.from_texts(texts), np.empty((500, 3), np.int64)
    found = matching.find_tokens(trie_of(vocab), np.ones(256, bool), padded(values), rows, matches)
    assert matches[:found].tolist() == expected


def test_cut_between(seed):
    rng = np.random.default_rng(seed)
    text, apart = rng.integers(0, 256, 200, np.uint8), rng.random((256, 256)) < seed / 3
    bounds = np.array([0, 0, 1, 90, 90, 200, 200])
    expected = {*bounds, *(at for at in range(1, 200) if apart[text[at - 1], text[at]])}
    assert cut_between(text, bounds, apart).tolist() == sorted(expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_growing_rows(seed, dtype):
    rng, table, rows = random.Random(seed), GrowingRows(dtype), []
    for _ in range(20):
        new = [rng.randbytes(rng.choice([0, 1, 4, 16, 17, 50])) for _ in range(5)]
        table.extend(Ragged.from_bytes(new))
        rows += new
        chosen = rng.choices(range(len(rows)), k=30)
        assert as_lists(*table.take(np.array(chosen))) == [list(rows[row]) for row in chosen]


def test_word_cache(seed):
    rng, asked = random.Random(seed), []

    def own_bytes(text, bounds):
        asked.extend(map(bytes, as_lists(text, bounds)))
        return Ragged(text[: bounds[-1]], bounds), np.diff(bounds) % 3

    cache, pool = WordCache(own_bytes), strings(rng, 300, 20, "aaaaaaa\0")
    for _ in range(5):
        words = [word.encode() for word in rng.choices(pool, k=200)]
        values, bounds = Ragged.from_bytes(words)
        ids, lost = cache.encode(padded(values), bounds)
        assert list(map(bytes, as_lists(*ids))) == words
        assert lost == sum(len(word) % 3 for word in words)
    assert len(asked) == len(set(asked))

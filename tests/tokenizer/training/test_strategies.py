"""Each strategy against a twin that follows docs/training-algorithm.md and recounts everything."""

import json
import math
import random
import re
from collections import Counter
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from tokenizers import Tokenizer

from support.awkward_text import awkward_texts
from tokenmill.settings.tokenizer import SPECIAL_TOKENS, UNK, TokenizerSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.components import BYTE_SYMBOLS, splitter
from tokenmill.tokenizer.kernels import scores
from tokenmill.tokenizer.kernels.pairs import lay_out
from tokenmill.tokenizer.training import kinds, learn, merge, strategy
from tokenmill.tokenizer.training.kinds import trainer_for
from tokenmill.tokenizer.training.run import train_texts

STRATEGIES = ["bpe", "frequency", "entropy", "context", "likelihood"]


def log(number):
    shift = max(number.bit_length() - 16, 0)
    return round(math.log2(number >> shift) * 2**16) + shift * 2**16


def score(name, n, left, right, total, words):
    if name == "entropy":
        return n * (log(n) + log(total) - log(left) - log(right))
    if name == "likelihood":
        inverse = math.floor(Fraction(left * right, n) * 2**16)
        return -min(inverse, 2**62) if left * right < 2**62 else -(2**62)
    return n * words.bit_length() if name == "context" else n


def best_pair(words, name, min_count, allowed=lambda pair: True):
    pairs, symbols, holders = Counter(), Counter(), Counter()
    for word, weight in words:
        weight = math.isqrt(weight) if name == "frequency" else weight
        holders.update(set(pairwise(word)))
        for symbol in word:
            symbols[symbol] += weight
        for pair in pairwise(word):
            pairs[pair] += weight
    total = symbols.total()
    ranked = sorted(
        (-score(name, n, symbols[a], symbols[b], total, holders[a, b]), a, b)
        for (a, b), n in pairs.items()
        if n >= min_count
    )
    return next(((a, b) for _, a, b in ranked if allowed((a, b))), None)


def apply(words, pair, new):
    for word, _ in words:
        for at in range(len(word) if pair[0] in word else 0):
            if tuple(word[at : at + 2]) == pair:
                word[at : at + 2] = [new]


@pytest.mark.parametrize("name", STRATEGIES)
def test_the_loop_equals_its_twin_with_any_floor_weights_and_room(monkeypatch, name):
    monkeypatch.setattr(merge, "SPARE_PLACES", 0)
    for seed in range(30):
        rng = random.Random(seed)
        letters, min_count = rng.randint(1, 5), rng.choice([1, 2, 5])
        rows = [rng.choices(range(letters), k=rng.randint(0, 12)) for _ in range(seed + 1)]
        most = rng.choice([1, 4, 3000, 2**27, 2**31])
        weights = [rng.choice([1, most, rng.randint(1, most)]) for _ in rows]
        array = lay_out(
            Ragged.from_bytes(list(map(bytes, rows))),
            strategy.word_weights(name, np.array(weights)),
            np.array([range(5)] * 2),
            rng.choice([400, 70_000]),
        )
        if name in ("entropy", "context"):
            kind = getattr(scores, name.upper())
            merger = strategy.ScoredMerger(array, min_count, rng.choice([0, 9, most]), kind)
        else:
            merger = strategy.merger_for(name, array, min_count)
        words = list(zip(rows, weights, strict=True))
        for new in range(5, 400):
            pair = merger.best()
            assert pair == best_pair(words, name, min_count), (seed, new)
            if pair is None:
                break
            merger.merge(*pair, new)
            apply(words, pair, new)


def test_no_logarithm_is_near_enough_to_a_half_for_a_processor_to_round_it_otherwise():
    exact = np.log2(np.arange(1, 2**16)) * 2**16
    assert np.abs(exact - scores.log_table()[1:]).max() < 0.5 - 1e-7


def test_square_roots_are_exact_where_floats_are_not():
    numbers = [root * root + step for root in (1, 2**26 + 1, 2**31 - 1) for step in (-1, 0, 1)]
    assert strategy.word_weights("frequency", np.array(numbers)).tolist() == list(
        map(math.isqrt, numbers)
    )


def pretokens(texts, settings):
    split = splitter(None, trainer_for(settings).pre_tokenizer()).pre_tokenizer.pre_tokenize_str
    return Counter(piece for text in texts for piece, _ in split(text))


def slow_tokens(tokens, words, settings, size, allowed=bool):
    """Grows `tokens` to `size`, and returns the merged pairs."""
    skip, merges = 2 * (settings.model == "wordpiece"), []

    def spelling(pair):
        return tokens[pair[0]] + tokens[pair[1]][skip:]

    while len(tokens) < size and (
        pair := best_pair(words, settings.strategy, 2, lambda pair: allowed(spelling(pair)))
    ):
        apply(words, pair, len(tokens))
        tokens.append(spelling(pair))
        merges.append(pair)
    return merges


@pytest.mark.parametrize("name", STRATEGIES)
def test_wordpiece_equals_its_twin(name):
    texts = [*awkward_texts(1, 25), "### a#b " + "ab" * 200]
    settings = TokenizerSettings(
        model="wordpiece",
        strategy=name,
        oov="approximation",
        special_tokens=(*SPECIAL_TOKENS, UNK),
        vocab_size=330,
    )
    counts = pretokens(texts, settings)
    alphabet = sorted(set("".join(counts)))
    tokens = [*settings.special_tokens, *alphabet, *("##" + symbol for symbol in alphabet)]
    words = [
        ([tokens.index("##" * (at > 0) + symbol) for at, symbol in enumerate(word)], weight)
        for word, weight in counts.items()
    ]
    assert len(slow_tokens(tokens, words, settings, 330)) > 30
    trained = train_texts(lambda: [Ragged.from_texts(texts)], settings, "fast", 1)
    assert list(trained["model"]["vocab"]) == tokens


@pytest.mark.parametrize(
    ("name", "split"),
    list(zip(STRATEGIES, ["gpt2", "llama3", "qwen3", "qwen3.5", "o200k"], strict=True)),
)
def test_superword_equals_its_twin(monkeypatch, name, split):
    monkeypatch.setattr(learn, "_PART", 100)
    texts = [*awkward_texts(2, 12), *(f"a b c d e f {n} <|q|>{n}<|q|>" for n in range(40))]
    options = {"strategy": name, "pretokenizer": split, "vocab_size": 340}
    settings = TokenizerSettings(model="superword", **options)
    trained = train_texts(lambda: [Ragged.from_texts(texts)], settings, "fast", 2)

    def allowed(token):
        return token not in SPECIAL_TOKENS and len(re.findall("[^ĠĊĉč]+", token)) <= 4

    def spelt(counts):
        return [(list(map(tokens.index, word)), weight) for word, weight in counts.items()]

    tokens = list(trained["model"]["vocab"])[:262]
    words, phrases = (spelt(pretokens(texts, s)) for s in (TokenizerSettings(**options), settings))
    switch = 262 + 78 * kinds.ORDINARY_PERCENT // 100
    for new, pair in enumerate(slow_tokens(tokens, words, settings, switch), 262):
        apply(phrases, pair, new)
    assert len(slow_tokens(tokens, phrases, settings, 340, allowed)) > 10
    assert list(trained["model"]["vocab"]) == tokens
    model = Tokenizer.from_str(json.dumps(trained)).model
    for (ids, _), phrase in zip(phrases, pretokens(texts, settings), strict=True):
        assert [token.id for token in model.tokenize(phrase)] == ids


def test_a_long_run_is_broken_up_when_phrases_are_encoded():
    vocab = {symbol: byte for byte, symbol in enumerate(BYTE_SYMBOLS)} | {"aa": 256}
    phrases = Ragged.from_texts(["b" + "a" * 515 + "b", "a" * 256])
    ids = learn._EncoderSoFar(vocab, [("a", "a")]).encode(phrases)
    full, gap = [256] * 128, 257
    assert ids.to_lists().to_pylist() == [[98, *full, gap, *full, gap, 256, 97, 98], full]

import json
import random
import string
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from tokenizers import Tokenizer

from support.awkward_text import awkward_texts
from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.components import PATTERNS
from tokenmill.tokenizer.kernels.pairs import lay_out
from tokenmill.tokenizer.training import merge, reference
from tokenmill.tokenizer.training.count import count_texts
from tokenmill.tokenizer.training.kinds import trainer_for
from tokenmill.tokenizer.training.trainer import TrainingData

SPLITS = ["gpt2", *PATTERNS]


def fast(texts, engine="fast", **options):
    settings = TokenizerSettings(**options)
    batches = [Ragged.from_texts(texts)]

    def counts():
        return count_texts(batches, settings.pretokenizer, settings.normalizer, 1)

    trainer = trainer_for(settings)
    return trainer.tokenizer_json(trainer.learn(TrainingData(lambda: batches, counts, engine, 1)))


def standard(texts, **options):
    return fast(texts, "reference", **options)


def letters(seed, size, alphabet=string.ascii_lowercase):
    return "".join(random.Random(seed).choices(alphabet, k=size))


def slow_merges(words, weights, new, min_count):
    """The merge loop's twin: recounts everything for each merge."""
    merges = []
    while True:
        counts = Counter()
        for word, weight in zip(words, weights, strict=True):
            for pair in pairwise(word):
                counts[pair] += weight
        best = min(counts, key=lambda pair: (-counts[pair], pair), default=None)
        if best is None or counts[best] < min_count:
            return merges
        for word in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == best:
                    word[at : at + 2] = [new + len(merges)]
        merges.append(best)


@pytest.mark.parametrize("normalizer", ["none", "nfc"])
@pytest.mark.parametrize("pretokenizer", SPLITS)
def test_awkward_text_gives_the_reference_tokenizer(pretokenizer, normalizer):
    options = {"pretokenizer": pretokenizer, "normalizer": normalizer, "vocab_size": 900}
    texts = awkward_texts(7, 300)
    assert fast(texts, **options) == standard(texts, **options)


def test_ties_runs_and_merges_that_spell_a_reserved_token():
    for seed in range(150):
        rng = random.Random(seed)
        alphabet = rng.choice(["a ", "ab", "aab ", "abc \n"])
        texts = [letters(rng.random(), rng.randint(0, 60), alphabet) for _ in range(seed % 20)]
        options = {
            "vocab_size": rng.choice([10, 270, 290, 1000]),
            "min_frequency": rng.choice([0, 1, 2, 5]),
            "special_tokens": tuple(rng.sample(["<s>", "b", "aaaa", "Ġa"], 2)),
            "added_tokens": tuple(rng.sample(["aa", "ab", "ba", "aba", "a b", "<s>"], 3)),
        }
        assert fast(texts, **options) == standard(texts, **options), seed


@pytest.mark.parametrize("limit", [2000, 70_000])
@pytest.mark.parametrize("seed", range(8))
def test_counts_above_32_bits_with_any_floor_and_little_room(monkeypatch, seed, limit):
    monkeypatch.setattr(merge, "SPARE_PLACES", 0)
    rng = random.Random(seed)
    words = [rng.choices(range(3), k=rng.randint(0, 25)) for _ in range(40)]
    weights = [rng.choice([1, 2, 2**31, 2**32 + 1, rng.randrange(1, 2**45)]) for _ in words]
    first = limit - 1000
    rows = Ragged.from_bytes(list(map(bytes, words)))
    array = lay_out(rows, np.array(weights), np.array([range(3)] * 2), limit)
    merger = merge.Merger(array, 2, floor=rng.choice([0, 2**33, 2**60]))
    merges = []
    while pair := merger.best():
        merger.merge(*pair, first + len(merges))
        merges.append(pair)
    assert merges == slow_merges(words, weights, first, 2)


def test_long_pretokens_give_the_reference_tokenizer():
    texts = [" " * 5000, letters(8, 8000), "ab" * 2001]
    assert fast(texts, vocab_size=1200) == standard(texts, vocab_size=1200)


def test_huge_pretokens_can_be_trained_on():
    model = fast([" " * 5_000_000, letters(9, 1_000_000)], vocab_size=5000)["model"]
    assert len(model["vocab"]) == 5000
    assert model["merges"][:8] == [["Ġ" * 2**power] * 2 for power in range(8)]


def test_added_tokens_follow_the_special_ones_and_round_trip():
    added = ("<think>", "the", "two words", "日本語", "café au lait", "\n\n", "a")
    texts = awkward_texts(10, 200)
    tokenizer = Tokenizer.from_str(json.dumps(fast(texts, added_tokens=added, vocab_size=400)))
    assert tokenizer.get_vocab_size() == 400
    for number, token in enumerate(added, 6):
        assert tokenizer.encode(token).ids == [number]
        assert tokenizer.decode([number]) == token
    for text in texts:
        assert tokenizer.decode(tokenizer.encode(text).ids, skip_special_tokens=False) == text


@pytest.mark.parametrize("train", [fast, standard])
@pytest.mark.parametrize("token", ["café", "Ġa"])
def test_an_added_token_that_would_decode_wrongly_is_refused(train, token):
    with pytest.raises(TokenmillError, match=token):
        train(["text"], added_tokens=(token,))


@pytest.mark.parametrize("pretokenizer", ["gpt2", "o200k"])
@pytest.mark.parametrize(
    "run",
    [" " * 5_000_000, letters(11, 1_000_000), "語" * 33_400],
    ids=["spaces", "letters", "just over"],
)
def test_the_reference_refuses_a_huge_pretoken(run, pretokenizer):
    with pytest.raises(TokenmillError, match="one pre-token"):
        standard(["short", "some words, " * 12_345 + run + ". end"], pretokenizer=pretokenizer)


def test_the_reference_takes_long_paragraphs_without_spaces():
    texts = [(letters(12, 700, "日本語の文章です") + "。") * 120]
    assert standard(texts, vocab_size=300) == fast(texts, vocab_size=300)


def test_the_reference_refuses_counts_that_would_overflow(monkeypatch):
    monkeypatch.setattr(reference, "MAX_PAIR_COUNT", 100)
    assert standard(["ab " * 100])["model"]["merges"][0] == ["a", "b"]
    with pytest.raises(TokenmillError, match="32-bit"):
        standard(["ab " * 101])
    with pytest.raises(TokenmillError, match="32-bit"):
        standard(["é " * 51, "e\u0301 " * 51], normalizer="nfc")

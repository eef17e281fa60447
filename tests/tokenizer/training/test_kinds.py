import json
import random

import pytest
from tokenizers import Tokenizer

from support.awkward_text import awkward_texts
from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import SPECIAL_TOKENS, UNK, TokenizerSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.training import kinds, unigram
from tokenmill.tokenizer.training.run import train_texts

KINDS = [
    ("bpe", "split"),
    ("maxmatch", "split"),
    ("superword", "split"),
    ("unigram", "split"),
    ("bpe", "approximation"),
    ("unigram", "approximation"),
    ("wordpiece", "approximation"),
]
SPLITS = ["gpt2", "llama3", "qwen3", "qwen3.5", "o200k"]
HARD = ["### x", "#", "##a", "▁ ▁▁ ▅", " a\tb\r\n", " " * 700, "語" * 300, "<unk> <0x41><|unk|>"]
TEXTS = [*awkward_texts(1, 200), *HARD, *SPECIAL_TOKENS * 50]


def train(model, oov, texts=TEXTS, *, engine="fast", threads=1, batch=1000, **options):
    unknown = (UNK,) if oov == "approximation" or model == "unigram" else ()
    special = options.pop("special_tokens", SPECIAL_TOKENS) + unknown
    options = {"vocab_size": 400, "special_tokens": special, **options}
    batches = [Ragged.from_texts(texts[at : at + batch]) for at in range(0, len(texts), batch)]
    settings = TokenizerSettings(model=model, oov=oov, **options)
    return train_texts(lambda: batches, settings, engine, threads)


def load(trained):
    tokenizer = Tokenizer.from_str(json.dumps(trained))
    tokenizer.encode_special_tokens = True
    return tokenizer


@pytest.mark.parametrize(("model", "oov"), KINDS)
def test_threads_batches_and_engine_change_no_byte(monkeypatch, model, oov):
    monkeypatch.setattr(unigram, "MAX_DISTINCT", 6000)
    monkeypatch.setattr(kinds, "SUPERWORD_TEXT", 6000)
    monkeypatch.setattr(kinds, "_BLOCK", 500)
    first = json.dumps(train(model, oov))
    assert json.dumps(train(model, oov, threads=32, batch=7)) == first
    assert json.dumps(train(model, oov, engine="reference", threads=2)) == first


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("model", "oov"), KINDS)
def test_text_comes_back_and_gives_no_control_id(model, oov, split):
    size = 200 if (model, oov) == ("unigram", "approximation") else 400
    options = {"pretokenizer": split, "added_tokens": ("<think>",), "vocab_size": size}
    tokenizer = load(train(model, oov, **options))
    assert tokenizer.get_vocab_size() == size
    assert list(map(tokenizer.token_to_id, SPECIAL_TOKENS)) == list(range(6))
    control = {*range(6), tokenizer.token_to_id(UNK)}
    unseen = ["ꙮ\x01 𐍈"] if oov == "split" else []
    for text in [*awkward_texts(2, 100), *HARD, *SPECIAL_TOKENS, *unseen]:
        ids = tokenizer.encode(text).ids
        assert not control & set(ids)
        assert tokenizer.decode(ids) == text


@pytest.mark.parametrize("model", ["bpe", "unigram", "wordpiece"])
def test_approximation_maps_only_unseen_symbols_to_the_unknown_token(model):
    tokenizer = load(train(model, "approximation", ["the cat sat on the mat"] * 5))
    assert tokenizer.get_vocab_size() < 60
    assert UNK not in tokenizer.encode("tame cones").tokens
    assert tokenizer.encode("the z").ids[-1] == tokenizer.token_to_id(UNK)


def test_wordpiece_takes_the_longest_match_and_marks_continuations():
    tokenizer = load(train("wordpiece", "approximation", ["walk", "sing", "ring"] * 5))
    assert tokenizer.encode("walking").tokens == ["walk", "##ing"]


def test_superwords_span_spaces_up_to_the_limit():
    tokenizer = load(train("superword", "split", ["one of the best of all time"] * 5))
    words = [len(tokenizer.decode([id]).split()) for id in range(tokenizer.get_vocab_size())]
    assert max(words) == kinds.MAX_WORDS


@pytest.mark.parametrize(("model", "oov"), KINDS)
@pytest.mark.parametrize("texts", [[], [""], ["a"]])
def test_a_sample_of_next_to_nothing_gives_a_tokenizer(model, oov, texts):
    tokenizer = load(train(model, oov, texts))
    assert tokenizer.decode(tokenizer.encode("a").ids) == (
        "a" if oov == "split" else "".join(texts)
    )


@pytest.mark.parametrize(("model", "oov"), [*KINDS[1:4], KINDS[-1]])
def test_huge_runs_can_be_trained_on(model, oov):
    letters = "".join(random.Random(3).choices("abcdefgh", k=30_000))
    tokenizer = load(train(model, oov, [" " * 1_000_000, letters]))
    assert len(tokenizer.encode(" " * 1024).ids) <= 128


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("model", ["bpe", "wordpiece"])
def test_an_alphabet_larger_than_the_vocabulary_is_refused(model, engine):
    with pytest.raises(TokenmillError, match="vocab_size is 50"):
        train(model, "approximation", engine=engine, vocab_size=50)


@pytest.mark.parametrize(
    ("model", "oov", "token"),
    [
        ("bpe", "split", "Ġ!"),
        ("maxmatch", "split", "'r"),
        ("wordpiece", "approximation", "##ing"),
        ("unigram", "split", "<0x41>"),
    ],
)
def test_a_special_token_that_the_model_could_produce_is_refused(model, oov, token):
    with pytest.raises(TokenmillError, match=token):
        train(model, oov, ["oh ! we're singing"] * 3, special_tokens=(token,))

"""The tiktoken form of a tokenizer, against tiktoken itself."""

import copy
import json

import pytest
import tiktoken
import tokenizers

from support.awkward_text import awkward_texts
from support.observe import RELEASE_1 as HERE
from tokenmill import Tokenizer, TokenmillError
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.tiktoken_format import to_tiktoken

TEXTS = awkward_texts(3, 600)
STORED = Definition.load(HERE / "stored/tokenizer")


def saved(tokenizer, folder):
    tokenizer.save(folder)
    return Definition.load(folder)


def assert_same_ids(definition):
    found = to_tiktoken(definition)
    encoding = tiktoken.Encoding(
        "test",
        pat_str=found.pattern,
        mergeable_ranks=found.ranks,
        special_tokens=found.special_tokens,
    )
    reference = tokenizers.Tokenizer.from_str(json.dumps(definition.json))
    assert encoding.n_vocab == definition.vocab_size
    for text in awkward_texts(4, 400):
        expected = reference.encode(text, add_special_tokens=False).ids
        assert encoding.encode(text, allowed_special="all") == expected, text


@pytest.mark.parametrize(
    "settings",
    [
        *({"pretokenizer": name} for name in ("gpt2", "llama3", "qwen3", "qwen3.5", "o200k")),
        *({"strategy": name} for name in ("frequency", "entropy", "context", "likelihood")),
    ],
    ids=str,
)
def test_a_trained_tokenizer_keeps_its_ids(settings, tmp_path):
    assert_same_ids(saved(Tokenizer.train(TEXTS, vocab_size=600, **settings), tmp_path))


@pytest.mark.hub
def test_gpt2_keeps_its_ids(tmp_path):
    assert_same_ids(saved(Tokenizer.load("openai-community/gpt2"), tmp_path))


def test_a_ranks_file_comes_back_as_it_was(tmp_path):
    path = HERE / "corpus/ranks.tiktoken"
    definition = saved(Tokenizer.load(path), tmp_path)
    assert to_tiktoken(definition).ranks_file() == path.read_bytes()
    assert_same_ids(definition)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model": "maxmatch"}, "not BPE"),
        ({"normalizer": "nfc"}, "normalizer"),
        ({"added_tokens": ["<think>"]}, "'<think>' is not special"),
        ({"oov": "approximation"}, "since its"),
    ],
)
def test_what_tiktoken_cannot_do_is_refused(settings, reason, tmp_path):
    with pytest.raises(TokenmillError, match=reason):
        to_tiktoken(saved(Tokenizer.train(TEXTS, vocab_size=400, **settings), tmp_path))


def test_merges_out_of_order_are_refused():
    edited = copy.deepcopy(STORED.json)
    edited["model"]["merges"].reverse()
    with pytest.raises(TokenmillError, match="merges do not follow"):
        to_tiktoken(Definition(edited))


def with_pattern(pattern):
    steps = [components.split(pattern), components.byte_level(use_regex=False)]
    return Definition(STORED.json | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}})


def test_a_pattern_must_mean_the_same_to_both():
    assert_same_ids(with_pattern(r" ?+\p{L}++|\p{N}{1,2}|[^\s\p{L}\p{N}]+|\s+"))
    for pattern in (r"\p{N}{1,3}+|\S+|\s+", r"\s+$|\S+|\s", r"\w+|\W"):
        with pytest.raises(TokenmillError, match="read its pattern differently"):
            to_tiktoken(with_pattern(pattern))
    with pytest.raises(TokenmillError, match="would drop"):
        to_tiktoken(with_pattern(r"\p{L}+|\s+"))

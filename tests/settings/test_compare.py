import pytest

from tokenmill import TokenmillError
from tokenmill.settings import tokenizer_settings
from tokenmill.settings.compare import expand_compare

MAIN = {"pretokenizer": "qwen3", "vocab_size": 500, "special_tokens": ["<|a|>", "<|b|>"]}


def compared(main=MAIN, **entries):
    return expand_compare({"tokenizer": main, "compare": entries})["compare"]


def test_like_inherits_and_a_list_sweeps():
    found = compared(size={"like": "tokenizer", "vocab_size": [300, 400]}, plain=None)
    assert found == {
        "size-300": MAIN | {"vocab_size": 300},
        "size-400": MAIN | {"vocab_size": 400},
        "plain": MAIN,
    }


def test_several_lists_give_every_combination_in_the_order_of_the_keys_names():
    found = compared(x={"model": ["bpe", "unigram"], "digits": [1, None], "added_tokens": ["a"]})
    assert list(found) == ["x-1-bpe", "x-1-unigram", "x-none-bpe", "x-none-unigram"]
    assert list(compared(x={"from": ["a/b", "../c"]})) == ["x-a_b", "x-c"]


def test_own_keys_displace_the_inherited_ones_that_they_rule_out():
    parity = {"strategy": "parity", "translations": "t", "pretokenizer": "o200k"}
    own = {"like": "tokenizer", "strategy": ["bpe", "parity"], "pattern": "."}
    assert compared(parity, x=own) == {
        "x-bpe": {"strategy": "bpe", "pattern": "."},
        "x-parity": {"strategy": "parity", "translations": "t", "pattern": "."},
    }


def test_an_extension_is_compared_with_its_base():
    main = {"from": "a/b", "extend": 9, "join_marks": True, "special_tokens": ["<|a|>"]}
    assert compared(main) == {"base": {"from": "a/b"}}
    with pytest.raises(TokenmillError, match="extend uses this id"):
        compared(main, base={})


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"x": {"like": "y"}}, "expected `tokenizer`"),
        ({"x": {"vocab_size": []}}, "1 to 100"),
        ({"x": {"vocab_size": [300, 300]}}, "two tokenizers get this id"),
        ({"x": {"vocab_size": [300]}, "x-300": {}}, "two tokenizers get this id"),
    ],
)
def test_mistakes_are_refused(entries, message):
    with pytest.raises(TokenmillError, match=message):
        compared(**entries)


def test_only_a_trained_tokenizer_inherits_and_only_from_a_trained_one():
    found = compared(a={"digits": 1}, b={"like": None, "digits": 1}, c={"from": "a/b"})
    assert found == {"a": MAIN | {"digits": 1}, "b": {"digits": 1}, "c": {"from": "a/b"}}
    assert compared({"from": "a/b", "eos": "</s>"}, a={"digits": 1}) == {"a": {"digits": 1}}


CHOICES = [
    *({"model": model} for model in ("bpe", "wordpiece", "unigram", "maxmatch", "superword")),
    *({"oov": oov} for oov in ("split", "approximation")),
    {"strategy": "entropy"},
    {"strategy": "parity", "translations": "t", "pooled": 0.1},
    {"pattern": r"\s+|\S+"},
    {"pretokenizer": "o200k", "digits": 1},
    {"digits": 2},
    {"special_tokens": ["<|a|>", "<|b|>"], "eos": "<|a|>", "pad": "<|b|>", "bos": "<|c|>"},
    {"special_tokens": ["<|d|>"]},
    {"added_tokens": ["<|d|>", "mill"]},
]


@pytest.mark.parametrize("main", CHOICES)
def test_keys_that_are_valid_alone_stay_valid_whatever_they_inherit(main):
    for own in CHOICES:
        keys = compared(main | {"vocab_size": 500}, x=own)["x"]
        assert own.items() <= keys.items()
        assert tokenizer_settings(keys).vocab_size == 500

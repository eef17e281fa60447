"""`digits`, `pattern`, `reserved`, `bos` and `fim`, and sizes that share one training."""

import json
import re

import pytest
from tokenizers import Tokenizer as Library

from support.awkward_text import awkward_texts
from tokenmill import Tokenizer, TokenmillError
from tokenmill.settings import tokenizer_settings
from tokenmill.settings.kinds import KINDS
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.training import run
from tokenmill.tokenizer.training.kinds import trainer_for

MODELS = [name for name in KINDS if name != "parity"]
TEXTS = [*awkward_texts(1, 60), *["in 1999 and 2024, <|reserved_0|> <|bos|> 1234567"] * 40]


def batches():
    return [Ragged.from_texts(TEXTS)]


def trained(engine="fast", threads=1, **keys):
    return run.train_texts(
        batches, tokenizer_settings({"vocab_size": 400, **keys}), engine, threads
    )


@pytest.mark.parametrize("digits", [1, 2, 3])
@pytest.mark.parametrize("model", MODELS)
def test_no_token_holds_more_digits_than_asked_for(model, digits):
    result = trained(model=model, digits=digits)
    assert result == trained("reference", 3, model=model, digits=digits)
    library = Library.from_str(json.dumps(result))
    pieces = [library.decode([index]) for index in library.encode("1234567").ids]
    assert pieces == re.findall(rf"\d{{1,{digits}}}", "1234567")


@pytest.mark.parametrize("model", ["bpe", "maxmatch", "wordpiece", "unigram"])
def test_a_pattern_equal_to_a_named_split_gives_its_tokenizer(model):
    pattern = trainer_for(tokenizer_settings({"pretokenizer": "llama3"})).split.regex
    named = trained("reference", model=model, pretokenizer="llama3")
    assert trained(threads=2, model=model, pattern=pattern) == named


def test_a_pattern_that_keeps_special_tokens_whole_cannot_make_text_a_control_id():
    keys = {"pattern": r"\s+|\S+", "bos": "<|bos|>", "reserved": 1, "vocab_size": 400}
    tokenizer = Tokenizer.train(TEXTS, **keys)
    assert tokenizer.count("2024,") == 1
    assert not set(tokenizer.encode(TEXTS[-1])) & set(tokenizer.special_tokens.values())
    with pytest.raises(TokenmillError, match="Make `pattern` cut it apart"):
        Tokenizer.train(TEXTS, model="maxmatch", **keys)


@pytest.mark.parametrize("model", MODELS)
def test_reserved_ids_are_the_last_and_transformers_adds_the_bos(tmp_path, model):
    from transformers import AutoTokenizer

    keys = {"model": model, "reserved": 3, "bos": "<|bos|>", "pad": "<|reserved_2|>"}
    ours = Tokenizer.train(TEXTS, vocab_size=400, **keys)
    ours.save(tmp_path)
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert len(theirs) == ours.vocab_size == 400
    assert theirs.convert_ids_to_tokens([397, 399]) == ["<|reserved_0|>", "<|reserved_2|>"]
    assert (theirs.bos_token_id, theirs.pad_token_id) == (6, 399)
    assert theirs.encode("in 1999") == ours.encode("in 1999", post_process=True)
    assert theirs.encode("in 1999")[0] == 6
    assert not {6, 397} & set(ours.encode(TEXTS[-1]))


def test_fim_tokens_are_gained_only_when_they_are_used():
    assert "<|fim_prefix|>" not in tokenizer_settings({}).special_tokens
    gained = tokenizer_settings({"bos": "<|endoftext|>"}, fim=True).special_tokens[6:]
    assert gained == ("<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>")


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize(
    "keys",
    [
        {"added_tokens": ["in", "an", "19"], "reserved": 2},
        {"strategy": "entropy"},
        {"oov": "approximation"},
        {"model": "maxmatch"},
        {"model": "wordpiece"},
    ],
)
def test_sizes_that_share_a_training_equal_those_trained_alone(keys, engine):
    sizes = [tokenizer_settings({**keys, "vocab_size": n}) for n in (*range(274, 290), 330, 9999)]
    assert len({size.family for size in sizes}) == 1
    data = run.data_of(batches, sizes[0], engine, 1)
    counts = data.counts()
    data = data._replace(counts=lambda: counts)
    for size, shared in zip(sizes, run.train(data, sizes), strict=True):
        learned = trainer_for(size).learn(data._replace(engine="fast"))
        model = shared.definition.json["model"]
        assert list(model["vocab"]) == [*learned.vocab, *size.specials[len(size.special_tokens) :]]
        assert "merges" not in model or model["merges"] == list(map(list, learned.merges))


@pytest.mark.parametrize("model", MODELS)
def test_a_draft_has_the_shape_of_the_trained_tokenizer(model):
    draft = trainer_for(tokenizer_settings({"model": model})).draft()
    assert Library.from_str(json.dumps(draft)).encode("a").ids
    assert draft | {"model": None} == trained(model=model) | {"model": None}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pattern": "(a"}, "does not compile"),
        ({"pattern": r"\w+|\s+"}, 'does not match "\'"'),
        ({"pattern": ".+"}, r"does not match '\n'"),
        ({"pattern": r"[\x00-\x7f語\p{M}]+"}, "does not match"),
        ({"pattern": r"\S+|\s+", "digits": 1}, "cannot go with `pattern`"),
        ({"pattern": r"\S+|\s+", "model": "superword"}, "has its own split"),
        ({"digits": 4}, "below 4"),
        ({"reserved": 100, "vocab_size": 300}, "at least 362"),
        ({"reserved": 1, "special_tokens": ["<|reserved_0|>"]}, "listed twice"),
        ({"bos": "BOS"}, "ordinary text could spell"),
        ({"fim": ["<|a|>"]}, "three different tokens"),
        ({"multiple_of": 128}, "goes with `from`"),
        ({"pooled": 0.2}, "goes with `strategy: parity`"),
        ({"strategy": "parity"}, "name the register"),
        ({"strategy": "parity", "model": "unigram"}, "only with `model: bpe`"),
        ({"from": "a/b", "digits": 1}, "cannot change the tokenizer"),
        ({"from": "a/b", "join_marks": True}, "goes with `extend`"),
        ({"from": "a/b", "extend": 5, "vocab_size": 300}, "not for `extend`"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, message):
    with pytest.raises(TokenmillError, match=re.escape(message)):
        tokenizer_settings(keys)


def test_save_takes_a_template_file(tmp_path):
    template = "{% for message in messages %}<|user|>{{ message.content + eos_token }}{% endfor %}"
    (tmp_path / "own.jinja").write_text(template)
    Tokenizer.train(TEXTS, vocab_size=270).save(tmp_path / "saved", chat=tmp_path / "own.jinja")
    assert (tmp_path / "saved/chat_template.jinja").read_text() == template

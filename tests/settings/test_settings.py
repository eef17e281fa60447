import re
from pathlib import Path

import msgspec
import pytest

from tokenmill import TokenmillError
from tokenmill.settings import Settings, settings_from, tokenizer_settings
from tokenmill.settings.parse import load_yaml

CHECKOUT = Path(__file__).parents[2]


def settings(register=None, **keys):
    registers = {"web": {"files": "web/*.jsonl", "budget": 10} | (register or {})}
    return settings_from({"name": "x", "registers": registers} | keys)


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("400MB", 400_000_000),
        ("400 mb", 400_000_000),
        ("400\u00a0M", 400_000_000),
        ("1.5 GiB", 1_610_612_736),
        ("1.001 kB", 1001),
        ("1_000_000", 1_000_000),
        ("1,000,000", 1_000_000),
        ("1e6", 1_000_000),
        (2.0e9, 2_000_000_000),
        ("30B", 30),
    ],
)
def test_sizes_read_as_people_write_them(typed, size):
    assert settings({"budget": typed}).registers["web"].budget == size


@pytest.mark.parametrize("typed", ["1,500 MB", "1,5 GB", "-1", 0.5, "much", "4 MBit", True, [1]])
def test_a_doubtful_size_is_refused(typed):
    with pytest.raises(TokenmillError, match=r"registers.web.budget: expected a size"):
        settings({"budget": typed})


def test_b_means_billions_in_a_count():
    pack = settings(pack={"p": {"sequence_length": 8, "tokens": "30B"}}, seed=7).pack["p"]
    assert (pack.tokens, pack.seed) == (30 * 10**9, 7)


def test_spelling_and_order_do_not_matter():
    a, b = {"files": "a", "budget": 1}, {"files": ["b"], "budget": 2, "kind": "chat"}
    plain = settings(registers={"2024": a, "b": b}, tokenizer={"normalizer": "nfc"})
    typed = settings(
        registers={"b": b | {"field": "messages", "kind": "Chat"}, 2024: a},
        tokenizer={"normalizer": "NFC", "vocab_size": "32_768"},
        validation="5e-3",
        sample=None,
    )
    assert msgspec.json.encode(typed) == msgspec.json.encode(plain)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"registers": {"r": {"rejected": "x"}}}, "rejected: unknown key. Use one of files,"),
        ({"tokeniser": {}}, "tokeniser: unknown key. Did you mean `tokenizer`?"),
        ({"tokenizer": {"vocabsize": 1}}, "tokenizer.vocabsize: .* `vocab_size`"),
        ({"register": {"Budget": 1}}, "registers.web.Budget: .* `budget`"),
        ({"register": {"budget": None}}, "registers.web.budget: required"),
        ({"register": {"budget": 0}}, "nothing to train on"),
        ({"register": {"revision": "abc"}}, "goes with `dataset`"),
        ({"register": {"separator": "\\n"}}, "double quotes"),
        ({"register": {"language_field": "lang"}}, "go together"),
        ({"registers": {}}, "at least one"),
        ({"registers": {"../up": {"files": "a"}}}, "cannot name a folder"),
        ({"registers": {False: {"files": "a"}}}, "Put it in quotes"),
        ({"registers": {"a": {"files": "a"}, "A": {"files": "a"}}}, "differ only in case"),
        ({"registers": ["a"]}, "expected keys with values"),
        ({"name": "a/b"}, "cannot name a folder"),
        ({"name": None}, "name: this key is required"),
        ({"validation": 1}, "validation: expected a number, at least 0 and below 1"),
        ({"validation": float("nan")}, "validation: expected a number"),
        ({"engine": "quick"}, "one of fast, reference"),
        ({"max_document_size": "2 GB"}, "at most 1 GB"),
        ({"bins": {"shard_size": 256}}, "Is the unit missing"),
        ({"tokenizer": {"vocab_size": 261}}, "too small .* at least 262"),
        ({"tokenizer": {"eos": "</s>"}}, "tokenizer.eos: '</s>' is not a special token"),
        ({"tokenizer": {"special_tokens": ["EOS"]}}, "ordinary text could spell 'EOS'"),
        ({"tokenizer": {"special_tokens": ["<|>"]}}, "ordinary text could spell"),
        ({"tokenizer": {"added_tokens": ["<|doc|>"]}}, "listed twice"),
        ({"tokenizer": {"from": "a/b", "vocab_size": 300}}, "`from` trains nothing"),
        ({"tokenizer": {"from": "a/b", "pretokenizer": "gpt2"}}, "cannot change the tokenizer"),
        ({"tokenizer": {"from": "./gone"}}, "no such file or folder"),
        ({"tokenizer": {"model": "superword", "oov": "approximation"}}, "always uses `split`"),
        ({"pack": {"p": {"sequence_length": 8, "mix": {"wbe": 1}}}}, "Did you mean `web`"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(TokenmillError, match=message):
        settings(**keys)


def test_an_imported_tokenizer_needs_no_budgets():
    assert settings({"budget": None}, tokenizer={"from": "a/b"}).sampled == {}


def test_the_unknown_token_is_added_where_needed():
    assert tokenizer_settings({"model": "wordpiece"}).special_tokens[-1] == "<|unk|>"
    assert "<|unk|>" not in tokenizer_settings({}).special_tokens


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("registers:\n  a: {files: x}\n  a: {files: y}\n", "line 3: `a` is given twice"),
        ("registers:\n  a:\n    files: *.jsonl\n", "line 3: not valid YAML"),
        ("name: x\n\tseed: 1\n", "line 2: not valid YAML"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(TokenmillError, match=message):
        load_yaml(tmp_path / "s.yaml")


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("config/*.yaml")), ids=lambda p: p.name)
def test_shipped_recipes_are_valid(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/qwen.tiktoken").touch()
    assert settings_from(load_yaml(path)).registers


def test_every_key_is_documented():
    documented = set(re.findall(r"\w+", " ".join(re.findall("`(.+?)`", _manual()))))
    structs = msgspec.json.schema(Settings)["$defs"].values()
    assert {key for struct in structs for key in struct["properties"]} <= documented


def _manual():
    return (CHECKOUT / "config/README.md").read_text("utf-8")

"""The GGUF form of a tokenizer, against llama.cpp itself."""

import argparse
import copy
import json
from importlib.util import find_spec
from pathlib import Path

import gguf
import pytest
import tokenizers

from support import in_process, llama_cpp
from support.awkward_text import awkward_texts
from support.observe import RELEASE_1 as HERE
from tokenmill import Tokenizer, TokenmillError
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.gguf_format import write_vocabulary
from tokenmill.tokenizer.serving import serving_obstacles

LOCALES = Path(find_spec("django").origin).parent / "conf/locale"
LANGUAGES = "ar bn el fa he hi hy ja ka km kn ko ml my ne ru ta te th tr vi zh_Hans".split()  # noqa: SIM905
TEXTS = [
    *awkward_texts(3, 300),
    Path(argparse.__file__).read_text("utf-8")[5000:20_000],
    *((LOCALES / name / "LC_MESSAGES/django.po").read_text("utf-8")[-3000:] for name in LANGUAGES),
]
STORED = Definition.load(HERE / "stored/tokenizer")


def saved(tokenizer, folder):
    tokenizer.save(folder)
    return Definition.load(folder)


def assert_same_ids(definition, path, text):
    write_vocabulary(path, definition, "unused", [])
    reference = tokenizers.Tokenizer.from_str(json.dumps(definition.json))
    assert llama_cpp.tokenize(path, text) == reference.encode(text).ids


@pytest.mark.parametrize(
    "settings",
    [
        {"pretokenizer": "gpt2", "added_tokens": ["<think>", "  ", "    ", "नेपाली"]},
        {"pretokenizer": "llama3"},
        {"pretokenizer": "qwen3"},
        {"pretokenizer": "qwen3.5", "bos": "<|bos|>", "reserved": 3},
    ],
    ids=lambda settings: settings["pretokenizer"],
)
def test_a_trained_tokenizer_keeps_its_ids(settings, tmp_path):
    definition = saved(Tokenizer.train(TEXTS, vocab_size=3000, **settings), tmp_path)
    text = "<|doc|>".join([*TEXTS, *awkward_texts(4, 300)])
    assert_same_ids(definition, tmp_path / "tokenizer.gguf", text)


@pytest.mark.hub
def test_smollm2_keeps_its_ids_until_its_marks_are_joined(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    # This digit is newer than llama.cpp's tables, and SmolLM2 has no token for that byte.
    text = "<|im_end|>".join(TEXTS).replace("\U00011de0", "").replace("\x04", "")
    assert_same_ids(saved(Tokenizer.load(name), tmp_path), tmp_path / "tokenizer.gguf", text)
    joined = Tokenizer.train(["नमस्ते"] * 2, extend=3, join_marks=True, **{"from": name})
    assert "its split" in serving_obstacles(saved(joined, tmp_path))["llama.cpp"]


@pytest.mark.parametrize(
    ("settings", "for_llama_cpp", "for_tiktoken"),
    [
        ({}, None, None),
        ({"pretokenizer": "llama3", "digits": 1}, None, None),
        ({"pretokenizer": "o200k"}, "its split", None),
        ({"digits": 2}, "its split", None),
        ({"pattern": r"\S+|\s+"}, "its split", None),
        ({"model": "superword"}, "its split", "does not match"),
        ({"model": "maxmatch"}, "not BPE", "not BPE"),
        ({"normalizer": "nfc"}, "normalizer", "normalizer"),
        ({"oov": "approximation"}, "unknown token", "unknown token"),
        ({"added_tokens": ["<think>"]}, None, "not special"),
        ({"added_tokens": ["ab", "bcd"]}, "'ab' and 'bcd' can overlap", "not special"),
    ],
    ids=str,
)
def test_where_each_can_be_served(settings, for_llama_cpp, for_tiktoken, tmp_path, monkeypatch):
    definition = saved(Tokenizer.train(TEXTS[:50], vocab_size=300, **settings), tmp_path)
    found = serving_obstacles(definition)
    assert found.pop("transformers and vLLM") is None

    # A run refuses the same, and does so before it trains.
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("text")
    recipe = {"name": "a", "registers": {"a": {"files": "a.txt"}}, "tokenizer": settings}
    recipe["registers"]["a"]["budget"] = "1 kB"
    for library, export, reason in (
        ("llama.cpp", "gguf", for_llama_cpp),
        ("tiktoken", "tiktoken", for_tiktoken),
    ):
        if reason is None:
            assert found[library] is None
            assert f"export_{export}" in in_process.plan(recipe | {"export": [export]}).tasks
        else:
            assert reason in found[library]
            with pytest.raises(TokenmillError, match=f"{library} would give other ids.*{reason}"):
                in_process.plan(recipe | {"export": [export]})


def test_a_token_that_only_a_lookup_finds_is_refused():
    edited = copy.deepcopy(STORED.json)
    edited["model"]["merges"].pop()
    assert serving_obstacles(Definition(edited))["llama.cpp"] is None
    edited["model"]["ignore_merges"] = True
    assert "merges do not lead" in serving_obstacles(Definition(edited))["llama.cpp"]


def test_the_file_has_the_special_ids_and_the_template(tmp_path):
    (tmp_path / "a.txt").write_text("the mill grinds the grain\n" * 20)
    tokens = ["<|endoftext|>", "<|pad|>", "<|turn|>", "<|over|>", "<|ask|>"]
    recipe = {
        "name": "a",
        "validation": 0,
        "registers": {"a": {"files": "a.txt", "budget": "1 kB"}},
        "tokenizer": {"vocab_size": 270, "special_tokens": tokens, "added_tokens": ["<think>"]},
        "chat": {
            "user": {"before": "<|turn|>"},
            "assistant": {"before": "<|turn|>", "after": "<|over|>\n"},
            "function_call": {"before": "<|turn|>", "after": "<|ask|>", "learn": True},
        },
        "export": ["gguf"],
    }
    in_process.run(tmp_path, recipe, "export")
    fields = gguf.GGUFReader(tmp_path / "results/a/export/gguf/tokenizer.gguf").fields
    found = {name.rpartition(".")[2]: field.contents() for name, field in fields.items()}
    ids = [found[f"{name}_token_id"] for name in ("eos", "padding", "eot", "eom")]
    assert (ids, found["add_bos_token"], found["pre"]) == ([0, 1, 3, 4], False, "gpt-2")
    kinds = [gguf.TokenType(kind).name for kind in found["token_type"]]
    assert kinds == ["CONTROL"] * 5 + ["USER_DEFINED"] + ["NORMAL"] * 264
    template = tmp_path / "results/a/tokenizer/chat_template.jinja"
    assert found["chat_template"] == template.read_text()

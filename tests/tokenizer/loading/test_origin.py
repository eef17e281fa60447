import base64
import json
import random
import subprocess
import sys

import pytest
import tiktoken
import tokenizers
import transformers

from support.awkward_text import awkward_texts
from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.loading import origin


def load(path, **settings):
    settings = TokenizerSettings(origin=str(path), **settings)
    return origin.load(settings, origin.locate(settings).files)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_ranks(path, ranks):
    path.write_text("".join(f"{base64.b64encode(t).decode()} {r}\n" for t, r in ranks.items()))
    return path


def test_planning_imports_nothing_heavy():
    code = "import sys, tokenmill.tokenizer.loading.origin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pyarrow", "tokenizers", "huggingface_hub"} & set(modules)


def test_a_saved_folder_has_the_librarys_own_bytes(library, define, tmp_path):
    tokenizer, ours, theirs = library(added=['\x01"\\\x7f']), tmp_path / "a", tmp_path / "b"
    define(tokenizer).write(ours, merges=True)
    theirs.mkdir()
    tokenizer.save(str(theirs / "tokenizer.json"))
    tokenizer.model.save(str(theirs))
    assert contents(theirs).items() < contents(ours).items()
    assert Definition.load(ours) == define(tokenizer)
    auto = transformers.AutoTokenizer.from_pretrained(ours)
    assert (auto.eos_token_id, auto.pad_token_id) == (0, 5)


def test_an_earlier_result_comes_back_byte_for_byte(library, define, tmp_path):
    first = tmp_path / "result" / "tokenizer"
    define(library("qwen3", nfc=True, added=["<think>"])).write(first, merges=True)
    for index, path in enumerate([first.parent, first, first / "tokenizer.json"]):
        load(path).write(tmp_path / str(index), merges=True)
        assert contents(tmp_path / str(index)) == contents(first)


def test_truncation_padding_dropout_and_doubled_merges(library, encode, expect, tmp_path):
    saved = library()
    saved.enable_truncation(3)
    saved.enable_padding(length=50)
    found = json.loads(saved.to_str())
    found["model"]["merges"] += found["model"]["merges"][:50]
    plain = tokenizers.Tokenizer.from_str(json.dumps(found | {"truncation": None, "padding": None}))
    found["model"]["dropout"] = 0.5
    (tmp_path / "mine.json").write_text(json.dumps(found), "utf-8-sig")
    texts = awkward_texts(1, 200)
    assert encode(Encoder(load(tmp_path / "mine.json")), texts) == expect(plain, texts)


def test_eos_and_pad_come_from_the_setting_then_the_config_then_the_default(library, tmp_path):
    library().save(str(tmp_path / "tokenizer.json"))
    assert (load(tmp_path).eos, load(tmp_path).pad) == ("<|endoftext|>", "<|pad|>")
    config = {"eos_token": {"content": "<|q|>"}, "pad_token": "<|doc|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert (load(tmp_path).eos, load(tmp_path).pad) == ("<|q|>", "<|doc|>")
    assert load(tmp_path, eos="<|user|>").eos == "<|user|>"
    with pytest.raises(TokenmillError, match=r"pad: the is not a special token.*<\|doc\|>"):
        load(tmp_path, pad="the")


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_vocab_and_merges(newline, encoding, library, encode, expect, tmp_path):
    tokenizer = library("llama3", nfc=True)
    tokenizer.model.save(str(tmp_path))
    for path in tmp_path.iterdir():
        path.write_text(path.read_text("utf-8"), encoding, newline=newline)
    keys = {"special_tokens": ("<|new|>", "<|pad|>"), "added_tokens": ("<think>",)}
    found = load(tmp_path / "vocab.json", pretokenizer="llama3", normalizer="nfc", **keys)
    size = tokenizer.get_vocab_size()
    assert found.added == {"<|new|>": size, "<|pad|>": 5, "<think>": size + 1}
    assert (found.eos, found.pad) == (None, "<|pad|>")
    tokenizer.add_special_tokens(["<|new|>"])
    tokenizer.add_tokens(["<think>"])
    texts = awkward_texts(2, 200)
    assert encode(Encoder(found), texts) == expect(tokenizer, texts)


def test_a_vocabulary_that_the_default_split_does_not_fit_is_refused(tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), *(b".%c" % byte for byte in b"abcdef\n")]
    path = write_ranks(tmp_path / "a.tiktoken", {token: rank for rank, token in enumerate(tokens)})
    with pytest.raises(TokenmillError, match=r"pretokenizer: .* has 7 tokens, such as '\.a'"):
        load(path)
    assert load(path, pretokenizer="llama3").vocab[".a"] == 256


@pytest.mark.parametrize("seed", range(8))
def test_any_ranks_give_the_ids_of_tiktoken(seed, encode, tmp_path):
    rng = random.Random(seed)
    words = sorted({bytes(rng.choices(b"abc", k=rng.randint(2, 5))) for _ in range(40)})
    tokens = [bytes([byte]) for byte in range(256)] + rng.sample(words, len(words))
    # Odd seeds leave an id unused, as OpenAI's p50k does.
    ranks = {token: rank + (rank > 260) * (seed % 2) for rank, token in enumerate(tokens)}
    oracle = tiktoken.Encoding(
        "", pat_str=components.GPT2_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
    found = load(write_ranks(tmp_path / "a.tiktoken", ranks), added_tokens=("<think>",))
    texts = ["".join(rng.choices("abc", k=rng.randint(1, 12))) for _ in range(300)]
    last = max(ranks.values())
    assert list(found.added.values()) == list(range(last + 1, last + 8))
    for engine, backend in (("fast", "gigatoken"), ("reference", "reference")):
        encoder = Encoder(found, engine)
        expected = [*map(oracle.encode, texts), [last + 7]]
        assert encode(encoder, [*texts, "<think>"], by=backend) == expected
    assert encoder.decode(encoder.encode(Ragged.from_texts(texts))).texts() == texts


BYTES = "".join(f"{base64.b64encode(bytes([b])).decode()} {b}\n" for b in range(256))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer.json": '{\n"model": '}, r"tokenizer\.json, line 2: broken JSON"),
        ({"tokenizer.json": "[]"}, "expected a JSON object"),
        ({"config.json": '{"layers": 2}'}, "not a tokenizer.json"),
        ({"tokenizer.json": '{"model": {"type": "New"}}'}, "cannot load this file"),
        ({"vocab.json": '{"a": 0}'}, "no merges.txt"),
        ({"vocab.json": '{"a": "b"}', "merges.txt": ""}, "tokens with their ids"),
        ({"vocab.json": '{"a": 0}', "merges.txt": "#version\na a"}, r"merges\.txt, line 2"),
        ({"a.tiktoken": BYTES + "YWI= 7\n"}, "line 257: expected a base64 token and a rank"),
        ({"vocab.txt": "[PAD]\n"}, "line 1: expected a base64 token"),
        ({"a.tiktoken": BYTES[:70]}, "no rank for the byte 0x0a"),
        ({"spiece.model": "\n\x80\x01"}, "not UTF-8"),
    ],
)
def test_a_bad_file_is_named(files, message, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text, "latin-1")
    with pytest.raises(TokenmillError, match=message):
        load(tmp_path / next(iter(files)))

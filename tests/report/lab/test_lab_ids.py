"""The lab's encoder, run by Node, against the reference."""

import json
import random
import unicodedata

import numpy as np
import pytest
import tokenizers
from tokenizers import AddedToken, normalizers, pre_tokenizers

from support import in_process
from support.awkward_text import awkward_texts
from support.mill import write_jsonl
from tokenmill import Tokenizer
from tokenmill.report.lab import payload
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.kernels import characters

TEXTS = ["", *awkward_texts(1, 600)]


def data_of(tokenizer):
    return payload(Definition(json.loads(tokenizer.to_str())))


def ids_of(tokenizer, texts=TEXTS):
    tokenizer.encode_special_tokens = True
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


def edited(tokenizer, change):
    whole = json.loads(tokenizer.to_str())
    change(whole["model"])
    return tokenizers.Tokenizer.from_str(json.dumps(whole))


@pytest.mark.parametrize("normalizer", ["none", "nfc"])
@pytest.mark.parametrize("split", ["gpt2", *components.PATTERNS])
def test_ids_equal_the_reference(ask, trained, split, normalizer):
    tokenizer = trained(split, normalizer)
    assert ask("encode", data_of(tokenizer), TEXTS) == ids_of(tokenizer)


@pytest.mark.parametrize("normalizer", ["none", "nfc"])
def test_added_tokens_are_matched_and_special_ones_stay_text(ask, trained, normalizer):
    tokenizer = trained("qwen3", normalizer)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "<t", "pad")])
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in ("e\u0301", "k>", "😀 ")])
    found = ask("encode", data_of(tokenizer), TEXTS)
    assert found == ids_of(tokenizer)
    used = {number for ids in found for number in ids}
    assert tokenizer.token_to_id("<think>") in used
    assert tokenizer.token_to_id("<|endoftext|>") not in used


def split(pattern):
    return pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")


@pytest.mark.parametrize(
    "steps",
    [
        [split(r" ?\p{N}+")],
        [split(r"\p{N}{1,2}"), split(components.GPT2_PATTERN)],
        [split(r"[a-f.\]]*|[^\s\p{L}\p{M}]+(?= )|\(")],
        [pre_tokenizers.Digits(individual_digits=True), split(components.GPT2_PATTERN)],
        [pre_tokenizers.Digits()],
    ],
)
def test_other_splits(ask, trained, steps):
    tokenizer = trained()
    byte_level = pre_tokenizers.ByteLevel(False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, byte_level])
    assert ask("encode", data_of(tokenizer), TEXTS) == ids_of(tokenizer)


@pytest.mark.parametrize(
    "pattern", [r"\w+", r"\d", ".", "^a", r"\p{Lu}", r"\p{N}{1,3}+", "a++", "[a-z&&b]", "é", "(a)"]
)
def test_a_pattern_that_a_browser_reads_otherwise_is_not_imitated(trained, pattern):
    tokenizer = trained()
    tokenizer.pre_tokenizer = split(pattern)
    assert data_of(tokenizer) == {"unsupported": "its split pattern"}


def test_digits_are_those_of_the_reference(ask, trained):
    tokenizer = trained()
    tokenizer.pre_tokenizer = pre_tokenizers.Digits(individual_digits=True)
    text = "".join(chr(point) for point in range(0x32000) if not 0xD800 <= point < 0xE000)
    expected = [piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
    assert ask("split", data_of(tokenizer), [text]) == [expected]


@pytest.mark.parametrize("scheme", ["normalizer", "first", "always", "never"])
def test_sentencepiece_style_bpe(ask, scheme):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    if scheme == "normalizer":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace("▁", scheme, split=scheme != "first")
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=500, limit_alphabet=60, show_progress=False)
    tokenizer.train_from_iterator(awkward_texts(0, 300, 8), trainer)
    size = tokenizer.get_vocab_size()
    fallback = {f"<0x{byte:02X}>": size + byte for byte in range(256)}
    tokenizer = edited(tokenizer, lambda model: model["vocab"].update(fallback))
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("k>")])
    assert ask("encode", data_of(tokenizer), TEXTS) == ids_of(tokenizer)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "superword"},
        {"oov": "approximation"},
        {"digits": 2},
        {"pretokenizer": "o200k", "digits": 1},
    ],
    ids=str,
)
def test_ids_equal_those_of_a_tokenizer_that_we_train(ask, tmp_path, settings):
    texts = [text.replace("😀", "") for text in awkward_texts(3, 400)]
    tokenizer = Tokenizer.train(texts, vocab_size=600, added_tokens=["<think>"], **settings)
    tokenizer.save(tmp_path)
    assert ask("encode", payload(Definition.load(tmp_path)), TEXTS) == tokenizer.encode_batch(TEXTS)


@pytest.mark.parametrize("join_marks", [False, True])
def test_an_extended_tokenizer(ask, trained, tmp_path, join_marks):
    trained("qwen3").save(str(tmp_path / "old.json"))
    write_jsonl(tmp_path / "a.jsonl", [*awkward_texts(5, 200), "नेपाली भाषा " * 9])
    tokenizer = {"from": "old.json", "extend": 100, "join_marks": join_marks}
    registers = {"a": {"files": "a.jsonl", "budget": "1 MB"}}
    in_process.run(
        tmp_path, {"name": "n", "registers": registers, "tokenizer": tokenizer}, "tokenizer"
    )
    folder = tmp_path / "results/n/tokenizer"
    found = ask("encode", payload(Definition.load(folder)), TEXTS)
    assert found == ids_of(tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")))
    assert max(map(max, filter(None, found))) >= trained().get_vocab_size()


def test_no_merge_arrives_at_a_special_token(ask):
    vocab = {"a": 0, "b": 1, "ab": 2}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("a", "b")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["ab"])
    assert ids_of(tokenizer, ["ab"]) == [[2]]
    assert ask("encode", data_of(tokenizer), ["ab"]) == [[0, 1]]


def test_ignore_merges_takes_whole_pre_tokens(ask, trained):
    tokenizer = trained(ignore_merges=True)
    tokenizer = edited(tokenizer, lambda model: model.update(merges=model["merges"][:50]))
    assert ask("encode", data_of(tokenizer), TEXTS) == ids_of(tokenizer)


@pytest.mark.parametrize(
    ("unknown", "fuse"), [(None, False), ("<|pad|>", False), ("<|pad|>", True)]
)
def test_bytes_that_the_vocabulary_lacks(ask, trained, unknown, fuse):
    def drop(model):
        whole = lambda token: not {*token} & {*"aðŁ"}  # noqa: E731
        vocab = model["vocab"].items()
        model["vocab"] = {token: id for token, id in vocab if whole(token) or token == "<|pad|>"}
        model["merges"] = [pair for pair in model["merges"] if whole("".join(pair))]

    tokenizer = edited(trained(unk_token=unknown, fuse_unk=fuse), drop)
    assert ask("encode", data_of(tokenizer), TEXTS) == ids_of(tokenizer)


@pytest.mark.parametrize("merges", [0, 1, 40, 700])
def test_a_step_shows_what_the_merges_so_far_give(ask, trained, merges):
    shorter = edited(trained(), lambda model: model.update(merges=model["merges"][:merges]))
    assert ask("encode", data_of(trained()), TEXTS, merges - 1) == ids_of(shorter)


def test_both_ends_of_every_run_of_a_class_split_alike(ask, trained):
    edges = np.flatnonzero(np.diff(characters.table("classes")))
    ends = [chr(point) for point in np.r_[edges, edges + 1] if not 0xD800 <= point < 0xE000]
    texts = ["a{0}a A{0}A 1{0} !{0}! \t{0}\t'{0}".replace("{0}", end) for end in ends]
    reference = pre_tokenizers.Split(tokenizers.Regex(components.PATTERNS["o200k"]), "isolated")
    expected = [[piece for piece, _ in reference.pre_tokenize_str(text)] for text in texts]
    tokenizer = trained()
    tokenizer.pre_tokenizer = reference
    assert ask("split", data_of(tokenizer), texts) == expected


def test_nfc_is_that_of_the_reference_and_not_of_the_browser(ask, trained):
    everything = list(map(chr, range(0x30000)))
    marks = [one for one in everything if unicodedata.combining(one)]
    wholes = [one for one in everything if not unicodedata.is_normalized("NFD", one)]
    texts = wholes + [unicodedata.normalize("NFD", whole) for whole in wholes]
    texts += [f"a{mark}\u0334\u0301" for mark in marks] + ["\U000105d2\u0307", "\U00016d67" * 2]
    rng = random.Random(0)
    texts += [rng.choice(texts) + "".join(rng.choices(marks, k=3)) for _ in range(3000)]
    expected = list(map(normalizers.NFC().normalize_str, texts))
    assert ask("normalize", data_of(trained("qwen3", "nfc")), texts) == expected


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_tokenizers(ask, name):
    tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    assert ask("encode", data_of(tokenizer), TEXTS) == ids_of(tokenizer)


@pytest.mark.parametrize(
    ("part", "value", "reason"),
    [
        ("model", tokenizers.models.WordPiece({"[UNK]": 0}), "its WordPiece model"),
        ("model", tokenizers.models.BPE({"a": 0}, [], dropout=0.1), "its dropout option"),
        ("normalizer", normalizers.NFKC(), "its normalizer"),
        ("pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True), "its pre-tokenizer"),
        ("pre_tokenizer", pre_tokenizers.Whitespace(), "its pre-tokenizer"),
    ],
)
def test_other_shapes_are_not_imitated(trained, part, value, reason):
    tokenizer = trained()
    setattr(tokenizer, part, value)
    assert data_of(tokenizer) == {"unsupported": reason}


def test_an_added_token_that_strips_spaces_is_not_imitated(trained):
    tokenizer = trained()
    tokenizer.add_tokens([AddedToken("<mask>", lstrip=True)])
    assert "added tokens" in data_of(tokenizer)["unsupported"]


def test_parts_of_characters_are_spelled_in_hexadecimal(ask):
    rows = [list("aé😀".encode()), [0x20, 0xE0, 0xA4], [0xA8, *"न".encode(), 0xF0]]
    assert ask("spell", rows) == ["aé😀", " ‹E0·A4›", "‹A8›न‹F0›"]

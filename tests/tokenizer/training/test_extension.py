"""Extending tokenizers of each published shape, made here with the library."""

import json
import random
import re
import runpy
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, trainers
from tokenizers import Tokenizer as Library

from support import in_process
from support.awkward_text import awkward_texts
from tokenmill import Tokenizer, TokenmillError
from tokenmill.settings import tokenizer_settings
from tokenmill.tokenizer.components import PATTERNS
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import origin
from tokenmill.tokenizer.training import extension

ENGLISH = ["the mill grinds the grain in 1999,\nand SARS the miller's  wife sifts the flour"] * 9
WORDS = ["नेपाली", "भाषा", "नेपालको", "सम्पर्क", "हो।", "किताब", "पानी", "घरमा", "मान्छेहरू", "SARS"]
NEPALI = [" ".join(random.Random(seed).choices(WORDS, k=12)) for seed in range(40)]
BYTE_LEVEL = ["gpt2", "smollm", "qwen", "llama3", "other"]
SENTENCEPIECE = ["prepend", "metaspace"]


def published(shape, folder):
    """A tokenizer of English with an added token and a special one after the model's ids."""
    library = Library(models.BPE(byte_fallback=shape in SENTENCEPIECE))
    level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=shape in BYTE_LEVEL[:2])
    regex = {"qwen": PATTERNS["qwen3"], "llama3": PATTERNS["llama3"], "other": r" ?\p{L}+|\P{L}"}
    first = [pre_tokenizers.Split(Regex(regex[shape]), "isolated")] if shape in regex else []
    first += [pre_tokenizers.Digits(True)] * (shape == "smollm")
    library.pre_tokenizer = pre_tokenizers.Sequence([*first, level])
    library.decoder, fixed = decoders.ByteLevel(), ["<s>"]
    alphabet = sorted(set(level.alphabet()) - ({"¤", "Ą"} if shape == "smollm" else set()))
    if shape in SENTENCEPIECE:
        library.pre_tokenizer, alphabet = pre_tokenizers.Metaspace(), []
        fixed += [f"<0x{byte:02X}>" for byte in range(256)]
        undo = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        library.decoder = decoders.Sequence([*undo, decoders.Strip(" ", 1, 0)])
    options = {"special_tokens": fixed, "initial_alphabet": alphabet, "show_progress": False}
    english = [text.replace("SARS", "SR A").replace("\n", " ") for text in ENGLISH]
    library.train_from_iterator(english, trainers.BpeTrainer(vocab_size=310, **options))
    if shape == "prepend":
        library.pre_tokenizer = None
        blanks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        library.normalizer = normalizers.Sequence(blanks)
    elif shape == "metaspace":
        library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    elif shape == "qwen":
        library.normalizer = normalizers.NFC()
    found = json.loads(library.to_str())
    found["added_tokens"] = found["added_tokens"][:1]
    found["model"]["ignore_merges"] = shape == "llama3"
    library = Library.from_str(json.dumps(found))
    library.add_tokens(["<think>"])
    library.add_special_tokens(["<|endoftext|>"])
    folder.mkdir()
    library.save(str(folder / "tokenizer.json"))
    return library


def extended(tmp_path, texts, **keys):
    ours = Tokenizer.train(texts, **{"from": tmp_path / "old"}, **keys)
    ours.save(tmp_path / "new")
    return ours, Library.from_file(str(tmp_path / "new/tokenizer.json"))


@pytest.mark.parametrize("shape", BYTE_LEVEL + SENTENCEPIECE)
def test_old_ids_stay_and_every_new_token_can_be_reached(tmp_path, shape):
    old = published(shape, tmp_path / "old")
    keys = {"extend": 50, "join_marks": True, "special_tokens": ["<|tool|>"], "multiple_of": 16}
    ours, new = extended(tmp_path, NEPALI, **keys)
    size = old.get_vocab_size()
    assert old.get_vocab().items() <= new.get_vocab().items()
    assert new.get_vocab() == ours.vocab
    assert ours.vocab_size == new.get_vocab_size() == -(-(size + 51) // 16) * 16
    assert ours.special_tokens["<|tool|>"] == size + 50
    for index in range(size, size + 50):
        assert [token.id for token in new.model.tokenize(new.id_to_token(index))] == [index]
    assert new.encode(ENGLISH[0] + "<think>").ids == old.encode(ENGLISH[0] + "<think>").ids
    assert 4 * len(new.encode(NEPALI[0]).ids) < len(old.encode(NEPALI[0]).ids)
    assert new.decode(new.encode(NEPALI[1]).ids) == NEPALI[1]
    new.encode_special_tokens = True
    for text in [*NEPALI[:3], *awkward_texts(3, 20)]:
        assert ours.encode(text) == new.encode(text).ids
    again = Tokenizer.train(NEPALI[::-1], threads=5, **{"from": tmp_path / "old"}, **keys)
    assert again.vocab == ours.vocab

    base, grown = (Tokenizer.load(tmp_path / name)._definition for name in ("old", "new"))
    pieces = origin.old_pieces(base, grown)
    assert list(pieces) == list(map(str, range(size, ours.vocab_size)))
    for index, _ in zip(new.encode(NEPALI[0]).ids, range(99 * (shape != "smollm")), strict=False):
        assert old.decode(pieces.get(str(index), [index])) == new.decode([index])


@pytest.mark.parametrize("shape", ["gpt2", "qwen", "llama3", "other"])
def test_the_merges_are_those_of_a_twin_that_encodes_anew_for_each(tmp_path, shape):
    old = published(shape, tmp_path / "old")
    texts = [*NEPALI[:5], *ENGLISH[:3], "millers sift grains, wives grind flours <think>" * 3]
    _, new = extended(tmp_path, texts, extend=25)
    twin = json.loads(old.to_str()) | {"added_tokens": []}
    twin["model"]["vocab"] = vocab = old.get_vocab()
    for _ in range(25):
        library = Library.from_str(json.dumps(twin))
        words = (word for text in texts for word, _ in old.pre_tokenizer.pre_tokenize_str(text))
        encoded = ([token.id for token in library.model.tokenize(word)] for word in words)
        counts = Counter(pair for ids in encoded for pair in pairwise(ids))
        halves = list(map(library.id_to_token, min(counts, key=lambda p: (-counts[p], p))))
        vocab["".join(halves)] = len(vocab)
        twin["model"]["merges"].append(halves)
    assert json.loads(new.to_str())["model"] == twin["model"]


def test_without_join_marks_no_token_holds_a_word_with_marks(tmp_path):
    published("gpt2", tmp_path / "old")
    with pytest.warns(UserWarning, match="gave only"):
        cut, _ = extended(tmp_path, NEPALI, extend=500)
    with pytest.warns(UserWarning, match="gave only"):
        joined, _ = extended(tmp_path, NEPALI, extend=500, join_marks=True)
    assert (cut.count(" नेपाली"), joined.count(" नेपाली")) == (6, 1)


@pytest.mark.parametrize("model", ["bpe", "unigram", "wordpiece"])
def test_tokens_can_be_added_beside_any_from(tmp_path, model):
    from transformers import AutoTokenizer

    old = Tokenizer.train(ENGLISH, model=model, vocab_size=275 if model != "wordpiece" else 80)
    old.save(tmp_path / "old")
    keys = {"special_tokens": ["<|a|>", "<|doc|>"], "added_tokens": ["<think>"], "reserved": 2}
    new = Tokenizer.load(tmp_path / "old", eos="<|a|>", bos="<|a|>", multiple_of=8, **keys)
    new.save(tmp_path / "new")
    theirs, size = AutoTokenizer.from_pretrained(tmp_path / "new"), old.vocab_size
    assert theirs.get_vocab() == new.vocab
    assert len(theirs) % 8 == 0
    assert theirs.convert_ids_to_tokens(range(size, size + 3)) == [
        *("<|a|>", "<think>", "<|reserved_0|>")
    ]
    assert theirs.encode("the<think>") == [size, *old.encode("the"), size + 1]
    assert new.encode("the<think>", post_process=True) == theirs.encode("the<think>")
    assert new.eos_id == theirs.eos_token_id == size
    more = Tokenizer.load(tmp_path / "new", reserved=1)
    assert more.vocab_size == new.vocab_size + 1


def test_what_cannot_be_extended_or_added_is_refused(tmp_path):
    Tokenizer.train(ENGLISH, model="unigram", vocab_size=275).save(tmp_path / "old")
    with pytest.raises(TokenmillError, match="is a Unigram tokenizer"):
        extended(tmp_path, NEPALI, extend=5)
    with pytest.raises(TokenmillError, match="special token already"):
        Tokenizer.load(tmp_path / "old", added_tokens=["<|doc|>"])
    with pytest.raises(TokenmillError, match="needs texts"):
        Tokenizer.load(tmp_path / "old", extend=5)
    published("gpt2", tmp_path / "gpt2")
    with pytest.raises(TokenmillError, match="would not decode"):
        Tokenizer.load(tmp_path / "gpt2", added_tokens=["café"])
    with pytest.raises(TokenmillError, match="an ordinary token"):
        Tokenizer.load(tmp_path / "gpt2", special_tokens=["<think>"])


def test_the_planner_knows_the_size_before_anything_is_learned(tmp_path):
    published("gpt2", tmp_path / "old")
    keys = {"extend": 20, "reserved": 3, "multiple_of": 64}
    ours, _ = extended(tmp_path, NEPALI, **keys)
    settings = tokenizer_settings({"from": tmp_path / "old", **keys})
    base = Definition(json.loads((tmp_path / "old/tokenizer.json").read_text()))
    assert origin.planned_size(base, settings) == ours.vocab_size == 384


@pytest.mark.parametrize("model_type", ["llama", "qwen2"])
def test_a_models_folder_gives_the_same_ids_or_the_run_says_how(tmp_path, model_type):
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    published("qwen" if model_type == "qwen2" else "smollm", tmp_path / "old")
    keys = {"extend": 40, "join_marks": True}
    ours, _ = extended(tmp_path, NEPALI, **keys)
    (tmp_path / "new/config.json").write_text(json.dumps({"model_type": model_type}))
    base = Definition(json.loads((tmp_path / "old/tokenizer.json").read_text()))
    warned = extension.loading_warnings(base, tokenizer_settings({"from": "a/b", **keys}))
    assert bool(warned) == (model_type == "qwen2")
    loader = PreTrainedTokenizerFast if warned else AutoTokenizer
    text = f"the =  1 {NEPALI[0]}"
    assert loader.from_pretrained(tmp_path / "new").encode(text) == ours.encode(text)


def test_the_example_starts_new_rows_at_the_mean_and_trains_only_those(
    tmp_path, monkeypatch, capsys
):
    torch = pytest.importorskip("torch")
    from transformers import LlamaConfig, LlamaForCausalLM

    size = published("gpt2", tmp_path / "old").get_vocab_size()
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=size, num_hidden_layers=1, **shape))
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "ne.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in NEPALI))
    settings = {
        "name": "t",
        "registers": {"ne": {"files": "ne.jsonl", "budget": "1 MB"}},
        "tokenizer": {"from": "./old", "extend": 40, "join_marks": True},
        "validation": 0.2,
        "pack": {"main": {"sequence_length": 32}},
    }
    in_process.run(tmp_path, settings, "manifest")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["", "results/t", "--model", "model", "--save", "saved"])
    example = runpy.run_path(Path(__file__).parents[3] / "examples/extend_model.py")
    example["main"]()
    _, resized, trained = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))
    assert trained < resized
    old_rows = model.lm_head.weight.detach().clone()
    assert LlamaForCausalLM.from_pretrained("saved").lm_head.weight[:size].equal(old_rows)
    example["resize"](model, {str(size): [3, 5], str(size + 1): []})
    means = torch.stack([(old_rows[3] + old_rows[5]) / 2, old_rows.mean(0)])
    assert model.lm_head.weight[size:].allclose(means)

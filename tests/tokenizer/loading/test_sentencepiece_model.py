"""SentencePiece models, against `sentencepiece` itself."""

import json

import pytest
import sentencepiece
import transformers

from support import in_process, mill
from support.other_formats import assert_like_sentencepiece, train
from tokenmill import Tokenizer, TokenmillError

IDENTITY = {"normalization_rule_name": "identity"}
LLAMA = IDENTITY | {"model_type": "bpe", "byte_fallback": True, "remove_extra_whitespaces": False}
SYMBOLS = {"user_defined_symbols": ["<think>", "##", "###", "\n"]}


@pytest.mark.parametrize(
    "options",
    [
        LLAMA | {"split_digits": True, "allow_whitespace_only_pieces": True},
        LLAMA | SYMBOLS | {"add_dummy_prefix": False, "split_by_whitespace": False},
        IDENTITY | SYMBOLS | {"model_type": "bpe", "character_coverage": 0.98},
        IDENTITY | {"add_dummy_prefix": False, "control_symbols": ["[SEP]"]},
        IDENTITY | SYMBOLS | {"byte_fallback": True, "character_coverage": 0.98},
    ],
    ids=["llama", "symbols", "unknown", "unigram", "unigram with bytes"],
)
def test_a_model_keeps_its_ids(options, tmp_path):
    ties = assert_like_sentencepiece(train(tmp_path, **options))
    assert not (ties and options.get("model_type") == "bpe")


def test_the_saved_folder_has_the_models_named_tokens(tmp_path):
    path = train(tmp_path, **LLAMA, pad_id=3, eos_piece="<end>")
    Tokenizer.load(path, bos="<s>").save(tmp_path / "saved")
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert (auto.unk_token_id, auto.bos_token_id, auto.eos_token_id, auto.pad_token_id) == (
        0,
        1,
        2,
        3,
    )
    theirs, text = sentencepiece.SentencePieceProcessor(model_file=str(path)), "  the\t水車 "
    assert auto.encode(text) == theirs.encode(text, add_bos=True)
    assert auto.decode(theirs.encode(text)) == text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model_type": "char"}, "it has no subwords"),
        ({"treat_whitespace_as_suffix": True}, "other ids for"),
    ],
)
def test_what_cannot_be_converted_is_refused(options, reason, tmp_path):
    with pytest.raises(TokenmillError, match=f"cannot be converted exactly, since .*{reason}"):
        Tokenizer.load(train(tmp_path, **IDENTITY, **options))


def test_rules_of_ones_own_are_followed_or_refused(tmp_path):
    rules = tmp_path / "rules.tsv"
    rules.write_text("41\t61\n42\t62 62\n")
    assert_like_sentencepiece(train(tmp_path, normalization_rule_tsv=str(rules)))
    # A rule for several characters takes NFC, which changes more than these rules do.
    rules.write_text("61 62\t63\n")
    with pytest.raises(TokenmillError, match="its normalization rules"):
        Tokenizer.load(train(tmp_path, normalization_rule_tsv=str(rules)))


def test_a_file_that_is_cut_off_anywhere_is_refused(tmp_path):
    whole = train(tmp_path, **LLAMA).read_bytes()
    for end in (3, *range(len(whole) - 100, len(whole))):
        (tmp_path / "cut.model").write_bytes(whole[:end])
        with pytest.raises(TokenmillError, match=r"cut\.model: not a whole SentencePiece model"):
            Tokenizer.load(tmp_path / "cut.model")


def test_the_bins_have_its_ids_and_pass_a_deep_check(tmp_path):
    # This model lacks the < of </s>, which the last text spells.
    lines = ["the mill grinds the grain/s>"] * 9
    path = tmp_path / "spiece.model"
    options = IDENTITY | {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2}
    with path.open("wb") as file:
        trainer = sentencepiece.SentencePieceTrainer
        trainer.train(sentence_iterator=iter(lines), model_writer=file, **options)
    texts = [" the  grain", "水 mill", "the </s> mill"]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    recipe = {"name": "a", "validation": 0, "registers": {"a": {"files": "a.jsonl"}}}
    in_process.run(tmp_path, recipe | {"tokenizer": {"from": "spiece.model"}})
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))
    rows = mill.rows(tmp_path / "results/a", "bins/train/a/*")
    assert [row["input_ids"] for row in rows] == theirs.encode(texts, add_eos=True)
    mill.tokenmill(tmp_path, "verify", "--deep", "results/a")

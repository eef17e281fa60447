"""Whole vocabularies and tables of rules. They are slow, so pytest runs them only when named."""

from importlib.resources import files

from huggingface_hub import hf_hub_download

from support.other_formats import assert_like_mistral_common, assert_like_sentencepiece, train

MISTRAL = files("mistral_common") / "data"


def test_mistrals_bpe_without_and_with_user_defined_symbols():
    for name in ("tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7"):
        assert assert_like_sentencepiece(MISTRAL / name) == 0


def test_a_bpe_with_the_newest_default_rules(tmp_path):
    assert assert_like_sentencepiece(train(tmp_path, model_type="bpe")) == 0


def test_t5s_unigram():
    assert_like_sentencepiece(hf_hub_download("google-t5/t5-small", "spiece.model"))


def test_mistrals_tekken():
    assert_like_mistral_common(MISTRAL / "tekken_240718.json")

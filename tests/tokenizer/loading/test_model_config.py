"""An imported tokenizer, once saved, is to `transformers` what its source was."""

import inspect
import json
import re

import pytest
import tokenizers
import transformers
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

from tokenmill import Tokenizer
from tokenmill.chat.saved import standalone_template
from tokenmill.errors import TokenmillError
from tokenmill.settings import tokenizer_settings
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import model_config, origin

TALK = [{"role": "user", "content": "a"}]
TEMPLATE = "  {% if true %}\n{{ bos_token + messages[0].content + eos_token }}{% endif %}  \n"
CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "bos_token": {"content": "<|doc|>", "__type": "AddedToken"},
    "eos_token": "<|user|>",
    "unk_token": "<|q|>",
    "extra_special_tokens": {"image_token": "<|assistant|>"},
    "model_max_length": 777,
}


@pytest.fixture
def both(library, tmp_path):
    def load(config, files=(), **keys):
        source, saved = tmp_path / "source", tmp_path / "saved"
        (source / "additional_chat_templates").mkdir(parents=True)
        library().save(str(source / "tokenizer.json"))
        merged = {k: v for k, v in (CONFIG | config).items() if v or k != "extra_special_tokens"}
        (source / "tokenizer_config.json").write_text(json.dumps(merged))
        for name, text in dict(files).items():
            (source / name).write_text(text)
        settings = tokenizer_settings({"from": str(source), **keys})
        definition = origin.load(settings, origin.locate(settings).files)
        definition.write(saved, merges=False)
        (saved / "chat_template.jinja").write_text(standalone_template(definition, None))
        assert Definition.load(saved) == definition
        return map(transformers.AutoTokenizer.from_pretrained, (source, saved))

    return load


def test_named_and_listed_tokens_are_kept(both, library):
    size = library().get_vocab_size()
    listed = {str(size + n): {"content": f"<|more{n}|>", "special": not n} for n in (1, 0)}
    source, saved = both({"added_tokens_decoder": listed})
    assert saved.special_tokens_map == source.special_tokens_map | {"pad_token": "<|pad|>"}
    assert (saved.model_max_length, saved.image_token) == (777, "<|assistant|>")
    assert saved.get_vocab() == source.get_vocab()
    assert saved.decode([size, size + 1], skip_special_tokens=True) == "<|more1|>"


@pytest.mark.parametrize(
    ("written", "files"),
    [
        (TEMPLATE, {}),
        ("outdated", {"chat_template.jinja": TEMPLATE}),
        (
            [{"name": "tool_use", "template": "T\n\n"}, {"name": "default", "template": TEMPLATE}],
            {},
        ),
        (None, {"chat_template.jinja": TEMPLATE, "additional_chat_templates/tool_use.jinja": "T "}),
    ],
)
def test_the_template_is_kept_and_its_turns_end_as_they_did(written, files, both):
    source, saved = both({"chat_template": written}, files, eos="<|q|>")
    assert saved.eos_token == "<|q|>"
    for tools in (None, [{"name": "f"}]):
        texts = [each.apply_chat_template(TALK, tools, tokenize=False) for each in (source, saved)]
        assert texts[0] == texts[1]


def flags(content, **changed):
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"content": content, **off, **changed}


def assert_same_tokens(source, saved):
    assert saved.get_vocab() == source.get_vocab()
    assert saved.special_tokens_map == {"pad_token": "<|pad|>"} | source.special_tokens_map
    assert set(map(str, saved.extra_special_tokens)) == set(map(str, source.extra_special_tokens))
    assert repr(saved.added_tokens_decoder) == repr(source.added_tokens_decoder)


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({"additional_special_tokens": ["<|b|>", "<|a|>", "<|q|>"]}, {}),
        ({"extra_special_tokens": ["<|b|>"], "mask_token": "<mask>", "sep_token": "<sep>"}, {}),
        ({}, {"added_tokens.json": {"<|b|>": 1501, "<|a|>": 1500}}),
        (
            {"additional_special_tokens": ["<|b|>"], "pad_token": "<|c|>"},
            {"added_tokens.json": {"<|b|>": 1501, "word": 1500, "<|c|>": 1502}},
        ),
        ({}, {"special_tokens_map.json": {"eos_token": "<|assistant|>", "unk_token": None}}),
        ({}, {"special_tokens_map.json": {"eos_token": flags("<|new|>", rstrip=True)}}),
        ({}, {"special_tokens_map.json": {"additional_special_tokens": ["<|a|>"]}}),
        ({"added_tokens_decoder": {"2": flags("<|q|>", lstrip=True, special=True)}}, {}),
        (
            {"added_tokens_decoder": {"1500": flags("word", single_word=True, normalized=True)}},
            {"special_tokens_map.json": {"eos_token": "<|q|>"}, "added_tokens.json": {"x!": 1501}},
        ),
        ({"tokenizer_class": "GPT2TokenizerFast", "unk_token": None}, {}),
    ],
)
def test_the_tokens_and_names_are_those_of_auto_tokenizer(config, files, both):
    written = {name: json.dumps(content) for name, content in files.items()}
    assert_same_tokens(*both({"extra_special_tokens": None} | config, written))


def test_a_bare_vocabulary_gets_its_own_added_tokens_and_bos(library, tmp_path):
    library().model.save(str(tmp_path))
    config = {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "pad_token": "<|b|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "added_tokens.json").write_text('{"<|a|>": 1500, "<|b|>": 1501}')
    ours, source = Tokenizer.load(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert dict(ours.vocab) == source.get_vocab()
    assert ours.encode("a <|a|>", post_process=True) == source("a <|a|>").input_ids
    assert (ours.eos_id, ours.pad_id) == (source.eos_token_id, source.pad_token_id)


def test_the_names_of_each_class_are_those_of_transformers():
    types = {re.sub("[-_]", "", name): kind for name, kind in TOKENIZER_MAPPING_NAMES.items()}
    classes = {name.lower(): name for name in dir(transformers)}
    for names, defaults in model_config._CLASS_DEFAULTS.items():
        for name in set(names.split()) - {"bloom", "codellama"}:  # no class; and further names
            kind = getattr(transformers, types.get(name) or classes[f"{name}tokenizer"])
            given = inspect.signature(kind.__init__).parameters
            found = {key[:-6]: each.default for key, each in given.items() if key[-6:] == "_token"}
            found = {key: token for key, token in found.items() if isinstance(token, str)}
            assert found in (defaults, {}), name


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "FacebookAI/xlm-roberta-base",
        "google-bert/bert-base-uncased",
        "google-t5/t5-small",
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_a_published_tokenizer_keeps_its_tokens_and_names(name, tmp_path):
    settings = tokenizer_settings({"from": name})
    origin.load(settings, origin.locate(settings).files).write(tmp_path, merges=False)
    source, saved = map(transformers.AutoTokenizer.from_pretrained, (name, tmp_path))
    assert saved.get_vocab() == source.get_vocab()
    assert saved.special_tokens_map == source.special_tokens_map
    assert set(saved.all_special_tokens) == set(source.all_special_tokens)


def test_the_saved_tokenizer_adds_the_bos(both):
    source, saved = both({}, bos="<|doc|>")
    assert saved("a b").input_ids == [1, *source("a b").input_ids]


def test_a_bos_must_be_special(both):
    with pytest.raises(TokenmillError, match="bos: <s> is not a special token"):
        both({}, bos="<s>")


def test_what_a_post_processor_puts_first(library, define):
    tokenizer, steps = library(), tokenizers.processors
    adding = steps.TemplateProcessing(
        "<|doc|> $A <|q|>", special_tokens=[("<|doc|>", 1), ("<|q|>", 2)]
    )
    for processor, leading in [
        (steps.ByteLevel(), []),
        (steps.Sequence([steps.ByteLevel(), adding]), ["<|doc|>"]),
        (steps.RobertaProcessing(("<|q|>", 2), ("<|doc|>", 1)), ["<|doc|>"]),
    ]:
        tokenizer.post_processor = processor
        assert define(tokenizer).leading == leading

"""An imported tokenizer, once saved, is to `transformers` what its source was."""

import json

import pytest
import tokenizers
import transformers

from tokenmill.errors import TokenmillError
from tokenmill.settings import tokenizer_settings
from tokenmill.settings.chat import default_chat
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import origin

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
        (source / "tokenizer_config.json").write_text(json.dumps(CONFIG | config))
        for name, text in dict(files).items():
            (source / name).write_text(text)
        settings = tokenizer_settings({"from": str(source), **keys})
        definition = origin.load(settings, origin.locate(settings).files)
        definition.save(saved, default_chat(), merges=False)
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

"""Real tokenizers: four from the Hub, and Qwen3 from its ranks."""

import base64
import functools
import importlib.metadata
import json
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import tiktoken
import tokenizers
import transformers
import yaml

from support.awkward_text import awkward_texts
from tokenmill import Tokenizer
from tokenmill.chat.encoder import ChatEncoder
from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.conversations import Conversation
from tokenmill.settings import TokenizerSettings, Wrapper, settings_from
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.encoding import encoder as encoder_module
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.loading import origin

CHECKOUT = Path(__file__).parents[2]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# As Qwen publishes it.
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@functools.cache
def real_texts():
    """Code, and messages in many scripts."""
    django = Path(importlib.metadata.distribution("Django").locate_file("django"))
    languages = ("ar", "de", "hi", "ja", "ko", "ne", "ru", "th", "vi", "zh_Hans")
    paths = [django / f"conf/locale/{code}/LC_MESSAGES/django.po" for code in languages]
    return [path.read_text("utf-8")[4000:8000] for path in [*paths, django / "utils/text.py"]]


def from_hub(name):
    settings = TokenizerSettings(origin=name)
    found = origin.locate(settings)
    assert re.fullmatch("[0-9a-f]{40}", found.commit)
    return origin.load(settings, found.files), found.files["tokenizer.json"]


def talk(chat_encoder, messages):
    texts = Ragged.from_texts([message["content"] for message in messages])
    turns = np.array([0, len(messages)])
    batch = DocumentBatch(np.zeros(1, np.int64), texts, turns, [Conversation(messages)])
    return chat_encoder.encode(batch)[0].ids.values.tolist()


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "engine", "eos", "lossless"),
    [
        ("openai-community/gpt2", "fast", "<|endoftext|>", True),
        (SMOLLM2, "fast", "<|im_end|>", False),
        ("google-bert/bert-base-uncased", "fast", None, False),
        ("FacebookAI/xlm-roberta-base", "fast", "</s>", False),
    ],
)
def test_hub_tokenizers_give_their_own_ids(
    name, engine, eos, lossless, encode, expect, monkeypatch
):
    definition, path = from_hub(name)
    theirs = json.loads(path.read_bytes())
    if "xlm" in name:
        # Its Unigram would match these in text, and the rule that text stays text wins.
        for entry in theirs["model"]["vocab"]:
            entry[0] = f"no text has {entry[0]}" if entry[0] in definition.specials else entry[0]
    oracle = tokenizers.Tokenizer.from_str(json.dumps(theirs))
    texts = [*real_texts(), *awkward_texts(1, 400), *(f"a {t} b" for t in definition.specials)]
    monkeypatch.setattr(encoder_module, "PIECE", 50)
    encoder = Encoder(definition)
    encoder.load()
    ids = encode(encoder, texts, by=("gigatoken", 0.75) if "gpt2" in name else "kernels")
    assert ids == expect(oracle, texts)
    assert (encoder.engine, definition.eos, encoder.lossless) == (engine, eos, lossless)
    assert (encoder.lost == 0) == lossless
    controls = {index for token, index in definition.specials.items() if "unk" not in token.lower()}
    assert not controls & {index for row in ids for index in row}


@pytest.mark.hub
def test_the_template_of_smollm2_gives_our_ids():
    roles = ("system", "user", "assistant")
    chat = {role: Wrapper(before=f"<|im_start|>{role}\n", after="<|im_end|>\n") for role in roles}
    ours = ChatEncoder(Encoder(from_hub(SMOLLM2)[0]), chat)
    auto = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    for text in real_texts():
        turns = zip((*roles, *roles[1:]), text.split("\n\n"), strict=False)
        messages = [{"role": role, "content": content} for role, content in turns]
        assert talk(ours, messages) == auto.apply_chat_template(messages)["input_ids"]


@pytest.mark.hub
def test_model_inputs_run_through_onnx_runtime():
    onnxruntime = pytest.importorskip("onnxruntime")
    from huggingface_hub import hf_hub_download

    name = "Xenova/all-MiniLM-L6-v2"
    session = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
    texts = ["A cat sleeps on the sofa.", "The kitten is napping on a couch", "Tax rates rose"]
    tokenizer = Tokenizer.load(name)
    inputs = tokenizer.model_inputs(texts, names=[entry.name for entry in session.get_inputs()])
    expected = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True)
    assert {key: value.tolist() for key, value in inputs.items()} == dict(expected)
    sums = (session.run(None, inputs)[0] * inputs["attention_mask"][..., None]).sum(axis=1)
    cat, kitten, tax = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    assert cat @ kitten > 0.5 > 0.2 > cat @ tax
    assert tokenizer.count("word " * 300) == 300  # Its file truncates at 128.


@pytest.fixture(scope="module")
def qwen():
    try:
        wheel = importlib.metadata.distribution("dashscope")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("Qwen's ranks come from `pip install --no-deps dashscope`")
    ranks = Path(wheel.locate_file("dashscope/resources/qwen.tiktoken"))
    recipe = yaml.safe_load((CHECKOUT / "config/qwen3.yaml").read_bytes())
    recipe["tokenizer"]["from"] = str(ranks)
    settings = settings_from(recipe)
    definition = origin.load(settings.tokenizer, origin.locate(settings.tokenizer).files)
    lines = map(bytes.split, ranks.read_bytes().splitlines())
    oracle = tiktoken.Encoding(
        "qwen",
        pat_str=QWEN_SPLIT,
        mergeable_ranks={base64.b64decode(token): int(rank) for token, rank in lines},
        special_tokens=definition.added,
    )
    return Encoder(definition), settings.chat, oracle


def test_qwen3_has_its_26_added_tokens(qwen):
    encoder, _, _ = qwen
    added, specials = encoder.definition.added, encoder.definition.specials
    assert list(added.values()) == list(range(151643, 151669))
    assert list(specials.values()) == list(range(151643, 151657))
    known = {"<|im_end|>": 151645, "<|image_pad|>": 151655, "<tool_call>": 151657}
    assert added.items() > (known | {"<|file_sep|>": 151664, "</think>": 151668}).items()
    assert (encoder.engine, encoder.dtype, added[encoder.definition.eos]) == (
        "fast",
        np.uint32,
        151643,
    )


def test_qwen3_gives_the_ids_of_tiktoken(qwen, encode):
    encoder, _, oracle = qwen
    added = encoder.definition.added
    ordinary = set(added) - set(encoder.definition.specials)
    # The official tokenizer's NFC does not know U+07FD, and Python's does.
    texts = [text.replace("\u07fd", "") for text in awkward_texts(2, 1000)]
    texts += [*real_texts(), " ".join(added)]
    normal = [unicodedata.normalize("NFC", text) for text in texts]
    expected = [oracle.encode(t, allowed_special=ordinary, disallowed_special=()) for t in normal]
    assert encode(encoder, texts, by=("gigatoken", 0.25)) == expected
    assert encode(encoder, ["Hello, world!"], by="gigatoken") == [[9707, 11, 1879, 0]]


def test_qwen3_conversations_are_chatml(qwen):
    encoder, chat, oracle = qwen
    messages = [
        {"role": "user", "content": "\n2+2?"},
        {"role": "assistant", "content": "<think>\nEasy.\n</think>\n\n4"},
    ]
    text = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
    assert talk(ChatEncoder(encoder, chat), messages) == oracle.encode(text, allowed_special="all")

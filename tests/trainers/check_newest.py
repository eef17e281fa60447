"""Hugging Face's trainers and `tokenizers` 1.0. `.ci/try-newest` makes the environment for this."""

import json
import os
import subprocess
import sys

import pytest
import torch
import transformers

from support import mill
from support.awkward_text import awkward_texts
from support.manual import blocks
from tokenmill import Packed, Tokenizer

torch.set_num_threads(1)


SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}


@pytest.fixture
def seen():
    """The batches on which any Llama trains."""
    batches = []

    def note(module, _arguments, keywords, _output):
        if isinstance(module, transformers.LlamaForCausalLM):
            batches.append(keywords)

    with torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True):
        yield batches


def train():
    """Run the manual's lines, which save a model to `out`."""
    names = {"sizes": SIZES | {"num_hidden_layers": 1}, "options": {}}
    exec(blocks("Hugging Face's trainer")[0], names)
    return names["trainer"].model


def learned(batches):
    """The ids that have a label, for each row."""
    return [row[row >= 0].tolist() for batch in batches for row in batch["labels"]]


def masked(rows):
    pairs = (zip(row["input_ids"], row["assistant_masks"], strict=True) for row in rows)
    return [[id for id, mask in row if mask] for row in pairs]


def test_the_trainer_reads_the_pack_in_order(demo, seen):
    model, pack = train(), Packed(demo / "packed/base")
    for name in ("input_ids", "labels", "position_ids"):
        rows = [row for batch in seen for row in batch[name].tolist()]
        assert rows == [row[name].tolist() for row in pack]
    assert all(batch["cu_seq_lens_q"][-1] == batch["input_ids"].numel() for batch in seen)
    assert model.lm_head.weight.isfinite().all()
    assert transformers.AutoTokenizer.from_pretrained("out").chat_template


def test_trl_learns_just_what_the_masks_say(demo, seen):
    train()
    seen.clear()
    exec(blocks("TRL")[0], {})
    assert sorted(learned(seen)) == sorted(masked(mill.rows(demo, "chat/train/*/*")))


IN_TOKENIZERS_1 = """
import json, sys, tokenizers
assert tokenizers.__version__.startswith("1.0"), tokenizers.__version__
try:
    tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1]).compile()
except ValueError:
    print("null")
else:
    print(json.dumps([list(tokenizer.encode(text).ids) for text in json.load(sys.stdin)]))
"""


@pytest.mark.parametrize(
    ("model", "loads"),
    [
        ("bpe", True),
        ("superword", True),
        ("unigram", True),
        ("maxmatch", False),
        ("wordpiece", False),
    ],
)
def test_what_tokenizers_1_loads(model, loads, tmp_path):
    tokenizer = Tokenizer.train(awkward_texts(0, 1500), model=model, vocab_size=500)
    tokenizer.save(tmp_path)
    texts = awkward_texts(1, 300)
    done = subprocess.run(
        [sys.executable, "-c", IN_TOKENIZERS_1, tmp_path / "tokenizer.json"],
        input=json.dumps(texts).encode(),
        env=os.environ | {"PYTHONPATH": os.environ["TOKENIZERS_1"]},
        stdout=subprocess.PIPE,
        check=True,
    )
    expected = tokenizer.encode_batch(texts, allow_special=True) if loads else None
    assert json.loads(done.stdout) == expected

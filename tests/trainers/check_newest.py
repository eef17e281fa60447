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


@pytest.fixture
def model(demo):
    """A tiny Llama that notes the batches that it trains on."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=400, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    model.seen = []
    model.register_forward_pre_hook(lambda *call: model.seen.append(call[2]), with_kwargs=True)
    return model


def learned(batches):
    """The ids that have a label, for each row."""
    return [row[row >= 0].tolist() for batch in batches for row in batch["labels"]]


def masked(rows):
    pairs = (zip(row["input_ids"], row["assistant_masks"], strict=True) for row in rows)
    return [[id for id, mask in row if mask] for row in pairs]


def test_the_trainer_reads_the_pack_in_order(demo, model):
    before = model.lm_head.weight.clone()
    exec(blocks("Hugging Face's trainer")[0], {"model": model})
    pack = Packed(demo / "packed/base")
    for name in ("input_ids", "labels", "position_ids"):
        seen = [row for batch in model.seen for row in batch[name].tolist()]
        assert seen == [row[name].tolist() for row in pack]
    assert model.lm_head.weight.isfinite().all() and not model.lm_head.weight.equal(before)


def test_trl_learns_just_what_the_masks_say(demo, model):
    names = {"model": model}
    from_bins, from_pack = blocks("TRL")
    exec(from_bins, names)
    assert sorted(learned(model.seen)) == sorted(masked(mill.rows(demo, "chat/train/*/*")))

    model.seen.clear()
    exec(from_pack, names)
    rows = mill.rows(demo, "packed/sft/train/*")
    assert any(sum(row["seq_lengths"]) < len(row["input_ids"]) for row in rows)
    assert sorted(learned(model.seen)) == sorted(masked(rows))
    starts = sum(len(row["seq_lengths"]) for row in rows)
    unpadded = [batch["position_ids"][batch["input_ids"] != 5] for batch in model.seen]
    assert sum(int((positions == 0).sum()) for positions in unpadded) == starts
    assert model.lm_head.weight.isfinite().all()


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

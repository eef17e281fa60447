"""From a recipe to a model that stops at the end of its turn. pytest runs this only when named."""

import json
import os
import subprocess
import sys
from contextlib import chdir

import pytest
import torch
import transformers

from support import in_process, llama_cpp, mill
from support.manual import blocks

ANSWERS = {
    "What grinds the grain?": "The mill, since 1850.",
    "नमस्ते": "नमस्ते संसार",
    "Who turns the wheel?": "Water does.",
}
RECIPE = {
    "name": "demo",
    "validation": 0.1,
    "registers": {"talk": {"files": "talk.jsonl", "kind": "chat", "budget": "50 kB"}},
    # With this split, llama.cpp would add a BOS unless it is told not to.
    "tokenizer": {
        "vocab_size": 300,
        "pretokenizer": "llama3",
        "special_tokens": ["<|endoftext|>", "<|pad|>", "<|turn|>", "<|over|>"],
    },
    # The end of a turn is not the eos, and has no name that llama.cpp would know.
    "chat": {
        role: {"before": f"<|turn|>{role}\n", "after": "<|over|>\n"}
        for role in ("system", "user", "assistant")
    },
    "pack": {"base": {"sequence_length": 128, "tokens": 40_000, "mix": {"talk": 1}}},
}


def message(role, content):
    return {"role": role, "content": content}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder that the manual's lines save."""
    folder = tmp_path_factory.mktemp("serving")
    talks = [
        [message("user", ask), message("assistant", answer), message("user", f"Thanks {number}")]
        for number in range(40)
        for ask, answer in ANSWERS.items()
    ]
    lines = (json.dumps({"messages": [*talk, message("assistant", "Bye.")]}) for talk in talks)
    (folder / "talk.jsonl").write_text("\n".join(lines))
    in_process.run(folder, RECIPE, "pack")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    options = {"learning_rate": 5e-3, "per_device_train_batch_size": 4}
    with chdir(folder):
        names = {"sizes": sizes | {"num_hidden_layers": 2}, "options": options}
        exec(blocks("Hugging Face's trainer")[0], names)
    return folder / "out"


def test_generate_stops_at_the_end_of_the_turn(saved):
    model = transformers.AutoModelForCausalLM.from_pretrained(saved)
    tokenizer = transformers.AutoTokenizer.from_pretrained(saved)
    for ask, answer in ANSWERS.items():
        prompt = tokenizer.apply_chat_template(
            [message("user", ask)], add_generation_prompt=True, return_tensors="pt"
        )
        (ids,) = model.generate(**prompt, max_new_tokens=60)
        assert tokenizer.decode(ids[prompt["input_ids"].shape[1] :]) == f"{answer}<|over|>"


@pytest.mark.skipif("LLAMA_CPP" not in os.environ, reason="LLAMA_CPP names no checkout")
def test_llama_cpp_gives_the_same_reply(saved, tmp_path):
    gguf = tmp_path / "model.gguf"
    example = [sys.executable, mill.CHECKOUT / "examples/to_gguf.py", os.environ["LLAMA_CPP"]]
    subprocess.run([*example, saved, "--outfile", gguf], check=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(saved)
    flags = ["--jinja", "--conversation", "--single-turn", "--no-display-prompt", "--special"]
    flags += ["--model", gguf, "--temp", 0, "--predict", 60, "--threads", 1]
    for ask, answer in ANSWERS.items():
        assert llama_cpp.tokenize(gguf, ask) == tokenizer.encode(ask)
        reply = llama_cpp.run("llama-completion", *flags, "--prompt", ask)
        assert reply.strip() == f"{answer}<|over|> [end of text]"

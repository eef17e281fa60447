import json
import random

import pytest

from support import in_process, mill
from tokenmill import Packed

WORDS = ["".join(random.Random(n).choices("abcdefghé", k=2 + n % 5)) for n in range(200)]
SETTINGS = {
    "name": "n",
    "registers": {
        "prose": {"files": "../data/prose/*.jsonl", "budget": 20_000},
        "talk": {"files": "../data/talk.jsonl", "budget": 0, "kind": "chat"},
    },
    "engine": "reference",
    "validation": 0.1,
    "tokenizer": {"vocab_size": 400},
    "bins": {"shard_size": 30_000},
    "pack": {
        "base-1.0": {"sequence_length": 64, "tokens": 12_000, "export": ["megatron", "llmc"]},
        "sft": {"sequence_length": 32, "mode": "fit", "mix": {"talk": 1}},
    },
    "export": ["datatrove", "megatron"],
}


def text(rng, most):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))


def files(folder):
    root = folder / "results/n"
    paths = [path for top in ("packed", "export", "stats") for path in (root / top).rglob("*")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("workflow"), random.Random(0)
    for name in "ab":
        mill.write_jsonl(folder / f"data/prose/{name}.jsonl", [text(rng, 80) for _ in range(80)])
    turns = [[{"role": r, "content": text(rng, 12)} for r in ("user", "assistant")] for _ in WORDS]
    mill.write_jsonl(folder / "data/talk.jsonl", [{"messages": pair} for pair in turns[:60]])
    (folder / "one").mkdir()
    in_process.run(folder / "one", SETTINGS, "pack", "export")
    return folder


def test_the_bytes_do_not_depend_on_cores_and_a_new_seed_encodes_nothing(folder):
    many = folder / "many"
    mill.run(many, SETTINGS, "pack", "export", cores=32)
    before = files(many)
    assert before == files(folder / "one")
    assert "packed/base-1.0/export/llmc/train/00001.bin" in before
    assert not any(str(folder).encode() in content for content in before.values())

    bins = {path: path.stat().st_mtime_ns for path in many.glob("results/n/[bc]*/*/*/*.parquet")}
    packs = SETTINGS["pack"] | {"sft": SETTINGS["pack"]["sft"] | {"seed": 7}}
    mill.run(many, SETTINGS | {"pack": packs}, "pack")
    assert bins and bins == {path: path.stat().st_mtime_ns for path in bins}
    changed = {path for path, content in files(many).items() if content != before[path]}
    assert "packed/sft/train/00000.parquet" in changed
    assert all("sft" in path for path in changed)


def test_a_batchs_row_traces_back_to_a_line_of_the_corpus(folder):
    row = Packed(folder / "one/results/n/packed/sft")[2]["row"]
    shown = mill.tokenmill(folder, "trace", "one/results/n/packed/sft", row).stdout
    number = int(shown.split("talk, talk.jsonl, row ")[1].split()[0])
    line = (folder / "data/talk.jsonl").read_text().splitlines()[number]
    user, assistant = (message["content"] for message in json.loads(line)["messages"])
    assert f"<|user|>{user}<|assistant|>{assistant}<|endoftext|>" in shown

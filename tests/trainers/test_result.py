"""One result, used as its own card and docs/training.md say."""

import json
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers
import yaml

from support import in_process, mill
from support.manual import PAGE, SETTINGS, blocks
from tokenmill import Packed, Tokenizer
from tokenmill.results.card import _text
from tokenmill.results.settings_file import settings_file
from tokenmill.settings import settings_from


def test_every_trainers_lines_are_run_or_marked():
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py"))
    headings = re.findall(r"\n##+ (.+)", PAGE)
    for heading in headings[headings.index("Your own loop") : headings.index("Tracing a row")]:
        if f'blocks("{heading}")' not in tests and heading not in (
            "Fill-in-the-middle",
            "llama.cpp",
        ):
            assert all(block.startswith("# Not run") for block in blocks(heading)), heading


def test_the_own_loop_reads_every_step(demo):
    steps = []
    names = {"rank": 1, "ranks": 2, "saved": None, "train_step": lambda *step: steps.append(step)}
    exec(blocks("Your own loop")[0], names)
    assert len(steps) == len(Packed(demo / "packed/base")) // 16 > 0
    assert names["saved"]["row"] == 16 * len(steps)


def test_packed_needs_only_three_libraries(demo):
    code = """
import sys
class Refuse:
    def find_spec(name, *_):
        known = {"tokenmill", "numpy", "pyarrow", "msgspec", *sys.stdlib_module_names}
        if name.partition(".")[0] not in known and not name.startswith("_"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Refuse)
from tokenmill import Packed, TokenmillError
assert list(Packed(sys.argv[1]))
"""
    subprocess.run([sys.executable, "-c", code, demo / "packed/sft"], check=True)


def test_nanogpt_gets_the_packs_stream(demo, tmp_path):
    pack = demo / "packed/base"
    script = f"PACK='{pack}'\n" + blocks("nanoGPT")[0]
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
    for split, name in (("train", "train.bin"), ("validation", "val.bin")):
        rows = mill.rows(pack, f"{split}/*")
        stream = [id for row in rows for id in row["input_ids"][: sum(row["seq_lengths"])]]
        assert np.memmap(tmp_path / "data/mine" / name, np.uint16, "r").tolist() == stream


def test_tiktoken_gives_the_bins_ids(demo):
    names = {}
    exec(blocks("tiktoken")[0], names)
    encoding, lines = names["encoding"], Path("corpus/cut/lines.jsonl").read_bytes().splitlines()
    for row in mill.rows(demo, "bins/train/text/*"):
        ids = encoding.encode_ordinary(json.loads(lines[row["row"]])["text"])
        assert [*ids, encoding.eot_token] == row["input_ids"]


def test_nanochat_gets_the_encoding_and_each_tokens_bytes(demo, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("HOME", str(tmp_path))
    exec(blocks("tiktoken")[0] + blocks("nanochat")[0], {})
    # These are the two calls with which nanochat loads them.
    folder = tmp_path / ".cache/nanochat/tokenizer"
    encoding = pickle.loads((folder / "tokenizer.pkl").read_bytes())
    sizes = torch.load(folder / "token_bytes.pt")
    tokenizer, text = Tokenizer.load(demo), "The mill, मिल"
    assert encoding.encode_ordinary(text) == tokenizer.encode(text)
    assert sizes[tokenizer.encode(text, add_eos=True)].sum() == len(text.encode())
    assert len(sizes) == tokenizer.vocab_size


def test_torchtitan_loads_the_copy(demo, tmp_path):
    titan = pytest.importorskip("torchtitan.components.tokenizer")
    script = f"PACK='{demo}/packed/sft'\n" + blocks("torchtitan")[0]
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
    theirs = titan.HuggingFaceTokenizer(tokenizer_path=str(tmp_path / "titan"))
    auto = transformers.AutoTokenizer.from_pretrained(demo / "tokenizer")
    talk = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "The mill."}]
    ids = theirs.encode(theirs.apply_chat_template(talk))
    assert (ids, theirs.eos_id) == (auto.apply_chat_template(talk)["input_ids"], auto.eos_token_id)


def test_fill_in_the_middle_rearranges_only_training_documents(demo):
    tokenizer = Tokenizer.load(demo)
    lines = Path("corpus/mixed/awkward.jsonl").read_bytes().splitlines()
    layout = re.compile(r"<\|fim_prefix\|>(.*)<\|fim_suffix\|>(.*)<\|fim_middle\|>(.*)", re.DOTALL)
    chosen = {"train": [], "validation": []}
    for split, some in chosen.items():
        for row in mill.rows(demo, f"bins/{split}/code/*"):
            text = tokenizer.decode(row["input_ids"][:-1])
            some.append(parts := layout.fullmatch(text))
            whole = parts[1] + parts[3] + parts[2] if parts else text
            assert whole == json.loads(lines[row["row"]])["text"]
    assert 0.3 < np.mean(list(map(bool, chosen["train"]))) < 0.7
    assert chosen["validation"] and not any(chosen["validation"])


def test_find_reads_a_rearranged_document_in_its_own_order(demo, tmp_path):
    prefix = Tokenizer.load(demo).special_tokens["<|fim_prefix|>"]
    lines = Path("corpus/mixed/awkward.jsonl").read_bytes().splitlines()
    rows = [
        row["row"] for row in mill.rows(demo, "bins/train/code/*") if prefix in row["input_ids"]
    ]
    texts = {row: json.loads(lines[row])["text"] for row in rows}
    row = max((row for row in rows if "\0" not in texts[row]), key=lambda row: len(texts[row]))
    output = mill.tokenmill(tmp_path, "find", "--json", "--", demo, texts[row]).stdout
    found = map(json.loads, output.split("\n")[:-1])
    assert ("code", row) in {(each["register"], each["row"]) for each in found}


def test_the_cards_lines_load_a_copy(demo, tmp_path):
    copy = shutil.copytree(demo, tmp_path / "copy")
    card = (copy / "README.md").read_text("utf-8")
    names = {"folder": str(copy)}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names)
    folders = {"bins": "bins", "chat": "chat"} | {p: f"packed/{p}" for p in SETTINGS["pack"]}
    for name, folder in folders.items():
        loaded = names["load_dataset"](str(copy), name)
        for split in ("train", "validation"):
            assert loaded[split].to_list() == mill.rows(copy, f"{folder}/{split}/**/*.parquet")
    assert Packed(copy / "packed/base").tokenizer_sha256 in card
    assert "| text | 260 | 260 |" in card and "lines.jsonl" in card
    assert str(demo.parent.parent) not in card
    assert "match the manifest" in mill.tokenmill(tmp_path, "verify", "--deep", demo).stdout


def test_the_saved_settings_rebuild_the_result(demo, tmp_path):
    shutil.copytree("corpus", tmp_path / "corpus")
    (tmp_path / "manifests").mkdir()
    shutil.copy(demo / "manifest.json", tmp_path / "manifests/demo.json")
    saved = yaml.safe_load((demo / "settings.yaml").read_bytes())
    outcomes = in_process.run(tmp_path, saved | {"locked": True})
    assert outcomes["settle_lock"].result.startswith("reproduced")
    for name in ("README.md", "settings.yaml"):
        assert (tmp_path / "results/demo" / name).read_bytes() == (demo / name).read_bytes()


def test_the_saved_settings_pin_what_came_from_the_hub():
    def given(**pin):
        registers = {"web": {"dataset": "a/b", **pin}}
        return {"name": "n", "registers": registers, "tokenizer": {"from": "c/d", **pin}}

    text = settings_file(given() | {"locked": True}, settings_from(given(revision="0123")))
    assert yaml.safe_load(text) == given(revision="0123")


def test_a_files_name_stays_text_in_the_card():
    assert _text("a_b |\n<i>*x*</i> _y_") == r"a_b \| \<i\>\*x\*\</i\> \_y\_"


def test_trace_shows_a_step_with_the_kept_columns(demo):
    pack = demo / "packed/base"
    shown = mill.tokenmill(demo, "trace", pack, "--step", 2, "--batch-size", 6, "--json").stdout
    rows = [json.loads(line) for line in shown.split("\n")[:-1]]
    ranks = [Packed(pack, batch_size=3, rank=rank, world_size=2)[2] for rank in (0, 1)]
    assert [row["row"] for row in rows] == [row for batch in ranks for row in batch["row"]]
    for piece in (piece for row in rows for piece in row["pieces"]):
        expected = str(piece["row"]) if piece["register"] == "text" else None
        assert piece["kept"] == {"id": expected}


def test_the_example_follows_the_phases(demo, capsys):
    pytest.importorskip("torch").set_num_threads(1)
    example = runpy.run_path(str(mill.CHECKOUT / "examples/pretrain.py"))
    packs = [str(demo / "packed" / name) for name in ("base", "anneal", "sft")]
    example["main"]([*packs, "--heads", "1", "--batch-size", "2", "--learning-rate", "0.01"])
    found = re.findall(r"(\w+), step \d+: validation ([\d.]+)", capsys.readouterr().out)
    for phase in ("base", "anneal", "sft"):
        bits = [float(value) for name, value in found if name == phase]
        assert bits[-1] < bits[0]

"""A mistake ends the run with its message, last on the terminal, and no traceback."""

import json
import subprocess
from collections import Counter

import pytest

from support import mill
from support.in_process import run_due
from support.project import changed, sentences

SETTINGS = {
    "name": "t",
    "registers": {"web": {"files": "*.jsonl", "budget": 1000}},
    "tokenizer": {"vocab_size": 300},
}


@pytest.fixture
def folder(tmp_path):
    mill.write_jsonl(tmp_path / "a.jsonl", [{"text": t, "url": "x"} for t in sentences(1, 30)])
    return tmp_path


def last_words(folder, settings, run=mill.run):
    done = run(folder, settings, check=False)
    assert done.returncode
    _, message = done.stdout.split("tokenmill: ")
    assert len(message.splitlines()) <= 2
    return message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"registers__web__files": "data/*.gz"}, ["data/*.gz matches no file"]),
        ({"valdation": 0.1}, ["valdation", "`validation`"]),
        ({"registers__web__field": "body"}, ["a.jsonl", "'body'", "'text', 'url'"]),
        ({"registers__web__marker": "<|x|>"}, ["registers.web.marker", "<|doc|>"]),
        ({"tokenizer__special_tokens": ["<s>"]}, ["tokenizer.eos", "<s>"]),
    ],
)
def test_a_wrong_setting(folder, change, words):
    message = last_words(folder, changed(SETTINGS, **change), run_due)
    assert all(word in message.splitlines()[0] for word in words), message


def test_a_broken_line_fails_or_is_listed(folder):
    (folder / "b.jsonl").write_text('{"text": "a"}\n\n{"text": "b\n{"text": null}\n{"text": "c"}')
    assert last_words(folder, SETTINGS).startswith("b.jsonl, line 3: broken JSON")
    assert "Bad rows left out: 2" in run_due(folder, SETTINGS | {"on_bad_row": "skip"}).stdout
    listed = (folder / "results/t/rejected.jsonl").read_text().splitlines()
    assert list(map(json.loads, listed)) == [
        {"register": "web", "source": "b.jsonl", "row": 1, "reason": "broken JSON"},
        {"register": "web", "source": "b.jsonl", "row": 2, "reason": "null instead of text"},
    ]
    rows = mill.manifest(folder, "t")["inputs"]["web"]["b.jsonl"]["rows"]
    assert +Counter(rows) == {"read": 4, "written": 2, "rejected": 2}


def test_a_run_cannot_overwrite_its_own_input(folder):
    source = mill.write_jsonl(folder / "results/t/sample/mine.jsonl", ["precious"])
    settings = changed(SETTINGS, registers__web__files="**/*.jsonl")
    assert "an input inside results/t" in last_words(folder, settings)
    assert source.exists()


def test_a_files_name_cannot_steer_the_terminal(folder):
    (folder / "b\x1b[2J\nc.jsonl").write_text('{"text": "a"}\n{"text": "b\n')
    assert last_words(folder, SETTINGS).startswith(r"b\x1b[2J\nc.jsonl, line 2")


@pytest.mark.parametrize("level", ["[{}]", "{{<<: [{}]}}"])
def test_nested_aliases_are_refused_quickly(tmp_path, level):
    lines = ["keep:", "  k0: &a0 {x: y}"]
    lines += [f"  k{n}: &a{n} " + level.format(f"*a{n - 1}, " * 9) for n in range(1, 30)]
    (tmp_path / "bomb.yaml").write_text("\n".join(lines))
    capped = ["prlimit", "--cpu=10", "--as=1000000000", *mill.TOKENMILL, "run", "bomb.yaml"]
    done = subprocess.run(capped, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "aliases make `keep.k" in done.stderr

"""A run says so before a changed input replaces a locked tokenizer, and its advice works."""

import shutil

from support import mill
from support.in_process import run_due
from support.project import changed, sentences

SETTINGS = {
    "name": "t",
    "registers": {"web": {"files": "*.jsonl", "budget": "1 MB"}},
    "tokenizer": {"vocab_size": 400},
}
NOTICE = "The inputs behind the sample of web have changed"


def test_the_notice_comes_first_and_the_tokenizer_can_be_kept(tmp_path):
    root = tmp_path / "results/t"
    mill.write_jsonl(tmp_path / "a.jsonl", sentences(1, 60))
    assert NOTICE not in run_due(tmp_path, SETTINGS).stdout
    locked = (root / "tokenizer/tokenizer.json").read_bytes()
    (tmp_path / "a.jsonl").touch()
    assert NOTICE not in mill.run(tmp_path, SETTINGS, "--dry-run").stdout

    mill.write_jsonl(tmp_path / "a.jsonl", sentences(1, 60)[30:])
    assert "copy results/t/tokenizer out" in mill.run(tmp_path, SETTINGS, "--dry-run").stdout
    said = run_due(tmp_path, SETTINGS).stdout
    assert said.count(NOTICE) == 1 and said.index(NOTICE) < said.index("\nregister")
    assert "copy results/.work/t/locked-tokenizer out" in said
    assert (root / "tokenizer/tokenizer.json").read_bytes() != locked

    shutil.copytree(tmp_path / "results/.work/t/locked-tokenizer", tmp_path / "kept")
    said = run_due(tmp_path, changed(SETTINGS, tokenizer={"from": "kept"})).stdout
    assert NOTICE not in said
    assert (root / "tokenizer/tokenizer.json").read_bytes() == locked

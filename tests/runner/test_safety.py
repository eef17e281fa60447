"""A run destroys nothing that is not its own, and leaves nothing that vouches for other files."""

import errno
import fcntl
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from support import mill
from support.in_process import run_due
from support.project import changed, sentences
from tokenmill import Packed, TokenmillError
from tokenmill.corpus.stamps import has_changed, local_source
from tokenmill.runner import guard
from tokenmill.runner.job import explain
from tokenmill.storage.files import files_below

SETTINGS = {
    "name": "t",
    "registers": {"web": {"files": "*.jsonl", "budget": 1000}},
    "tokenizer": {"vocab_size": 300},
    "pack": {"p": {"sequence_length": 16}},
    "export": ["llmc"],
}


def snapshot(root):
    return {p: (root / p).read_bytes() for p in files_below(root)}


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """A result whose folders are links to a disk that holds other files too."""
    folder = tmp_path_factory.mktemp("linked")
    root = folder / "results/t"
    mill.write_jsonl(folder / "a.jsonl", sentences(1, 40))
    mine = [folder / f"disk/{name}/theirs/train/x.parquet" for name in ("bins", "export", ".work")]
    for path in (*mine, note := root / "tokenizer/README.md"):
        path.parent.mkdir(parents=True)
        path.write_text("precious")
    for name in ("bins", "export"):
        (root / name).symlink_to(folder / "disk" / name)
    (folder / "results/.work").mkdir()
    (folder / "results/.work/t").symlink_to(folder / "disk/.work")
    (folder / "disk/bins/theirs/up").symlink_to(folder / "disk")
    return folder, [*mine, note], mill.run(folder, SETTINGS).stdout


def test_locked_refuses_a_changed_input_and_leaves_the_result_untouched(linked):
    folder, root = linked[0], linked[0] / "results/t"
    before, text = snapshot(root), (folder / "a.jsonl").read_text()
    (folder / "a.jsonl").write_text(text.partition("\n")[2])
    refused = mill.run(folder, SETTINGS | {"locked": True}, check=False)
    (folder / "a.jsonl").write_text(text)
    assert refused.returncode and "a.jsonl of register web is not the one" in refused.stdout
    assert snapshot(root) == before


def test_a_file_of_the_users_is_not_overwritten(linked):
    path = linked[0] / "results/t/rejected.jsonl"
    path.write_text("precious")
    refused = run_due(linked[0], SETTINGS | {"on_bad_row": "skip"}, check=False)
    assert refused.returncode and "rejected.jsonl: this run would overwrite it" in refused.stdout
    assert path.read_text() == "precious"
    path.unlink()


def test_a_pack_that_is_half_rewritten_does_not_open(linked):
    pack = linked[0] / "results/t/packed/p"
    before = (pack / "train/00000.parquet").read_bytes()
    mill.run(linked[0], changed(SETTINGS, pack__p__seed=1), "--until", "write_pack")
    assert (pack / "train/00000.parquet").read_bytes() != before
    with pytest.raises(TokenmillError, match=r"no pack\.json"):
        Packed(pack)


def test_the_clean_up_removes_what_runs_wrote_and_names_the_rest(linked):
    folder, mine, first = linked
    (old,) = (folder / "disk/bins/train/web").iterdir()
    shutil.move(folder / "a.jsonl", folder / "b.jsonl")
    second = run_due(folder, SETTINGS | {"export": [], "pack": {}}).stdout
    assert not old.exists() and not (folder / "disk/export/llmc").exists()
    assert len(list((folder / "disk/bins/train/web").iterdir())) == 1
    assert [path.read_text() for path in mine] == ["precious"] * 4
    assert (folder / "results/t/export").is_symlink()
    for output in (first, second):
        assert output.count("bins/theirs/train/x.parquet") == 1
        assert "tokenizer/README.md" in output


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOLCK, errno.EACCES])
def test_a_failure_to_lock_is_no_lock(tmp_path, monkeypatch, code):
    def fail(*_):
        raise OSError(code, "as the test has it")

    monkeypatch.setattr(fcntl, "flock", fail)
    with pytest.raises(TokenmillError, match=r"nother run"):
        guard.begin_run(tmp_path)


def test_a_file_system_without_locks_only_warns(tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise OSError(524, "as on Cray's DVS")

    monkeypatch.setattr(fcntl, "flock", fail)
    guard.begin_run(tmp_path)
    assert "has no locks" in capsys.readouterr().err


def test_a_job_on_another_machine_may_see_another_inode(tmp_path):
    source = local_source("a", mill.write_jsonl(tmp_path / "a.jsonl", ["a"]))
    elsewhere = replace(source, stamp=source.stamp + "7")
    assert not has_changed(elsewhere)
    mill.write_jsonl(tmp_path / "a.jsonl", ["other"])
    assert has_changed(elsewhere)


def test_a_write_that_numpy_reports_names_the_disk():
    message = explain(OSError("62332 requested and 38648 written"), Path())
    assert "Is a disk or quota full?" in message

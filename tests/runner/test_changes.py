"""After any change, a run redoes what depends on it, and no more."""

import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from support import in_process, mill
from support.project import SETTINGS, changed, finished_at, redone, sentences, write_corpus
from tokenmill.runner.cache import Cache
from tokenmill.steps import resolve
from tokenmill.store import Store

ROOT = Path("results/t")
LATE = {"stats", "manifest", "report", "lock"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_corpus(folder)
    for target in ("sample", "tokenizer", "bins", "stats"):
        mill.run(folder, SETTINGS, target)
        assert (folder / ROOT / target).is_dir()
        assert not (folder / ROOT / "manifest.json").exists()
        assert not (folder / "manifests").exists()
    mill.run(folder, SETTINGS)
    return folder


def planned(folder, settings=SETTINGS):
    with chdir(folder):
        return in_process.plan(settings)


def stale(folder, settings=SETTINGS):
    plan = planned(folder, settings)
    with chdir(folder):
        done = Cache(plan, Store(ROOT)).done
    return kinds(plan, plan.tasks.keys() - done.keys())


def kinds(plan, names):
    """`tokenize/bins/web/<shard>` is `bins/web`. The tasks that end every run are left out."""
    names = (name for name in names if plan.tasks[name].stage not in LATE)
    return {"/".join(name.removeprefix("tokenize/").split("/")[:2]) for name in names}


CHAT = {"chat/talk"}
BINS = {"bins/web", "bins/big"} | CHAT
TRAINING = {"count_pretokens/gpt2-none", "train_tokenizer", "write_chat_template"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"locked": True, "seed": 42}, set()),
        ({"validation": 0.2}, {"draw_sample/web", "draw_sample/big"} | TRAINING | BINS),
        ({"registers__web__budget": 2000}, {"draw_sample/web"} | TRAINING | BINS),
        ({"tokenizer__vocab_size": 500}, {"train_tokenizer", "write_chat_template"} | BINS),
        ({"registers__web__marker": "<|q|>"}, {"bins/web"}),
        ({"registers__new": {"files": "data/web/a.jsonl", "budget": 0}}, {"bins/new"}),
    ],
)
def test_a_setting_outdates_only_what_depends_on_it(folder, change, expected):
    assert stale(folder, changed(SETTINGS, **change)) == expected


@pytest.mark.parametrize("library", resolve.LIBRARIES)
def test_a_new_version_of_a_library_outdates_the_bins(folder, library, monkeypatch):
    installed = resolve.version
    monkeypatch.setattr(resolve, "version", lambda n: "99" if n == library else installed(n))
    assert stale(folder) >= BINS | TRAINING


def test_a_new_stamp_on_the_same_bytes_outdates_nothing(folder):
    for path in (folder / "data").rglob("*"):
        path.touch()
        path.chmod(path.stat().st_mode)
    assert stale(folder) == set()
    assert "Nothing to be done" in mill.run(folder, SETTINGS).stdout


def test_no_shard_is_encoded_again_if_the_tokenizer_comes_out_the_same(folder):
    before = finished_at(folder)
    # The sample ends long before the file does, and no register has the new role.
    with (folder / "data/web/a.jsonl").open("a") as file:
        file.write('{"text": "one more"}\n')
    roles = {
        "user": {"before": "<|user|>"},
        "assistant": {"before": "<|assistant|>", "after": "<|endoftext|>"},
    }
    mill.run(folder, changed(SETTINGS, chat=roles))
    again = {"draw_sample/web", "bins/web"} | TRAINING | CHAT
    assert kinds(planned(folder), redone(folder, before)) == again
    assert "Nothing to be done" in mill.run(folder, changed(SETTINGS, chat=roles)).stdout
    in_process.run_due(folder, SETTINGS)


def test_a_manifest_is_refused_while_a_task_is_out_of_date(folder):
    """A flag keeps Snakemake from running what is due."""
    other = changed(SETTINGS, registers__web__marker="<|q|>")
    rules = ["--allowed-rules", "report", "write_manifest", "before_bins", "write_report"]
    done = mill.run(folder, other, "report", *rules, "write_card", check=False)
    assert done.returncode and "is out of date, so no manifest is written" in done.stdout
    assert not (folder / ROOT / "manifest.json").exists()
    in_process.run_due(folder, SETTINGS)


def test_a_dry_run_changes_nothing(folder):
    before = finished_at(folder)
    mill.run(folder, changed(SETTINGS, bins__shard_size="1 MB"), "--dry-run")
    assert finished_at(folder) == before
    mill.tokenmill(folder, "verify", ROOT)


def test_damage_is_repaired_without_snakemakes_memory(folder):
    manifest, before = mill.manifest(folder, "t"), finished_at(folder)
    damaged = min((folder / ROOT).glob("bins/train/big/*"))
    times, data = damaged.stat(), damaged.read_bytes()
    damaged.write_bytes(data[:-20] + bytes(20))
    os.utime(damaged, ns=(times.st_atime_ns, times.st_mtime_ns))
    min((folder / ROOT).glob("chat/validation/talk/*")).unlink()
    mill.run(folder, SETTINGS, "--touch")
    shutil.rmtree(folder / ".snakemake")
    assert "reproduced" in mill.run(folder, SETTINGS).stdout
    assert kinds(planned(folder), redone(folder, before)) == {"bins/big"} | CHAT
    assert mill.manifest(folder, "t") == manifest
    mill.tokenmill(folder, "verify", ROOT)


def test_a_growing_and_shrinking_corpus_ends_as_a_clean_run_would(folder, tmp_path):
    old, before = mill.manifest(folder, "t")["artefacts"], finished_at(folder)
    mill.write_jsonl(folder / "data/web/e.jsonl", sentences(9, 10))
    mill.run(folder, SETTINGS)
    assert kinds(planned(folder), redone(folder, before)) == {"bins/web"}
    new = mill.manifest(folder, "t")["artefacts"]
    moved = [p for p in old | new if p.startswith("bins/train") and old.get(p) != new.get(p)]
    assert 1 <= len(moved) <= 3

    edited = folder / "data/talk.jsonl"
    edited.write_text(edited.read_text().replace(".", "?"))
    os.utime(edited, (0, 0))
    (folder / "data/web/a.jsonl").unlink()
    mill.run(folder, SETTINGS)
    shutil.copytree(folder / "data", tmp_path / "data")
    in_process.run_due(tmp_path, SETTINGS)
    assert mill.manifest(folder, "t") == mill.manifest(tmp_path, "t")
    mill.tokenmill(folder, "verify", ROOT)

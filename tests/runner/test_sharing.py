"""A result's folder can be uploaded as it is, and what it tells its readers is current."""

import shutil
from contextlib import chdir

import pytest
import yaml

from support import in_process, mill
from support.project import changed, sentences
from tokenmill import TokenmillError
from tokenmill.results.settings_file import settings_file
from tokenmill.settings import settings_from
from tokenmill.steps.resolve import resolve


def recipe(corpus):
    where = {"url": {"not": ["https://example.org/taken-down"], "not_in": f"{corpus}/gone.txt"}}
    web = {"files": f"{corpus}/web/*.jsonl", "where": where, "budget": 1000}
    return {"name": "t", "registers": {"web": web}, "tokenizer": {"vocab_size": 300}}


def write_corpus(corpus):
    rows = [{"text": text, "url": "x"} for text in sentences(1, 40)]
    mill.write_jsonl(corpus / "web/a.jsonl", rows)
    (corpus / "gone.txt").write_text("y\n")


@pytest.mark.parametrize("inside", [True, False])
def test_a_result_names_no_path_and_still_verifies_without_its_work_folder(tmp_path, inside):
    folder, root = tmp_path / "project", tmp_path / "project/results/t"
    folder.mkdir()
    write_corpus(corpus := (folder if inside else tmp_path) / "secret")
    in_process.run(folder, recipe(corpus))
    for file in filter(lambda path: path.is_file(), root.rglob("*")):
        assert tmp_path.name.encode() not in file.read_bytes(), file
        assert inside or b"secret" not in file.read_bytes(), file
    assert "taken-down" not in (root / "README.md").read_text()
    assert not (root / ".work").exists()
    shutil.rmtree(folder / "results/.work")
    done = mill.tokenmill(folder, "verify", "--deep", "results/t", check=inside)
    assert ("rows match their text" if inside else "--settings") in done.stdout


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"files": "data/*.gz", "exclude": "*.png"}, {"files": "data/*.gz", "exclude": "*.png"}),
        ({"files": "CWD/data/*.gz"}, {"files": "data/*.gz"}),
        ({"files": "s3://b/*.gz"}, {"files": "s3://b/*.gz"}),
        ({"files": "~/x/a.gz"}, {"files": "<folder of register web>/a.gz"}),
        (
            {"files": ["../x/a/*.gz", "../x/b/**"], "exclude": ["../x/a/0.gz", "*.png", "/y/z"]},
            {
                "files": ["<folder of register web>/a/*.gz", "<folder of register web>/b/**"],
                "exclude": ["<folder of register web>/a/0.gz", "*.png"],
            },
        ),
    ],
)
def test_paths_are_relative_or_placeholders(tmp_path, monkeypatch, given, shown):
    monkeypatch.chdir(tmp_path)
    register = yaml.safe_load(yaml.safe_dump(given).replace("CWD", str(tmp_path)))
    keys = {"name": "t", "registers": {"web": register | {"budget": 1}}}
    written = yaml.safe_load(settings_file(keys, settings_from(keys)))
    assert written["registers"]["web"] == shown | {"budget": 1}


def test_files_on_two_disks_are_not_named_by_their_full_paths(tmp_path):
    write_corpus(tmp_path / "corpus")
    keys = changed(recipe("corpus"), registers__web__files=["corpus/web", "/etc/os-release"])
    with pytest.raises(TokenmillError, match="they share no folder but /"):
        in_process.run(tmp_path, keys, "sample")
    (tmp_path / "corpus/other").symlink_to("/etc")
    keys = changed(keys, registers__web__files=["corpus/web", "corpus/other/os-release"])
    with chdir(tmp_path):
        sources = resolve(keys, None).sources["web"]
    assert [source.name for source in sources] == ["other/os-release", "web/a.jsonl"]


def test_datasets_does_not_serve_an_earlier_runs_ids(tmp_path):
    from datasets import load_dataset

    write_corpus(tmp_path / "corpus")
    packed = recipe("corpus") | {"pack": {"p": {"sequence_length": 16}}}
    root, options = tmp_path / "results/t", {"cache_dir": str(tmp_path / "cache"), "split": "train"}
    for size in (300, 280):
        in_process.run(tmp_path, changed(packed, tokenizer__vocab_size=size))
        assert load_dataset(str(root), **options).to_list() == mill.rows(root, "bins/train/*/*")
        pack = load_dataset(str(root), "p", **options)
        assert pack.to_list() == mill.rows(root, "packed/p/train/*")

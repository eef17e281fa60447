"""`bins.from`: packs and exports from another result's bins, with no corpus."""

import shutil

import pytest
import yaml

from support import in_process, mill
from support.observe import RELEASES, command, make_project
from support.project import SETTINGS, changed, write_corpus
from tokenmill import TokenmillError
from tokenmill.results.deep import mismatches
from tokenmill.results.manifest import Manifest

MADE = {
    "pack": {
        "main": {"sequence_length": 64, "export": ["megatron"]},
        "fit": {"sequence_length": 300, "mode": "fit", "mix": {"big": 9, "talk": 1}, "seed": 1},
        "rest": {"sequence_length": 32, "tokens": 900, "after": {"pack": "main", "rows": 9}},
    },
    "export": ["npy", "tiktoken"],
}
ALONE = {"name": "alone", "bins": {"from": "results/t"}}
SMALL = ALONE | {"pack": {"p": {"sequence_length": 64, "mix": {"web": 1}}}}


def files(root, *tops):
    paths = (path for top in tops for path in (root / top).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A result with grouped and cut files, whose corpus and work folder are gone."""
    folder = tmp_path_factory.mktemp("full")
    write_corpus(folder)
    (folder / "data/gone.txt").write_text("nothing\n")
    mill.write_jsonl(folder / "data/mail.jsonl", [{"text": "Hello.", "from": "me"}])
    settings = changed(SETTINGS, registers__mail={"files": "data/mail.jsonl", "budget": 0})
    settings |= MADE | {"seed": 7, "takedown": {"from": "data/gone.txt"}}
    in_process.run(folder, settings, "manifest")
    for name in ("data", "results/.work"):
        shutil.rmtree(folder / name)
    return folder


@pytest.fixture
def project(full, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(full, tmp_path / "project"))
    return tmp_path / "project"


def test_the_packs_and_exports_are_those_of_the_full_recipe(full, project):
    other, result = project / "results/t", project / "results/alone"
    in_process.run(project, ALONE | MADE | {"bins": {"from": str(other)}})
    found, expected = (files(each, "packed", "export", "stats/pack") for each in (result, other))
    del found["export/tiktoken/encoding.json"], expected["export/tiktoken/encoding.json"]  # `name`
    assert found == expected and "packed/fit/train/00001.parquet" in found
    assert files(other, ".") == files(full / "results/t", ".")
    assert not [*result.glob("bins"), *result.glob("chat")]
    assert not any(str(project).encode() in data for data in files(result, ".").values())
    assert mill.manifest(project, "alone")["inputs"] == mill.manifest(project, "t")["inputs"]
    assert command("trace", result / "packed/main", 3) == command("trace", other / "packed/main", 3)
    assert "rows match them" in command("verify", "--deep", result)
    with pytest.raises(AssertionError, match="has no bins"):
        command("find", result, "Hello")


def test_the_deep_check_covers_the_exports_and_the_other_results_bins(project):
    in_process.run(project, ALONE | MADE)
    # Without the plan, it finds the bins through settings.yaml.
    shutil.rmtree("results/.work")
    result = project / "results/alone"
    manifest = Manifest.load(result)
    assert list(mismatches(result, manifest, None)) == []
    path = result / "export/npy/train/web/00000.npy"
    path.write_bytes(path.read_bytes()[:-2])
    assert list(mismatches(result, manifest, None)) == [
        "export/npy/train/web: its ids are not those of bins/train/web"
    ]
    path = min(project.glob("results/t/bins/train/web/*"))
    path.write_bytes(b"")
    assert list(mismatches(result, manifest, None)) == [f"changed input: {path}"]


def test_a_placeholder_that_names_no_input_does_not_stop_the_deep_check(project, full):
    after = {"pack": str(full / "results/t/packed/main"), "rows": 1}
    in_process.run(project, changed(SMALL, pack__p__after=after))
    shutil.rmtree("results/.work")
    assert "<folder of" in (project / "results/alone/settings.yaml").read_text()
    assert "rows match them" in command("verify", "--deep", "results/alone")


def test_snakemake_runs_it_once_and_notices_a_changed_bin(project):
    shutil.rmtree("results/t/chat")
    assert "new lock" in mill.run(project, SMALL).stdout
    done = {
        path: path.stat().st_mtime_ns for path in project.glob("results/.work/*/done/**/*.json")
    }
    said = mill.run(project, SMALL, "--config", "locked=true").stdout
    assert "reproduced" in said and "Using workflow" not in said
    again = {path.stem for path, time in done.items() if path.stat().st_mtime_ns != time}
    assert again <= {"settle_lock", "write_card"}
    path = min(project.glob("results/t/bins/train/web/*"))
    path.write_bytes(path.read_bytes()[::-1])
    assert f"{path.name} does not match" in mill.run(project, SMALL, check=False).stdout


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_bins_of_an_earlier_release_give_its_packs(release, tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(release, tmp_path))
    shutil.rmtree("corpus")
    packs = yaml.safe_load((tmp_path / "recipes/stored.yaml").read_bytes())["pack"]
    in_process.run(tmp_path, {"name": "alone", "bins": {"from": "results/stored"}, "pack": packs})
    for name in packs:
        new, old = (tmp_path / "results" / each / "packed" / name for each in ("alone", "stored"))
        # A row of a lone eos has no label, and is no longer written.
        labelled = [row for row in mill.rows(old, "*/*.parquet") if row["seq_lengths"] != [1]]
        assert mill.rows(new, "*/*.parquet") == labelled
    assert "rows match them" in command("verify", "--deep", "results/alone")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "t"}, "would write to results/t"),
        ({"bins__from": "results/none"}, "there is no folder results/none"),
        ({"bins__from": "results"}, r"manifest\.json: no such file"),
        ({"validation": 0.5}, "validation: with `bins.from`"),
        ({"tokenizer": {"vocab_size": 300}}, "tokenizer: with `bins.from`"),
        ({"pack": None}, "nothing to make"),
        ({"pack__p__mix": {"wbe": 1}}, "Did you mean `web`"),
    ],
)
def test_mistakes_are_refused(full, monkeypatch, changes, message):
    monkeypatch.chdir(full)
    with pytest.raises(TokenmillError, match=message):
        in_process.plan(changed(SMALL, **changes))


@pytest.mark.parametrize("pattern", ["bins/validation/web/*", "tokenizer/tokenizer.json"])
def test_a_damaged_or_missing_file_is_refused(project, pattern):
    path = min(project.glob(f"results/t/{pattern}"))
    path.write_bytes(path.read_bytes() + b" ")
    with pytest.raises(TokenmillError, match=f"{path.name} does not match"):
        in_process.run(project, SMALL)
    path.unlink()
    with pytest.raises(TokenmillError, match=f"{path.name} is missing"):
        in_process.plan(SMALL)

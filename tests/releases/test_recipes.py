"""A recipe that no correction touches keeps its sample, tokenizer, ids and pack rows."""

import pytest
import yaml

from support.in_process import run_due
from support.observe import RELEASE_1, RELEASE_2, command, make_project, pins, read_json, run
from support.project import changed

KINDS = ("wordpiece", "unigram", "maxmatch", "entropy", "context")
# The keys that keep a default which CHANGELOG.md lists as corrected.
UPGRADES = {
    "formats": {"pack__mix__mode": "concat"},
    "kinds": {"registers__parallel__use": "train"} | {f"compare__{n}__like": None for n in KINDS},
}
PINNED = [(RELEASE_1, name) for name in ("formats", "kinds", "imported", "stored")]
PINNED += [(RELEASE_2, name) for name in ("features", "extended")]


def recipe(folder, name):
    return yaml.safe_load((folder / f"recipes/{name}.yaml").read_bytes())


@pytest.mark.parametrize(("release", "name"), PINNED, ids=[name for _, name in PINNED])
def test_the_recipe_keeps_what_models_depend_on(release, name, tmp_path):
    make_project(release, tmp_path)
    run_due(tmp_path, changed(recipe(tmp_path, name), **UPGRADES.get(name, {})), "report")
    assert pins(tmp_path / "results" / name) == read_json(release / "pins.json")[name]


def test_an_old_lock_is_replaced_once_it_is_reproduced(tmp_path):
    """The run lands on the result that release 1 left, with its work folder inside."""
    lock = make_project(RELEASE_1, tmp_path) / "manifests/stored.json"
    before = lock.read_bytes()
    assert "reproduced" in run(tmp_path, "recipes/stored.yaml", "--config", "locked=true")
    assert lock.read_bytes() == before
    assert "agrees with" in command("verify", tmp_path / "results/stored")
    said = run_due(tmp_path, recipe(tmp_path, "stored")).stdout
    assert "from Tokenmill 0.2.0 or earlier" in said
    assert lock.read_bytes() == (tmp_path / "results/stored/manifest.json").read_bytes()


def test_an_old_lock_stays_where_a_correction_changes_the_result(tmp_path, monkeypatch):
    lock = make_project(RELEASE_2, tmp_path) / "manifests/stored.json"
    before = lock.read_bytes()
    said = run_due(tmp_path, recipe(tmp_path, "stored"), check=False).stdout
    assert all(word in said for word in ("0.2.0", "CHANGELOG.md", "lock --accept"))
    assert lock.read_bytes() == before
    monkeypatch.chdir(tmp_path)
    command("lock", "--accept", "results/stored")
    assert "agrees with" in command("verify", "--deep", "results/stored")
    assert "Load" in (tmp_path / "results/stored/README.md").read_text()
    assert "0.2.0" not in (tmp_path / "results/stored/README.md").read_text()

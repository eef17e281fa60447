"""What users stored with a release opens, and gives the same answers."""

import shutil

import msgspec
import pytest

from support.observe import RELEASES, answers, command, digest, lost, make_project, read_json
from tokenmill import Packed
from tokenmill.results.manifest import Manifest

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture
def result(release, tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(release, tmp_path))
    return tmp_path / "results/stored"


def test_commands_and_classes_give_the_same_answers(release, result):
    assert lost(read_json(release / "answers.json"), answers(result)) == []


def test_it_verifies(result):
    assert "rows match their text" in command("verify", "--deep", "results/stored")
    shutil.rmtree(result / ".work")
    moved = command("verify", "--deep", "--settings", "recipes/stored.yaml", "results/stored")
    assert "rows match their text" in moved


def test_it_equals_its_lock_and_can_become_it(release, result):
    assert command("diff", "manifests/stored.json", result) == "No difference.\n"
    shutil.rmtree("manifests")
    command("lock", "--accept", result)
    assert command("diff", "manifests/stored.json", release / "stored") == "No difference.\n"


def test_the_migration_loses_nothing_of_a_lock(release):
    for path in release.glob("locks/*.json"):
        migrated = msgspec.json.decode(Manifest.load(path).encode())
        assert lost(read_json(path) | {"format": 2}, migrated) == []
        assert migrated["version"] == "0.2.0 or earlier"
        for register in migrated["settings"]["registers"].values():
            assert register["system"] is None and register["quoting"] == "spreadsheet"


def test_a_saved_state_resumes(release, result):
    state = read_json(release / "answers.json")["state"]
    whole = list(Packed(result / "packed/base", batch_size=3))
    resumed = Packed(result / "packed/base", batch_size=3, state=state)
    assert state["row"] == 12
    assert digest(resumed) == digest(whole[4:])

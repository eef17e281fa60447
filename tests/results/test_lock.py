"""Every way in which a result can stand to its lock."""

import copy
import hashlib

import pytest

from tokenmill import TokenmillError
from tokenmill.results.diff import differences
from tokenmill.results.lock import judge, require_recipe
from tokenmill.results.manifest import Artefact, Input, Manifest, RowCounts
from tokenmill.results.recipe import local_file_hashes, recipe
from tokenmill.settings import settings_from

BIN = "bins/train/web/a.parquet"


def given(**keys):
    registers = {"web": {"files": keys.pop("files", "a"), "budget": 1}}
    return recipe(settings_from({"name": "x", "registers": registers} | keys))


@pytest.fixture
def lock():
    return Manifest(
        version="0.3.0",
        settings=given(),
        versions={"pyarrow": "1"},
        inputs={"web": {"a": Input("0", RowCounts(1, 1))}},
        imported={},
        sample_sha256="0",
        artefacts={BIN: Artefact("1", 1, "2"), "tokenizer/merges.txt": Artefact("3", 1)},
    )


@pytest.fixture
def result(lock):
    return copy.deepcopy(lock)


def test_an_absent_lock_is_written(result):
    assert judge(None, result, locked=False).new_lock == result


def test_the_same_recipe_is_reproduced_however_it_is_spelt(lock, result):
    result.settings = given(files="elsewhere", engine="reference", locked=True, seed=42)
    verdict = judge(lock, result, locked=True)
    assert verdict.message.startswith("reproduced 2 artefacts")
    assert (verdict.failed, verdict.new_lock) == (False, None)


def test_a_different_hash_fails_at_the_earliest_stage(lock, result):
    result.artefacts[BIN].sha256 = result.artefacts["tokenizer/merges.txt"].sha256 = "9"
    verdict = judge(lock, result, locked=False)
    assert (verdict.failed, verdict.new_lock) == (True, None)
    assert "earliest stage that differs is `tokenizer`" in verdict.message


def test_a_lost_artefact_fails(lock, result):
    del result.artefacts[BIN]
    assert judge(lock, result, locked=False).failed


def test_content_decides_only_across_versions_of_pyarrow(lock, result):
    result.artefacts[BIN].sha256 = "9"
    assert judge(lock, result, locked=False).failed
    result.versions["pyarrow"] = "2"
    assert judge(lock, result, locked=False).reproduced
    result.artefacts[BIN].content_sha256 = "9"
    assert judge(lock, result, locked=False).failed


def test_another_recipe_rewrites_the_lock_unless_locked(lock, result):
    result.settings = given(seed=1)
    verdict = judge(lock, result, locked=False)
    assert verdict.new_lock == result
    assert "setting seed: 42 -> 1" in verdict.message
    assert judge(lock, result, locked=True)[2:] == (True, None)


def test_diff_puts_causes_first(lock, result):
    result.artefacts[BIN].sha256 = result.artefacts["tokenizer/merges.txt"].sha256 = "9"
    result.inputs["web"]["a"].sha256 = "9"
    assert differences(lock, result) == [
        "input a of register web: changed",
        "artefact tokenizer/merges.txt: changed",
        f"artefact {BIN}: changed",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"format": 99}', "newer Tokenmill"), (b"<<<<<<< HEAD", "not a manifest")],
)
def test_an_unreadable_lock_is_explained(tmp_path, content, message):
    (tmp_path / "lock.json").write_bytes(content)
    with pytest.raises(TokenmillError, match=message):
        Manifest.load(tmp_path / "lock.json")


def test_every_setting_and_count_is_recorded(lock):
    assert given()["dedup"] == "none" and given()["registers"]["web"]["use"] == "train"
    assert b'"duplicate": 0' in lock.encode()


def test_a_local_file_is_recorded_by_its_hash_and_not_its_path(tmp_path):
    (listed := tmp_path / "gone.txt").write_bytes(b"a")
    web = {"files": "a", "budget": 1, "where": {"url": {"not_in": str(listed)}}}
    settings = settings_from({"name": "x", "registers": {"web": web}})
    assert "gone" not in str(recipe(settings))
    digest = hashlib.sha256(b"a").hexdigest()
    assert local_file_hashes(settings) == {"registers.web.where.url": {"not_in": digest}}


def test_a_changed_bin_is_not_blamed_on_an_earlier_release(lock, result):
    result.artefacts[BIN].sha256 = "9"
    message = judge(lock, result, locked=False).message
    assert "did not reproduce" in message and "CHANGELOG" not in message


def test_a_lock_of_another_version_is_compared_by_content_on_shared_artefacts(lock, result):
    lock.version, lock.settings["seed"] = "0.2.9", 1
    lock.artefacts["stats/old.json"] = result.artefacts["stats/new.json"] = Artefact("4", 1)
    result.artefacts[BIN].sha256 = "9"
    verdict = judge(lock, result, locked=False)
    assert (verdict.reproduced, verdict.new_lock) == (True, result)
    assert judge(lock, result, locked=True)[1:] == (True, False, None)


@pytest.mark.parametrize("change", ["content", "lost bin", "input"])
def test_a_lock_of_another_version_stays_unless_it_is_reproduced(lock, result, change):
    lock.version, result.settings = "0.2.9", given(seed=1)
    if change == "content":
        result.artefacts[BIN].content_sha256 = "9"
    elif change == "lost bin":
        del result.artefacts[BIN]
    else:
        result.inputs["web"]["a"].sha256 = "9"
    verdict = judge(lock, result, locked=False)
    assert (verdict.failed, verdict.new_lock) == (True, None)
    assert all(word in verdict.message for word in ("0.2.9", "CHANGELOG.md", "lock --accept"))


def test_a_locked_run_holds_an_older_lock_only_to_the_keys_that_were_given(lock):
    lock.version, lock.settings["seed"] = "0.2.9", 1
    require_recipe(lock, given(), {"name": "x"}, {"web": ["a"]}, {})
    with pytest.raises(TokenmillError, match=r"(?s)seed: 1 -> 42.*0\.2\.9"):
        require_recipe(lock, given(), {"seed": 42}, {"web": ["a"]}, {})

"""`tokenmill verify` on a result whose manifest or lock has been tampered with."""

import json
import shutil

import pytest
import yaml
from typer.testing import CliRunner

from support import in_process
from support.observe import RELEASE_1 as HERE
from support.observe import read_json
from tokenmill.cli import app
from tokenmill.errors import TokenmillError
from tokenmill.results.manifest import Manifest
from tokenmill.results.verify import problems

ARTEFACTS = read_json(HERE / "locks/stored.json")["artefacts"]
BIN = min(ARTEFACTS)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ignore = shutil.ignore_patterns(".work")
    return shutil.copytree(HERE / "stored", tmp_path / "results/stored", ignore=ignore)


def tokenmill(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.stdout


def edit(path, keys, value):
    """Set a nested key of a JSON file, or delete it with None."""
    content = inner = read_json(path)
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    if value is None:
        del inner[keys[-1]]
    path.write_text(json.dumps(content))


def test_no_artefact_can_go_together_with_its_entry(tmp_path):
    recipe = yaml.safe_load((HERE / "recipes/stored.yaml").read_bytes())
    shutil.copytree(HERE / "corpus", tmp_path / "corpus")
    in_process.run(tmp_path, recipe, "manifest")
    root = tmp_path / "results/stored"
    for path in Manifest.load(root).artefacts:
        manifest = Manifest.load(root)
        del manifest.artefacts[path]
        assert f"missing: {path}, from the manifest too" in list(problems(root, manifest))
    shutil.rmtree(tmp_path / "results/.work")
    assert "lists other artefacts" in next(problems(root, manifest))


def test_a_whole_shard_cannot_go(root):
    manifest = Manifest.load(root)
    manifest.artefacts = {p: a for p, a in manifest.artefacts.items() if not p.startswith("bins/")}
    assert list(problems(root, manifest)) == [
        "register text has 0 rows in bins, and the manifest says 60"
    ]


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["artefacts", BIN, "bytes"], 1, f"`bytes` of {BIN}"),
        (["artefacts", BIN, "content_sha256"], "0" * 64, f"`content_sha256` of {BIN}"),
        (["artefacts", BIN, "content_sha256"], None, f"`content_sha256` of {BIN}"),
        (["sample_sha256"], "0" * 64, "`sample_sha256`"),
        (["inputs", "text", "awkward.jsonl", "rows", "read"], 61, "do not add up"),
        (["inputs", "text"], None, "register text has no inputs"),
        (["settings", "registers"], 3, "`settings`"),
    ],
)
def test_a_falsified_manifest_is_named(root, keys, value, message):
    edit(root / "manifest.json", keys, value)
    for flags in ([], ["--deep"]):
        code, output = tokenmill("verify", root, *flags)
        assert code == 1 and message in output


@pytest.mark.parametrize("name", [None, 1, "../away"])
def test_a_manifest_needs_a_name(root, name):
    edit(root / "manifest.json", ["settings", "name"], name)
    with pytest.raises(TokenmillError, match="not a manifest"):
        tokenmill("lock", "--accept", root)


def test_the_manifest_is_held_to_a_lock_of_its_recipe(root, tmp_path, monkeypatch):
    lock = shutil.copytree(HERE / "locks", tmp_path / "manifests") / "stored.json"
    monkeypatch.chdir(root)
    assert "agrees with" in tokenmill("verify", ".")[1]
    edit(lock, ["artefacts", BIN, "sha256"], "0")
    edit(lock, ["artefacts", "bins/train/text/more.parquet"], {"sha256": "0", "bytes": 1})
    assert tokenmill("verify", ".") == (
        1,
        f"missing: bins/train/text/more.parquet, which the lock has\nchanged: {BIN}, by the lock\n",
    )
    edit(lock, ["settings", "seed"], 1)
    code, output = tokenmill("verify", ".")
    assert code == 0 and "another recipe (setting seed: 1 -> 42)" in output


def test_another_versions_lock_of_the_same_recipe_must_agree(root, tmp_path):
    lock, path = Manifest.load(root), tmp_path / "manifests/stored.json"
    path.parent.mkdir()
    lock.version = "0.9.0"
    path.write_bytes(lock.encode())
    assert "agrees with" in tokenmill("verify", root)[1]
    edit(path, ["artefacts", BIN, "content_sha256"], "0")
    assert tokenmill("verify", root) == (1, f"changed: {BIN}, by the lock\n")
    # Other settings may explain other content, so that is only said.
    edit(path, ["settings", "seed"], 1)
    code, output = tokenmill("verify", root)
    assert code == 0 and "is from Tokenmill 0.9.0, and has other content" in output


def test_a_users_own_file_is_named_and_does_not_block_the_lock(root):
    (root / "tokenizer/README.md").touch()
    assert tokenmill("verify", root) == (1, "extra: tokenizer/README.md\n")
    assert tokenmill("lock", "--accept", root)[0] == 0

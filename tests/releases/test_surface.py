"""A program that follows the last release's docs keeps working. The surface may only grow."""

import re

import pytest
from msgspec import inspect
from releases.record import settings_keys

from support import observe
from support.observe import RELEASE_2, lost, read_json
from tokenmill.settings import Settings

SURFACE = read_json(RELEASE_2 / "surface.json")
TARGETS = {"select", "sample", "tokenizer", "bins", "stats", "pack", "export", "report", "all"}


def takes_every_old_call(old, new):
    """Each parameter is its name, its kind and its default."""
    if old is None or new is None:
        return old == new
    positional = [each for each in old if each[1].startswith("POSITIONAL")]
    added = [each for each in new if each not in old]
    return (
        new[: len(positional)] == positional
        and all(each in new for each in old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_functions_and_classes():
    now = observe.signatures()
    assert SURFACE["python"].keys() - now.keys() == set()
    assert [
        n for n, old in SURFACE["python"].items() if not takes_every_old_call(old, now[n])
    ] == []


def test_commands_and_flags():
    assert lost(SURFACE["commands"], observe.commands()) == []


def test_targets(tmp_path):
    observe.make_project(RELEASE_2, tmp_path)
    listed = observe.run(tmp_path, "recipes/stored.yaml", "--list-rules")
    assert set(re.findall(r"^(\w+)", listed, re.MULTILINE)) >= TARGETS


def test_settings_keys_and_their_choices():
    now = dict(settings_keys(inspect.type_info(Settings)))
    for key, choices in SURFACE["settings"].items():
        assert set(now[key]) >= set(choices), key


@pytest.mark.parametrize(
    ("new", "passes"),
    [
        ({"a": [{"b": 1, "c": 2}], "d": 3}, True),
        ({"a": [{"b": 2}]}, False),
        ({"a": [{}]}, False),
        ({"a": []}, False),
    ],
)
def test_only_additions_pass(new, passes):
    assert (not lost({"a": [{"b": 1}]}, new)) == passes

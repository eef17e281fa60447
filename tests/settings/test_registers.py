import pytest

from tokenmill import TokenmillError
from tokenmill.settings import settings_from


def register(**keys):
    registers = {"web": {"files": "web", "budget": 1}, "r": {"files": "r"} | keys}
    return settings_from({"name": "x", "registers": registers}).registers["r"]


@pytest.mark.parametrize("use", ["validation", "evaluation"])
def test_only_training_registers_need_a_budget(use):
    assert register(use=use).budget == 0


def test_a_prompt_is_one_field_or_several():
    chat = {"kind": "chat", "response": "a", "budget": 0}
    assert register(prompt="q", **chat).prompt == ("q",)
    assert register(prompt=["q", "input"], **chat).prompt == ("q", "input")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"use": "evaluation", "budget": 5}, "r.budget: .* never sampled"),
        ({"use": "test"}, "r.use: expected one of"),
        ({"fim": 1.5}, "share from 0 to 1"),
        ({"fim": 0.5, "kind": "chat"}, "r.fim: this key is for text"),
        ({"tools": "tools"}, "r.tools: this key goes with `kind: chat`"),
        ({"kind": "chat", "prompt": "q"}, "go together"),
        ({"kind": "chat", "prompt": "q", "response": "a", "field": "m"}, "r.field: "),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(TokenmillError, match=message):
        register(**keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"files": None}, "give `files` or `dataset`"),
        ({"files": None, "dataset": "a/b", "split": "train[:10%]"}, "r.split: .* `limit`"),
        ({"dataset": "a/b", "subset": "en"}, "r.subset: this key chooses files"),
        ({"limit": 50}, "Is the unit missing"),
    ],
)
def test_a_mistake_about_the_files_is_named(keys, message):
    with pytest.raises(TokenmillError, match=message):
        register(**keys)

"""`tokenmill init` knows the shapes of chat data, and says what it leaves out."""

import itertools
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from tokenizers import Tokenizer

from support import in_process
from support.saving import delimited, jsonl, saved
from support.talk import reply, user
from tokenmill.cli.init import init
from tokenmill.cli.init.settings_file import describe
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import ReadOptions
from tokenmill.settings import settings_from

QUESTION, ANSWER, WRONG = "Any news?", "None yet.", "A far longer answer that nobody wants at all."
TALK = [user(QUESTION), reply(ANSWER)]
SHAREGPT = [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": ANSWER}]
OASST = [{"role": "prompter", "text": QUESTION}, {"role": "assistant", "text": ANSWER}]
KTO = [
    {"prompt": QUESTION, "completion": WRONG, "label": False},
    {"prompt": QUESTION, "completion": ANSWER, "label": True},
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def started(name, data):
    source = saved(Path("a", name), data)
    text = describe(Path()).settings
    settings = settings_from(yaml.safe_load(text))
    [batch] = read(source, ReadOptions.of(settings.registers["a"], settings))
    return text, [talk.messages for talk in batch.conversations] or batch.texts.texts()


@pytest.mark.parametrize(
    ("rows", "left_out"),
    [
        ([{"instruction": QUESTION, "input": "", "output": ANSWER, "text": WRONG}], "text"),
        ([{"prompt": TALK[:1], "completion": TALK[1:]}], None),
        ([{"prompt": QUESTION, "chosen": ANSWER, "rejected": WRONG}], "rejected"),
        ([{"prompt": QUESTION, "chosen": TALK, "rejected": TALK[:1]}], "rejected"),
        ([{"rejected": TALK * 2, "chosen": TALK}], "rejected"),
        (
            [{"conversations": SHAREGPT[:1], "chosen": SHAREGPT[1], "rejected": SHAREGPT[0]}],
            "rejected",
        ),
        ([{"thread": OASST}], None),
        (KTO, None),
        ([{"messages": TALK[:1], "label": 0}, {"messages": TALK, "label": 1}], None),
    ],
)
def test_shapes_of_conversations(rows, left_out):
    text, found = started("a.jsonl", jsonl(rows))
    assert found == [TALK]
    assert f"left out: {left_out}\n" in text if left_out else "are left out" not in text


def test_labels_in_a_table():
    assert started("a.csv", delimited(KTO))[1] == [TALK]


def test_the_rejected_side_of_plain_text_is_never_picked():
    text, found = started("a.jsonl", jsonl([{"chosen": ANSWER, "rejected": WRONG}]))
    assert found == [ANSWER]
    assert "left out: rejected\n" in text


def test_tool_calls_get_a_template_that_runs(tmp_path):
    call = {"from": "function_call", "value": '{"name": "ask", "arguments": {"of": "news"}}'}
    talk = [SHAREGPT[0], call, {"from": "observation", "value": "nothing"}, SHAREGPT[1]]
    row = {"conversations": talk, "system": "Be brief.", "tools": '[{"name": "ask"}]'}
    saved(Path("data/a.jsonl"), jsonl([row]))
    init(Path("data"))
    settings = yaml.safe_load(Path("tokenmill.yaml").read_text()) | {"engine": "reference"}
    in_process.run(tmp_path, settings, "bins")
    [found] = pq.read_table("results/data/chat/train").to_pylist()
    decode = Tokenizer.from_file("results/data/tokenizer/tokenizer.json").decode
    assert all(words in decode(found["input_ids"]) for words in ("<tools>", "Be brief.", "nothing"))
    learned = list(itertools.compress(found["input_ids"], found["assistant_masks"]))
    assert decode(learned) == f"<tool_call>{call['value']}</tool_call>{ANSWER}"

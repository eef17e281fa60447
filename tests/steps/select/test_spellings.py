"""`decontaminate` finds a benchmark's text however it is spelt, and wherever a row has it."""

import json
import unicodedata

import pytest

from support import in_process, mill
from tokenmill import TokenmillError
from tokenmill.results.deep import mismatches
from tokenmill.results.manifest import Manifest

LINES = 'def span(marks):\n\t"""Give the top mark\nless the löwest,\nor 2 \\times none\nif so."""\n'
CALLED = "ask the\nnight porter\nto wake\nroom nine\nat six\nand bring\nweak tea"
COMPOSED = [
    "Chiếc thuyền nhỏ chở bảy người qua sông mỗi chuyến, hỏi cần mấy chuyến để chở hết?",
    "작은 배 한 척이 강을 건널 때 일곱 명을 태운다면 모두 몇 번 건너야 할까",
    "がっこうまでバスでなんぷんかかりますか",
    "Ένα μικρό καΐκι περνά επτά άτομα κάθε φορά, πόσες διαδρομές θα χρειαστεί για όλους;",
]
DECOMPOSED = unicodedata.normalize(
    "NFD", "Où était passé l'élève quand la fée déçue a fermé l'école"
)
TEMPLATE = """{% for m in messages %}<|{{ 'assistant' if m.role == 'assistant' else 'user' }}|>\
{% if m.role == 'assistant' %}{% generation %}{{ m | tojson }}{{ eos_token }}{% endgeneration %}\
{% else %}{{ m | tojson }}{{ tools | tojson }}{% endif %}{% endfor %}"""


def call(arguments):
    function = {"name": "write", "arguments": arguments}
    return {"content": "", "tool_calls": [{"type": "function", "function": function}]}


def talk(reply=None, before=(), **fields):
    messages = [{"role": "user", "content": "Go on."}, *before]
    return {
        "messages": [*messages, {"role": "assistant", "content": "Done."} | (reply or {})]
    } | fields


def conversations(text):
    tool = {"type": "function", "function": {"name": "write", "description": text}}
    return {
        "message": talk({"content": text}),
        "reasoning": talk({"reasoning_content": text}),
        "argument": talk(call({"text": text})),
        "nested argument": talk(call({"files": [{"body": {"text": text}}]})),
        "list of lines": talk(call({"lines": text.splitlines()})),
        "arguments as JSON": talk(call(json.dumps({"text": text}))),
        "JSON in an argument": talk(call({"body": json.dumps({"text": text})})),
        "call in the text": talk({"content": f"<tool_call>{json.dumps({'a': text})}</tool_call>"}),
        "result": talk(before=[{"role": "tool", "content": json.dumps({"output": text})}]),
        "further key": talk({"context": [{"text": text}]}),
        "system field": talk(system=text),
        "history": talk(history=[[text, "I see."]]),
        "template variable": talk(chat_template_kwargs={"documents": [{"text": text}]}),
        "tool": talk(tools=[tool]),
    }


def texts(text):
    forms = {form: unicodedata.normalize(form, text) for form in ("NFC", "NFD")}
    return forms | {"escaped": json.dumps(forms["NFD"]), "twice": json.dumps(json.dumps(text))}


def settings(**keys):
    registers = {
        "bench": {"files": "bench.jsonl", "use": "evaluation"},
        "calls": {"files": "calls.jsonl", "use": "evaluation", "kind": "chat", "tools": "tools"},
        "talk": {"files": "talk.jsonl", "kind": "chat", "tools": "tools", "budget": 0},
        "web": {"files": "web.jsonl", "budget": 100},
    }
    usual = {"name": "t", "chat": "chat.jinja", "tokenizer": {"vocab_size": 270}}
    return usual | {"decontaminate": {"against": ["bench", "calls"]}, "registers": registers} | keys


@pytest.fixture
def rows(tmp_path):
    """By register, the rows' names. Only those that start with `clean` may stay."""
    benchmark = [LINES, *COMPOSED, DECOMPOSED]
    shared = "Writes some text to a file, and says how many bytes went to the disk in all."
    web, talks = {"clean": "The tide is out,\\nand the boats lie in the mud. " * 9}, {}
    for number, text in enumerate([*benchmark, CALLED]):
        web |= {f"{name} {number}": f"1. {form}" for name, form in texts(text).items()}
        talks |= {f"{name} {number}": row for name, row in conversations(text).items()}
    talks |= {f"clean {name}": row for name, row in conversations("Good day.\nIt is dry.").items()}
    talks["clean, with the benchmark's tool"] = conversations(shared)["tool"]
    mill.write_jsonl(tmp_path / "bench.jsonl", benchmark)
    tools = conversations(shared)["tool"]["tools"]
    mill.write_jsonl(tmp_path / "calls.jsonl", [talk(call({"text": CALLED}), tools=tools)])
    mill.write_jsonl(tmp_path / "web.jsonl", web.values())
    mill.write_jsonl(tmp_path / "talk.jsonl", talks.values())
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    return {"web": list(web), "talk": list(talks)}


def test_every_spelling_in_every_place_is_found(tmp_path, rows):
    in_process.run(tmp_path, settings(), "manifest")
    removed = mill.rows(tmp_path, "results/t/removed.parquet")
    for register, names in rows.items():
        gone = [names[row["row"]] for row in removed if row["register"] == register]
        assert gone == [name for name in names if not name.startswith("clean")]
    root = tmp_path / "results/t"
    assert list(mismatches(root, Manifest.load(root), None)) == []


def test_a_benchmark_with_nothing_to_look_for_stops_the_run(tmp_path, rows):
    mill.write_jsonl(tmp_path / "bench.jsonl", ["B", "twelve sheep"])
    with pytest.raises(TokenmillError, match=r"no row of bench has 8 words.*\n.*bench\.field"):
        in_process.run(tmp_path, settings(), "select")

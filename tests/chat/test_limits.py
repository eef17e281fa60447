"""A template that loops or builds a huge value is refused, within a cap on time and memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.talk import Ours, library, reply, user

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")


def repeated(start, step):
    loop = "{% for _ in range(99) %}{% set n.x = " + step + " %}{% endfor %}"
    return "{% set n = namespace(x=" + start + ") %}" + loop + "{{ n.x }}"


RANGE, BIG = "{% for _ in range(99999) %}", "('a' * 500000)"
EXPRESSIONS = [
    "'a' * 10**10",
    "[[1] * 99999] * 99999",
    "range(10**9) | list",
    "9 ** (9 ** 11)",
    "'a'.ljust(10**10)",
    "'a' | center(width=10**10)",
    "'%9999999999s' % 'a'",
    "'%*s' | format(10**10, 'a')",
    "'{:>9999999999}'.format('a')",
    "'{:>{}}'.format('a', 10**10)",
    "('\\n' * 99999) | indent(99999, true, true)",
    "[[1]] | tojson(indent=10**10)",
    "[1] | batch(10**10, 0) | list",
    f"{BIG}.replace('a', {BIG})",
    f"{BIG} | replace('a', {BIG})",
    f"range(99999) | join({BIG})",
    f"{BIG}.join({BIG})",
    "range(99999) | map('center', 500000) | list",
]
TEMPLATES = [
    *("{{ " + expression + " }}" for expression in EXPRESSIONS),
    repeated("'a'", "n.x ~ n.x"),
    repeated("'a'", "n.x + n.x"),
    repeated("'a'", "[n.x, n.x]"),
    repeated("9", "n.x * n.x"),
    "{% set big = " + BIG + " %}" + RANGE + "{{ big }}{% endfor %}",
    RANGE * 3 + "{% endfor %}" * 3,
    "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
]
TRY_EACH = """
import json, pathlib, resource, sys
from support import in_process
from tokenmill import Tokenizer
from tokenmill.errors import TokenmillError

def save():
    tokenizer.save("saved", chat="t.jinja")

def run():
    registers = {"talk": {"files": "talk.jsonl", "kind": "chat"}}
    settings = {"name": "n", "registers": registers, "chat": "t.jinja", "engine": "reference"}
    settings |= {"tokenizer": {"from": "tokenizer.json", "eos": "</s>"}, "on_bad_row": "skip"}
    in_process.run(".", settings, "bins")

tokenizer = Tokenizer.load("tokenizer.json", engine="reference")
pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2 * 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for template in json.load(sys.stdin):
    pathlib.Path("t.jinja").write_text(template)
    try:
        {"save": save, "run": run}[sys.argv[1]]()
        print("taken")
    except TokenmillError as error:
        print(repr(str(error)))
"""


def answers_under_caps(folder, action, templates):
    """What a process with capped time and memory says when it saves or runs with each template."""
    library().save(str(folder / "tokenizer.json"))
    (folder / "talk.jsonl").write_text(json.dumps({"messages": [user("Now"), reply("A")]}))
    said = subprocess.check_output(
        [sys.executable, "-c", TRY_EACH, action],
        input=json.dumps(templates),
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        text=True,
        timeout=300,
    )
    return dict(zip(templates, said.splitlines(), strict=True))


def test_the_python_api_refuses_each_and_saves_nothing(tmp_path):
    answers = answers_under_caps(tmp_path, "save", TEMPLATES)
    assert [t for t, answer in answers.items() if "chat: the template " not in answer] == []
    assert not (tmp_path / "saved").exists()


def test_a_run_stops_before_any_job_or_at_the_row_that_sets_the_template_off(tmp_path):
    bombs = ["{{ 'a' * 10**10 }}", RANGE * 3 + "{% endfor %}" * 3]
    turns = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
    by_row = [turns + "{% if messages[0].content == 'Now' %}" + b + "{% endif %}" for b in bombs]
    answers = answers_under_caps(tmp_path, "run", bombs + by_row)
    expected = [
        f"chat: {file}the template {what}"
        for file in ("t.jinja: ", "")
        for what in ("builds a huge", "loops for over")
    ]
    for answer, words in zip(answers.values(), expected, strict=True):
        assert words in answer
    assert not list(tmp_path.rglob("*.parquet"))


def test_the_limits_grow_with_the_conversation():
    body = "{% set n.x = n.x ~ '<s>' ~ m.content.replace('a', 'b') ~ '</s>' %}"
    template = (
        "{% set n = namespace(x='') %}{% for m in messages %}" + body + "{% endfor %}{{ n.x }}"
    )
    ours = Ours(template, [[user("a " * 600_000), reply("A")]])
    assert ours.text(learned=True) == "A</s>"

"""A template that loops or builds a huge value is refused, within a cap on time and memory."""

import json
import subprocess
import sys

import pytest

from support.talk import Ours, library, reply, user
from tokenmill.errors import TokenmillError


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
SAVE_EACH = """
import json, pathlib, resource, sys
from tokenmill import Tokenizer
from tokenmill.errors import TokenmillError

tokenizer = Tokenizer.load("tokenizer.json", engine="reference")
pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for template in json.load(sys.stdin):
    pathlib.Path("t.jinja").write_text(template)
    try:
        tokenizer.save("saved", chat="t.jinja")
        print("taken")
    except TokenmillError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_the_python_api_refuses_each_and_saves_nothing(tmp_path):
    library().save(str(tmp_path / "tokenizer.json"))
    said = subprocess.check_output(
        [sys.executable, "-c", SAVE_EACH], input=json.dumps(TEMPLATES), cwd=tmp_path, text=True
    )
    answers = zip(TEMPLATES, said.splitlines(), strict=True)
    assert [t for t, answer in answers if not answer.startswith("chat: the template ")] == []
    assert not (tmp_path / "saved").exists()


def test_a_row_that_sets_it_off_stops_the_run():
    bomb = "{{ 'a' * 10**8 if m.content == 'Now' }}"
    template = "{% for m in messages %}<s>{{ m.content }}" + bomb + "</s>{% endfor %}"
    with pytest.raises(TokenmillError, match="chat: the template builds a huge"):
        Ours(template, [[user("Now"), reply("A")]])


def test_the_limits_grow_with_the_conversation():
    body = "{% set n.x = n.x ~ '<s>' ~ m.content.replace('a', 'b') ~ '</s>' %}"
    template = (
        "{% set n = namespace(x='') %}{% for m in messages %}" + body + "{% endfor %}{{ n.x }}"
    )
    ours = Ours(template, [[user("a " * 600_000), reply("A")]])
    assert ours.text(learned=True) == "A</s>"

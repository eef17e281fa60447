"""JSON lines and JSON arrays, as people save them and as they break."""

import json
import random

import pytest

from support.awkward_text import awkward_texts
from support.saving import load, refusal
from tokenmill.corpus.readers import json_array

A, B = b'{"text": "a\\r\\nb"}', b'{"text": "c"}'
LAYOUTS = {
    "lines": lambda rows: b"\n".join(rows) + b"\n",
    "array": lambda rows: b"[\n" + b",\n".join(rows) + b"\n]\n",
    "indented": lambda rows: b"[\r\n  " + b",\r\n  ".join(rows) + b"\r\n]",
}
BAD_ROWS = [
    (b'{"text": null}', "null instead of text"),
    (b'{"text": 7}', "not a string"),
    (b'{"text": ["a"]}', "not a string"),
    (b'{"text": "\xff"}', "invalid UTF-8"),
    (b'{"text": "\xed\xa0\x80"}', "invalid UTF-8"),
    (b'{"text": "\\ud800"}', "lone surrogate"),
    (b'{"text": "\\udc80"}', "lone surrogate"),
    (b'{"text": "open}', "broken JSON"),
    (b'{"text": "open', "broken JSON"),
    (b'{"text": "a" "b"}', "broken JSON"),
    (b'{"text": "no brace"', "broken JSON"),
    (b'{"text": "back\\slash"}', "broken JSON"),
    (b"words", "broken JSON"),
    (b'{"other": "a"}', "missing field"),
    (b"null", "not a JSON object"),
    (b'"a, b"', "not a JSON object"),
    (b"[1, 2]", "not a JSON object"),
    (b'{"text": "a", "x": ' + b"[" * 300 + b"]" * 300 + b"}", "JSON nested too deeply"),
    (b'{"x": ' + b"[" * 20000 + b"]" * 20000 + b', "text": "a"}', "JSON nested too deeply"),
]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + A + b"\n" + B + b"\n",
        A + b"\r\n" + B + b"\r\n",
        b"\n\n" + A + b"\n \t\r\n\n" + B + b"\n\n",
        A + b"\n" + B,
        A + b"\r" + B + b"\r",
        A + b"\n\xef\xbb\xbf" + B,
        b"\xef\xbb\xbf \r\n[" + A + b"\r\n\r\n," + B + b"]",
        b"[" + A + b"," + B + b",]",
        b'[{"x":\n{}, ' + A[1:] + b"," + B + b"]",
        b"[" + A + b"]\n[]\n[" + B + b"]\n",
        b'{"id": 1,\n "text": "a\\r\\nb"}\n' + B,
        b"\xef\xbb\xbf[" + A + b"]\n\xef\xbb\xbf[" + B + b"]\n",
        b'{"id": 1,\n "text": "a\\r\\nb"}\n\xef\xbb\xbf' + B,
    ],
)
def test_what_lies_between_rows_changes_nothing(tmp_path, data):
    assert load(tmp_path / "a.json", data) == (["a\r\nb", "c"], [0, 1], 0, [])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_fields_may_hold_anything(tmp_path, layout):
    others = [
        b"NaN",
        b"-Infinity",
        b"1",
        b'"s"',
        b'{"text": 1}',
        b"9" * 5000,
        b"1e999",
        b'"\\ud800"',
    ]
    others += [b'"\xff"', b"[" * 200 + b"]" * 200, b"[" + b"[]," * 999 + b"[]]"]
    rows = [b'{"x": %b, "text": "a"}' % other for other in others]
    assert load(tmp_path / "a.json", LAYOUTS[layout](rows)).texts == ["a"] * len(rows)


def test_a_line_of_100_mb(tmp_path):
    found = load(tmp_path / "a.jsonl", b'{"text": "%b"}\n%b' % (b"word " * 20_000_000, B))
    assert [len(text) for text in found.texts] == [10**8, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize(("row", "reason"), BAD_ROWS, ids=range(len(BAD_ROWS)))
def test_a_bad_row_is_named_or_listed_and_swallows_nothing(tmp_path, layout, at, row, reason):
    rows = [A, B, B]
    rows.insert(at, row)
    data, path = LAYOUTS[layout](rows), tmp_path / "a.json"
    assert f"line {at + 1 + (layout != 'lines')}: {reason}" in refusal(path, data)
    found = load(path, data, on_bad_row="skip")
    assert (found.texts, found.rejected) == (["a\r\nb", "c", "c"], [(at, reason)])


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_damage_to_an_array_never_loses_another_row_silently(tmp_path, indent):
    rows = [{"id": n, "text": f'row {n} "[{{', "meta": {"tags": [{"k": "v"}]}} for n in range(6)]
    clean, listed = json.dumps(rows, indent=indent), 0
    marks = [at for at, char in enumerate(clean) if at and char in '"[]{},:\\']
    for at in marks:
        try:
            found = load(tmp_path / "a.json", clean[:at] + clean[at + 1 :], on_bad_row="skip")
        except ValueError as error:
            assert "a.json" in str(error)
            continue
        lost = 6 - len({text[:5] for text in found.texts})
        assert lost <= min(1, len(found.rejected)), clean[:at]
        listed += lost
    # On one line, a nested object cannot be told from a row, so the run stops instead.
    assert listed > 5 or indent is None


def _any_value(rng, depth=0):
    kind = rng.randrange(4 if depth < 4 else 2)
    if kind < 2:
        return rng.choice([1, None, "\\", '"', "]", "},{", "\n{"])
    items = [_any_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 2 else {f"k{n}": item for n, item in enumerate(items)}


@pytest.mark.parametrize("indent", [None, 0, 1, "\t"])
@pytest.mark.parametrize("separators", [(",", ":"), (" ,\n", " :\n"), ("\n, ", ": ")])
def test_any_valid_array_reads_as_the_standard_library_reads_it(
    tmp_path, monkeypatch, indent, separators
):
    monkeypatch.setattr(json_array, "BLOCK", 13)
    rng = random.Random(5)
    rows = [{"a": _any_value(rng), "text": t, "z": _any_value(rng)} for t in awkward_texts(1, 150)]
    data = json.dumps(rows, indent=indent, separators=separators, ensure_ascii=False)
    assert load(tmp_path / "a.json", data).texts == [row["text"] for row in json.loads(data)]


@pytest.mark.parametrize("opening", [b"[", b'{"a":'])
@pytest.mark.parametrize("before", [b"", b"[", A + b"\n"])
def test_absurd_nesting_is_refused(tmp_path, before, opening):
    assert "nested too deeply" in refusal(tmp_path / "a.json", before + opening * 10**6)


def test_an_unclosed_list_cannot_swallow_the_objects_after_it(tmp_path):
    data = b'{\n"x": ' + b"[" * 300 + b"\n" + A + b"\n" + B
    assert "never closed" in refusal(tmp_path / "a.json", data, on_bad_row="skip")


def test_a_lone_surrogate_inside_a_string_of_json_is_a_bad_row(tmp_path):
    rows = [{"meta": json.dumps({"body": text})} for text in ("a", "\ud800")]
    data = "\n".join(map(json.dumps, rows))
    found = load(tmp_path / "a.jsonl", data, field="meta.body", on_bad_row="skip")
    assert (found.texts, found.rejected) == (["a"], [(1, "lone surrogate")])


def test_a_key_that_needs_escapes(tmp_path):
    data = json.dumps({'say "hi"': "a"}) + "\n" + json.dumps({"x": 1})
    found = load(tmp_path / "a.jsonl", data, field='say "hi"', on_bad_row="skip")
    assert (found.texts, found.rejected) == (["a"], [(1, "missing field")])


LONG = "Þæt wæs gód cyning. " * 60


@pytest.mark.parametrize(
    ("row", "reason"),
    [*BAD_ROWS, *((b'{"text": "\\%b"}' % x, "broken JSON") for x in (b"x41", b"0", b"'", b"a"))],
)
def test_a_bad_row_among_long_texts(tmp_path, row, reason):
    good = json.dumps({"text": LONG}, ensure_ascii=False).encode()
    found = load(tmp_path / "a.jsonl", b"\n".join([good, row, good]), on_bad_row="skip")
    assert (found.texts, found.rejected) == ([LONG, LONG], [(1, reason)])

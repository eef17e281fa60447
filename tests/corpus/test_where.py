"""`where` and `keep` in every format, whole and in parts, against a brute-force twin."""

import datetime
import json
import random

import pyarrow as pa
import pytest
import yaml
from msgspec.structs import replace

from support.saving import FORMATS, arrow, jsonl, parquet, read_part, saved
from tokenmill import TokenmillError
from tokenmill.corpus.readers import collect, streams, tables
from tokenmill.corpus.readers.read import cut, read
from tokenmill.corpus.source import ReadOptions, value_files
from tokenmill.settings import settings_from


def _by_column(rows):
    return json.dumps({key: dict(enumerate(row[key] for row in rows)) for key in rows[0]}).encode()


WRITERS = {name: write for name, write in FORMATS.items() if name != "marked.txt"}
WRITERS |= {"wrapped.json": lambda rows: json.dumps({"data": rows}), "pandas.json": _by_column}
LAYOUTS = {"wrapped.json": {"records": "data"}, "pandas.json": {"orient": "columns"}}
KEEP = ("n", "meta.url", "absent")


def settings_for(where, **keys):
    register = {"files": "x", "budget": 1, "where": where} | keys
    return settings_from({"name": "x", "registers": {"r": register}, "on_bad_row": "skip"})


def options_for(where, keep=(), **keys):
    settings = settings_for(where, **keys)
    return ReadOptions.of(settings.registers["r"], settings, keep)


def fates(batches):
    documents, counts = [], {"filtered": 0, "empty": 0, "rejected": 0}
    for batch in batches:
        kept = [column.to_pylist() for column in batch.kept.values()]
        documents += zip(batch.rows.tolist(), batch.texts.texts(), *kept, strict=True)
        counts["filtered"] += batch.filtered
        counts["empty"] += batch.empty
        counts["rejected"] += len(batch.rejected)
    return documents, counts


def twin(rows, where, listed):
    def holds(value, test):
        if not isinstance(test, dict):
            return value in (test if isinstance(test, list) else [test])
        return (
            ("min" not in test or (value is not None and value >= test["min"]))
            and ("max" not in test or (value is not None and value <= test["max"]))
            and value not in test.get("not", [])
            and ("not_in" not in test or str(value) not in listed)
        )

    documents, counts = [], {"filtered": 0, "empty": 0, "rejected": 0}
    for number, row in enumerate(rows):
        if not all(holds(row[field], test) for field, test in where.items()):
            counts["filtered"] += 1
        elif row["text"]:
            documents.append((number, row["text"], str(row["n"]), row["meta.url"], None))
        else:
            counts["rejected" if row["text"] is None else "empty"] += 1
    return documents, counts


def random_rows(rng, texts):
    return [
        {
            "n": 2**60 + n,
            "text": rng.choice(texts),
            "lang": rng.choice(["en", "ne", "de", None]),
            "score": rng.choice([-1.0, 0.7, 3.0, 3.5, 10.0, None]),
            "ok": rng.choice([True, False, None]),
            "meta.url": rng.choice([f"https://é.example/{n % 9}", None]),
        }
        for n in range(120)
    ]


def random_where(rng, listing):
    tests = {
        "lang": ["en", ["en", "ne"], {"not": ["de"]}],
        "score": [3, [0.7, 10], {"min": 3}, {"min": 0.7, "max": 3.5}, {"max": 9, "not": [3]}],
        "ok": [True, {"not": [False]}],
        "meta.url": [{"not_in": listing}],
        "n": [{"not_in": listing}, {"min": 2**60 + 31}],
        "text": [{"not": ["short"]}],
    }
    return {field: rng.choice(tests[field]) for field in rng.sample(list(tests), rng.randrange(3))}


def nested(rows):
    return [{"meta": {"url": row.pop("meta.url")}} | row for row in map(dict, rows)]


@pytest.mark.parametrize("name", WRITERS)
def test_any_filter_equals_its_twin(tmp_path, monkeypatch, name):
    monkeypatch.setattr(streams, "BLOCK", 1000)
    for module in (collect, tables):
        monkeypatch.setattr(module, "BATCH_BYTES", 200)
    rng, is_csv = random.Random(name), "sv" in name
    listed = ["https://é.example/3", "https://é.example/4", str(2**60 + 5)]
    listing = saved(tmp_path / "list.txt", "\ufeff" + " \r\n\r\n".join(listed)).path
    for _ in range(10):
        texts = ["short", "", "some longer text " * 3] * 9 + [None] * (not is_csv) * rng.randrange(
            2
        )
        rows, where = random_rows(rng, texts), random_where(rng, listing)
        stored = rows if is_csv or rng.random() < 0.3 else nested(rows)
        source = saved(tmp_path / name, WRITERS[name](stored))
        options = options_for(where, KEEP, **LAYOUTS.get(name, {}))
        expected = twin(rows, where, listed)
        assert fates(read(source, options)) == expected, where
        spool = tmp_path / "spool"
        parts = cut(source, options, rng.choice([2, 5, 200]), spool)
        batches = (batch for part in parts for batch in read_part(source, options, part, spool))
        assert fates(batches) == expected, where


def passing(tmp_path, values, test, name="a.jsonl", write=jsonl):
    rows = [{"text": "a", "x": value} for value in values]
    options = options_for(yaml.safe_load(f"x: {test}"))
    return [values[row] for row, _ in fates(read(saved(tmp_path / name, write(rows)), options))[0]]


@pytest.mark.parametrize(
    ("test", "values", "expected"),
    [
        ("no", ["no", "en", False, 0], ["no", False]),
        ("1", [1, 1.0, "1", " 1.0", True, "01", "1x"], [1, 1.0, "1", " 1.0", "01"]),
        ('"007"', ["007", "7", 7], ["007"]),
        ("{min: 1e-3}", [0, "0.01", float("nan"), None, "", 10**400], ["0.01", 10**400]),
        ("{max: 2024-12-31}", ["2024-12-31T10:00", "2025-01-01", 7], ["2024-12-31T10:00"]),
        ("{not: gpl}", [["mit", "gpl"], ["mit"], []], [["mit"], []]),
        ("{min: 1}", [["x", 2], [0, None], " ", "NaN"], [["x", 2]]),
    ],
)
def test_values_compare_as_they_were_meant(tmp_path, test, values, expected):
    assert passing(tmp_path, values, test) == expected


@pytest.mark.parametrize(("name", "write"), [("a.parquet", parquet), ("a.arrow", arrow)])
def test_the_types_of_tables(tmp_path, name, write):
    day = datetime.datetime(2024, 5, 1, 10)
    table = pa.table(
        {
            "text": ["a"],
            "score": pa.array([0.7], pa.float32()),
            "seen": pa.array([day], pa.timestamp("s")).cast(pa.timestamp("ns")),
            "kind": pa.array(["web"]).dictionary_encode(),
            "id": pa.array([b"a\xff"]).view(pa.string()),
            "tags": [["x", "é"]],
        }
    )
    where = {"score": {"min": 0.7}, "seen": {"min": "2024-05-01"}, "kind": "web", "tags": "x"}
    options = options_for(where, ("score", "seen", "kind", "id", "tags"))
    [row], _ = fates(read(saved(tmp_path / name, write(table)), options))
    assert row[2:] == ("0.7", "2024-05-01 10:00:00.000000000", "web", "a\\xff", '["x","é"]')


def test_a_kept_field_may_hold_anything(tmp_path):
    values = [b"3.0", b"true", b"NaN", b'""', b'"\\ud800"', b'{"a": [1, NaN]}', b'{"a": [1]}']
    data = b"".join(b'{"text": "a", "x": %b}\n' % value for value in values) + b'{"text": "a"}'
    found, _ = fates(read(saved(tmp_path / "a.jsonl", data), ReadOptions(keep=("x", "x.a"))))
    spelt = ["3", "true", None, "", "\\ud800", '{"a":[1,NaN]}', '{"a":[1]}', None]
    assert [row[2] for row in found] == spelt
    assert found[6][3] == "[1]"


def test_a_filtered_row_is_never_bad_unless_it_cannot_be_parsed(tmp_path):
    data = '{"x": 2}\n{"x": 2, "text": 7}\n{"x": 1, "text": "a"}\n'
    options = ReadOptions(where=options_for({"x": 1}).where)
    assert fates(read(saved(tmp_path / "a.jsonl", data), options))[1]["filtered"] == 2
    with pytest.raises(TokenmillError, match="line 4: broken JSON"):
        fates(read(saved(tmp_path / "a.jsonl", data + '{"x": 2, "te\n'), options))


def test_conversations_are_filtered_and_keep_their_fields(tmp_path):
    talk = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    rows = [{"messages": talk[: 1 + n % 2], "n": n} for n in range(9)]
    source = saved(tmp_path / "a.json", json.dumps(rows))
    options = options_for({"n": {"min": 6}}, ("n",), kind="chat")
    parts = cut(source, options, 2, tmp_path / "spool")
    found = [b for part in parts for b in read_part(source, options, part, tmp_path / "spool")]
    assert [n for batch in found for n in batch.kept["n"].to_pylist()] == ["6", "7", "8"]
    assert [text for batch in found for text in batch.texts.texts()] == list("QQAQ")


@pytest.mark.parametrize("name", [*WRITERS, "marked.txt"])
def test_a_field_that_no_row_has_is_an_error(tmp_path, name):
    source = saved(tmp_path / name, (FORMATS | WRITERS)[name]([{"id": 1, "text": "a"}] * 40))
    options = options_for({"idd": {"not": 3}}, **LAYOUTS.get(name, {}))
    message = "no fields" if name == "marked.txt" else "field 'idd'; the fields are 'id', 'text'"
    with pytest.raises(TokenmillError, match=message):
        fates(read(source, options))
    with pytest.raises(TokenmillError, match=message):
        cut(source, options, 2, tmp_path / "spool")


@pytest.mark.parametrize("name", WRITERS)
def test_a_value_that_cannot_be_compared_is_a_bad_row(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "BATCH_BYTES", 8)
    rows = [{"text": "a", "x": x, "y": y} for x, y in [("4", 1), ("3,5", 0), ("", 1), ("4,5", 1)]]
    source = saved(tmp_path / name, WRITERS[name](rows))
    options = options_for({"x": {"min": 3}, "y": 1}, **LAYOUTS.get(name, {}))
    # The second row fails the other test, so its fate is known.
    assert fates(read(source, options)) == ([(0, "a")], {"filtered": 2, "empty": 0, "rejected": 1})
    with pytest.raises(TokenmillError, match=r"cannot compare a value \(x is '4,5'\)"):
        fates(read(source, replace(options, on_bad_row="fail")))


@pytest.mark.parametrize(
    ("test", "value"),
    [
        ({"min": 3}, True),
        ({"min": 3}, ["many", 1]),
        ({"max": "2024-12-31"}, 2024),
        ({"max": "2024-12-31"}, "2023-31-12"),
        ({"not": "gpl"}, {"name": "gpl"}),
    ],
)
def test_other_values_that_cannot_be_compared(tmp_path, test, value):
    source = saved(tmp_path / "a.jsonl", jsonl([{"text": "a", "x": value}]))
    assert fates(read(source, options_for({"x": test})))[1]["rejected"] == 1


SPANS = [[[0, 24, 0.97]], [[0, 19, 0.02], [19, 30, 0.9]], [], None, [[0, 9]], [[0, 5, 0.5]]]


def span_rows(name, flat):
    if "sv" in name:
        return [{"text": "a", "attributes.en": json.dumps(spans)} for spans in SPANS]
    if flat:
        return [{"text": "a", "attributes.en": spans} for spans in SPANS]
    return [{"text": "a", "attributes": {"en": spans}} for spans in SPANS]


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_a_field_may_name_an_item_of_a_list(tmp_path, name, flat):
    source = saved(tmp_path / name, WRITERS[name](span_rows(name, flat) * 10))
    keys, spool = LAYOUTS.get(name, {}), tmp_path / "spool"
    options = options_for({"attributes.en.0.2": {"min": 0.5}}, ("attributes.en.0.1",), **keys)
    expected = [
        (at + row, "a", end) for at in range(0, 60, 6) for row, end in [(0, "24"), (5, "5")]
    ]
    assert fates(read(source, options)) == (expected, {"filtered": 40, "empty": 0, "rejected": 0})
    parts = cut(source, options, 2, spool)
    assert (
        fates(b for part in parts for b in read_part(source, options, part, spool))[0] == expected
    )
    with pytest.raises(TokenmillError, match=r"no row has the field 'attributes\.en\.0\.3'"):
        cut(source, options_for({"attributes.en.0.3": {"not": 1}}, **keys), 2, spool)


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "whole.parquet", "stream.arrow"])
def test_a_test_on_nested_lists_is_refused_and_the_text_may_be_an_item(tmp_path, name):
    rows = [{"text": "a", "x": [[0, 19, 0.02]], "turns": [{"say": "b"}, {"say": "c"}]}]
    source = saved(tmp_path / name, WRITERS[name](rows))
    for test in ({"min": 0.5}, {"not": 3}, 19):
        with pytest.raises(TokenmillError, match=r"`where\.x` tests nested.*\n.*`x\.0\.2`"):
            fates(read(source, options_for({"x": test})))
    with pytest.raises(TokenmillError, match=r"`where\.turns` tests nested"):
        fates(read(source, options_for({"turns": {"not": "b"}})))
    assert fates(read(source, options_for({}, field="turns.1.say")))[0] == [(0, "c")]


def test_a_cell_that_is_no_json_has_no_items(tmp_path):
    source = saved(tmp_path / "a.csv", "text,x\na,[1]\nb,[1\nc,\n")
    found = fates(read(source, options_for({"x.0": {"not": 2}})))
    assert found == ([(0, "a"), (2, "c")], {"filtered": 0, "empty": 0, "rejected": 1})
    assert [row[2] for row in fates(read(source, options_for({}, ("x.0",))))[0]] == [
        "1",
        None,
        None,
    ]


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda item: pa.list_(item, 2)])
@pytest.mark.parametrize("field", ["x", "x.1"])
def test_float32_scores_in_each_kind_of_list(tmp_path, kind, field):
    scores = pa.array([[0, 0.7], [0, 0.6], None], kind(pa.float32()))
    source = saved(tmp_path / "a.arrow", arrow(pa.table({"text": list("abc"), "x": scores})))
    assert fates(read(source, options_for({field: {"min": 0.7}})))[0] == [(0, "a")]


def test_the_files_of_not_in_are_listed_and_read_afresh(tmp_path):
    path = tmp_path / "gone.txt"
    assert value_files(settings_for({"x": {"not_in": path}}).registers["r"]) == [str(path)]
    with pytest.raises(TokenmillError, match=r"gone\.txt: this list cannot be read"):
        passing(tmp_path, ["a"], f"{{not_in: {path}}}")
    for listed, left in [("a", ["b"]), ("b\n", ["a"])]:
        path.write_text(listed)
        assert passing(tmp_path, ["a", "b"], f"{{not_in: {path}}}") == left
    path.write_text("a", "utf-16")
    with pytest.raises(TokenmillError, match="not UTF-8"):
        passing(tmp_path, ["a"], f"{{not_in: {path}}}")


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"minimum": 3}, "where.x.minimum: unknown test. Did you mean `min`"),
        ({"min": "high"}, "take a number, or a date"),
        ({"min": 4, "max": 3}, "nothing is at least 4"),
        ({"not_in": ["a"]}, "For a list, use `not`"),
        (None, "not null"),
        ([], "expected text"),
    ],
)
def test_a_mistake_in_where_is_named(test, message):
    with pytest.raises(TokenmillError, match=message):
        settings_for({"x": test})


def test_a_damaged_spool_is_never_read_as_text(tmp_path):
    rng, spool = random.Random(0), tmp_path / "spool"
    source = saved(tmp_path / "a.json", json.dumps(random_rows(rng, ["one", "two"])))
    options = ReadOptions(keep=KEEP)
    [part], expected = cut(source, options, 1, spool), fates(read(source, options))
    clean, refused = spool.read_bytes(), 0
    for at in rng.sample(range(len(clean)), 300):
        spool.write_bytes(clean[:at] + bytes([clean[at] ^ 1 << at % 8]) + clean[at + 1 :])
        try:
            assert fates(read_part(source, options, part, spool)) == expected
        except TokenmillError:
            refused += 1
    assert refused > 100

"""Ordinary files that need care: joined and titled CSV, unquoted TSV, and JSON in a wrapper."""

import codecs
import json
import random

import pytest

from support.awkward_text import awkward_texts
from support.saving import documents_in_parts, load, records, refusal, saved
from tokenmill.corpus.readers import json_nested
from tokenmill.corpus.readers.read import cut
from tokenmill.corpus.source import Condition, ReadOptions

TEXTS = awkward_texts(2, 60)


@pytest.mark.parametrize(
    "second",
    [
        "\ufeffid,text\n2,b\n",
        '\ufeff"id","text"\n2,b\n',
        "text,id\nb,2\n",
        "\ufeffText,ID\r\nb,2\r\n",
        "url,text,id\nu,b,2\n",
        "\ufefftext,url\nb,u\n",
        "\ufeffsep=,\ntext,id\nb,2\n",
    ],
)
def test_joined_tables_follow_their_own_headers(tmp_path, second):
    data = "id,text\n1,a\n" + second + "id,text\n3,c\n"
    assert load(tmp_path / "a.csv", data) == (["a", "b", "c"], [0, 1, 2], 0, [])


def test_joined_tables_with_titles_or_one_column(tmp_path):
    assert load(tmp_path / "a.csv", "\ufeffExport,\ntext,id\na,1\n" * 2).texts == ["a", "a"]
    assert load(tmp_path / "a.csv", "\ufefftext\na\n" * 2).texts == ["a", "a"]
    assert "line 3: looks like" in refusal(tmp_path / "a.csv", "text\na\n" * 2)


@pytest.mark.parametrize(
    "row",
    [
        "text,url",
        "url,Text",
        "Doc ID,Text",
        "id,body",
        "größe,text",
        "\ufeffurl,Full text",
        "a,b,text",
    ],
)
def test_a_row_that_looks_like_another_header_is_a_bad_row(tmp_path, row):
    path, data = tmp_path / "a.csv", f"id,text\n1,a\n{row}\n2,text\nid,Is this a row?\n"
    assert "line 3: looks like another table's header" in refusal(path, data)
    found = load(path, data, on_bad_row="skip")
    assert found.texts == ["a", "text", "Is this a row?"]
    assert found.rejected == [(1, "looks like another table's header")]


def test_a_doubtful_title_needs_skip_lines(tmp_path):
    data = 'Made on May 1, 2024\n\nid,text\n1,a\n2,"\n'
    assert "`skip_lines: 2`" in refusal(tmp_path / "a.csv", data)
    assert "line 5: unclosed" in refusal(tmp_path / "a.csv", data, skip_lines=2)
    assert load(tmp_path / "a.csv", data, skip_lines=2, on_bad_row="skip").texts == ["a"]
    assert "line 3" in refusal(tmp_path / "a.csv", "id,body\n1,a\nid,text,n\n2,b,c\n")
    assert "correct `field`" in refusal(tmp_path / "a.csv", "id,type,body\n1,text,a\n2,html,b\n")


@pytest.mark.parametrize(
    ("name", "data"), [("a.csv", "id,text\n1,é"), ("a.jsonl", '{"text": "é"}'), ("a.txt", "é")]
)
def test_the_given_encoding_is_never_overruled(tmp_path, name, data):
    path, marked = tmp_path / name, codecs.BOM_UTF8 + data.encode()
    assert load(path, marked).texts == load(path, marked, encoding="utf-8-sig").texts == ["é"]
    assert load(path, data, encoding="cp1252").texts == ["é".encode().decode("cp1252")]
    assert "Check `encoding`" in refusal(path, marked, encoding="cp1252")
    assert "Check `encoding`" in refusal(path, data, encoding="utf-16")


@pytest.mark.parametrize("name", ["a.tsv", "a.csv"])
@pytest.mark.parametrize(
    "texts", [['"Yes"'], ['"Open', "b", 'shut"'], ['"Yes," she said'], ['""'], ['"']]
)
def test_a_tsv_that_quoting_would_change_needs_that_setting(tmp_path, name, texts):
    path, data = tmp_path / name, "id\ttext\n0\ta\n" + "".join(f"\t{text}\n" for text in texts)
    assert load(path, data, quoting="none").texts == ["a", *texts]
    for mode in ("fail", "skip"):
        message = refusal(path, data, on_bad_row=mode)
        assert "line 3" in message and "`quoting: none`" in message


@pytest.mark.parametrize(
    "data",
    ['text\n"a"\n', 'id\ttext\n"1\ta\n2"\tb\n', 'id\ttext\n"1\t2"\ta\n', 'id\t text\n1\t "a"\n'],
)
def test_quotes_in_other_places_need_quoting_too(tmp_path, data):
    assert "`quoting: none`" in refusal(tmp_path / "a.tsv", data, on_bad_row="skip")


def test_quoting_is_not_needed_where_it_changes_no_document(tmp_path):
    assert load(tmp_path / "a.tsv", '"id"\t"text"\n"1"\ta "b"\n' * 2).texts == ['a "b"'] * 2
    assert load(tmp_path / "a.csv", 'id,text\n1,"a"\n').texts == ["a"]


@pytest.fixture(params=[5, 1 << 18])
def any_block(request, monkeypatch):
    monkeypatch.setattr(json_nested, "BLOCK", request.param)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("wrap", "setting"),
    [
        (lambda rows: {"data": rows}, "data"),
        (lambda rows: {"n": -1.5e3, "x": {"data": ["]\\"]}, "a": {"b": rows, "c": None}}, "a.b"),
        (lambda rows: {"texts": [row["text"] for row in rows], "z": True}, "texts"),
        (lambda rows: dict(enumerate(rows)), "."),
    ],
)
def test_rows_in_a_wrapper(tmp_path, any_block, indent, wrap, setting):
    path, data = tmp_path / "a.json", json.dumps(wrap(records(TEXTS)), indent=indent)
    assert load(path, data, records=setting).texts == TEXTS
    assert load(path, f"{data}\n\ufeff{data}", records=setting).texts == TEXTS * 2
    for mode in ("fail", "skip"):
        assert f"Set `records: {setting}`" in refusal(path, data, on_bad_row=mode)
    with pytest.raises(ValueError, match="Set `records"):
        documents_in_parts(saved(path, data), ReadOptions(), 2, tmp_path / "spool")


@pytest.mark.parametrize("orient", [None, "index", "table"])
def test_what_pandas_writes(tmp_path, any_block, orient):
    import pandas as pd

    path, data = tmp_path / "a.json", pd.DataFrame(records(TEXTS)).to_json(orient=orient)
    key, value = refusal(path, data, on_bad_row="skip").split("`")[1].split(": ")
    assert load(path, data, **{key: value}).texts == TEXTS


def test_neither_a_filter_nor_cutting_hides_that_a_setting_is_needed(tmp_path):
    data = json.dumps({"lang": {"0": "en"}, "text": {"0": "a"}})
    assert "orient" in refusal(tmp_path / "a.json", data, where=(Condition("lang", "in", ("en",)),))
    with pytest.raises(ValueError, match="orient"):
        cut(saved(tmp_path / "a.json", data), ReadOptions(on_bad_row="skip"), 2, tmp_path / "spool")


def test_columns_that_do_not_line_up(tmp_path):
    data = json.dumps({"id": {"1": 1, "0": 0}, "text": {"0": "a", "1": "b"}})
    assert "differ" in refusal(tmp_path / "a.json", data, orient="columns", keep=("id",))
    assert "'id', 'text'" in refusal(tmp_path / "a.json", data, orient="columns", field="txt")
    assert "no key 'rows'" in refusal(tmp_path / "a.json", data, records="rows")


@pytest.mark.parametrize(
    "write",
    [json.dumps, lambda v: json.dumps(v, indent=2), lambda v: "\n".join(map(json.dumps, v))],
)
def test_a_list_of_strings(tmp_path, write):
    texts = TEXTS * 60
    source = saved(tmp_path / "a.json", write([None, *texts]))
    found = documents_in_parts(source, ReadOptions(on_bad_row="skip"), 2, tmp_path / "spool")
    assert (found.texts, found.rejected) == (texts, [(0, "null instead of text")])


def test_damage_to_a_wrapper_never_loses_a_row_silently(tmp_path):
    rows = [{"text": f'row {n} "[{{', "tags": [{"k": "v"}]} for n in range(4)]
    clean, rng = json.dumps({"a": [1], "data": rows, "z": {}}), random.Random(0)
    cuts = [clean[:at] + clean[at + 1 :] for at, char in enumerate(clean) if char in '"[]{},:\\']
    for data in [*cuts, *(clean[: rng.randrange(1, len(clean))] for _ in range(30))]:
        try:
            found = load(tmp_path / "a.json", data, records="data", on_bad_row="skip")
        except ValueError as error:
            assert "a.json" in str(error)
        else:
            assert len(found.texts) + len(found.rejected) == 4, data

"""CSV and TSV, as spreadsheets save them and as they break."""

import pytest

from support.saving import load, refusal

TEXTS = ["NA", "007", 'a, "b";\r\nc', " padded "]
CLEAN = 'id,text,n\n1,NA,x\n2,007,x\n3,"a, ""b"";\r\nc",x\n4, padded ,x\n'


def _with(delimiter):
    return CLEAN.replace(",", delimiter).replace(f'"a{delimiter}', '"a,')


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        _with(";"),
        _with("\t"),
        _with("|"),
        "sep=;\r\n" + _with(";"),
        "\ufeff" + CLEAN,
        CLEAN.replace("x\n", "x\r\n"),
        CLEAN.replace("x\n", "x\r"),
        'id, text\n1, NA\n2, "007"\n3, "a, ""b"";\r\nc"\n4, " padded "\n',
        'id, text\n1, NA\n2, 007\n3,"a, ""b"";\r\nc"\n4," padded "\n',
        CLEAN.rstrip("\n"),
        "\n,,\n" + CLEAN.replace("x\n", "x\n\n,,\n  \n"),
        CLEAN.replace("id,text,n", "ID,Text,N"),
        CLEAN.replace("id,text,n", " id , TEXT\t, n"),
        CLEAN.replace("id,text,n", 'id, "text", n'),
        CLEAN.replace("\n2,", "\nid,text,n\n2,"),
        _with(";").replace("id;", "a,b,c,d;"),
        'text\nNA\n007\n\n"a, ""b"";\r\nc"\n padded \n',
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.TSV"])
def test_spellings_of_one_table(tmp_path, name, data):
    assert load(tmp_path / name, data, quoting="spreadsheet") == (TEXTS, [0, 1, 2, 3], 0, [])


def test_in_a_single_column_a_delimiter_is_text(tmp_path):
    found = load(tmp_path / "a.csv", 'text\nyes, no; maybe\n""\nlast\n')
    assert found == (["yes, no; maybe", "last"], [0, 2], 1, [])


@pytest.mark.parametrize(
    "title", ["Export of May\n", "Export,,\n\n", "# a\n# b\n", "Text\n", "May 1, 2024\n"]
)
def test_a_title_above_the_header_is_passed_over(tmp_path, title):
    assert load(tmp_path / "a.csv", title + CLEAN) == (TEXTS, [0, 1, 2, 3], 0, [])


def test_a_table_without_a_header_or_with_two_text_columns(tmp_path):
    assert "first row must name" in refusal(tmp_path / "a.csv", "1,one\n2,two\n")
    assert "two columns" in refusal(tmp_path / "a.csv", "Text,TEXT\na,b\n")
    assert load(tmp_path / "a.csv", "Text,text\na,b\n").texts == ["b"]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b'2,"open', "unclosed or stray quote"),
        (b'2,"a" b', "unclosed or stray quote"),
        (b"2,a,b", "wrong number of cells"),
        (b"2", "wrong number of cells"),
        (b'2,"a\nb",c', "wrong number of cells"),
        (b"2,\xff", "invalid UTF-8"),
    ],
)
@pytest.mark.parametrize(
    ("later", "last"), [(b"end", "end"), (b'"e\nnd"', "e\nnd"), (b'", end"', ", end")]
)
def test_a_bad_row_is_named_or_listed_and_swallows_nothing(tmp_path, row, reason, later, last):
    data = b'id,text\n1,"two\nlines"\n%b\n\xff,next\n4,%b\n' % (row, later)
    assert f"line 4: {reason}" in refusal(tmp_path / "a.csv", data)
    found = load(tmp_path / "a.csv", data, on_bad_row="skip")
    assert found == (["two\nlines", "next", last], [0, 2, 3], 0, [(1, reason)])


def test_an_unclosed_quote_long_before_the_end(tmp_path):
    data = b'id,text\n1,"open\n' + (b"2," + b"a" * 998 + b"\n") * 9000
    message = refusal(tmp_path / "a.csv", data, max_document_size=1000, on_bad_row="skip")
    assert "line 2: a quoted cell is unclosed" in message

"""Plain text: where a document ends, and which line ends are part of it."""

import pytest

from support.saving import load, refusal
from tokenmill.corpus.readers import plain

END = "<|endoftext|>"


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.py", "Makefile"])
def test_a_file_is_one_document_as_it_is(tmp_path, name):
    text = f"\n one\r\n\r\ntwo{END}\n"
    assert load(tmp_path / name, "\ufeff" + text) == ([text], [0], 0, [])


@pytest.mark.parametrize(
    ("separator", "data", "texts"),
    [
        ("\n", "a\nb\n", ["a", "b"]),
        ("\n", "\ufeff\r\na\r\n\r\nb", ["a", "b"]),
        ("\r\n", " a \rb\n  \n", [" a \rb", "  "]),
        ("\n\n", "a\nb\n\nc\n", ["a\nb", "c"]),
        ("\n\n", "\n\na\r\nb\r\n \t\r\n\n\n c", ["a\r\nb", " c"]),
        ("\n\n", "a\n\x0c\nb\n\n", ["a\n\x0c\nb"]),
        (END, f"a\n{END}b{END}\nc\n", ["a\n", "b", "\nc\n"]),
        (END, f"a{END}b{END}\n", ["a", "b"]),
        (END, f"a\nb\n{END}\nc\n{END}\n", ["a\nb", "c"]),
        (END, f"a\r\nb\r\n{END}\r\n\r\nc\r\n{END}", ["a\r\nb", "c"]),
        (END, f"a{END}\n b{END}\nc\n", ["a", " b", "c"]),
        (END, f"a\n{END}{END}b", ["a\n", "b"]),
        (END, "no mark\n", ["no mark\n"]),
        ("\n---\n", "a --- b\n\n---\n\nc\r\n---\r\nd\n---", ["a --- b\n", "\nc", "d"]),
        ("\x0c", "a\x0cb", ["a", "b"]),
        (".*", "a.b.*c", ["a.b", "c"]),
    ],
)
def test_separators(tmp_path, monkeypatch, separator, data, texts):
    for block in (1, 2, 3, 5, 1000):
        monkeypatch.setattr(plain, "BLOCK", block)
        assert load(tmp_path / "a.txt", data, separator=separator).texts == texts


def test_with_a_document_a_line_the_row_is_the_line(tmp_path):
    assert load(tmp_path / "a.txt", "a\n\nb\n", separator="\n") == (["a", "b"], [0, 2], 1, [])


@pytest.mark.parametrize(
    ("separator", "between", "line"),
    [("\n", "\n", 2), ("\n\n", "\n\n\n", 4), (END, f"\n{END}\n", 3)],
)
def test_an_invalid_byte_spoils_one_document(tmp_path, separator, between, line):
    path, data = tmp_path / "a.txt", between.encode().join([b"a", b"caf\xe9", b"c"])
    assert f"line {line}: invalid UTF-8" in refusal(path, data, separator=separator)
    found = load(path, data, separator=separator, on_bad_row="skip")
    assert found == (["a", "c"], [0, 2], 0, [(1, "invalid UTF-8")])


def test_a_byte_that_the_given_encoding_lacks(tmp_path):
    data, reading = b"\xe9\n\x81\n", {"encoding": "cp1252", "separator": "\n", "on_bad_row": "skip"}
    found = load(tmp_path / "a.txt", data, **reading)
    assert (found.texts, found.rejected) == (["é"], [(1, "invalid in the given encoding")])


def test_plain_text_holds_no_conversations(tmp_path):
    assert "no conversations" in refusal(tmp_path / "a.txt", "Hi", kind="chat", on_bad_row="skip")


def test_lines_that_end_in_cr_alone_are_not_one_document(tmp_path):
    assert "CR alone" in refusal(tmp_path / "a.txt", "a\rb\r", separator="\n")
    assert load(tmp_path / "a.txt", "a\rb\r", separator="\r").texts == ["a", "b"]

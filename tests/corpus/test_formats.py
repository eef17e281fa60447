"""What holds for every format: the same documents, whole or in parts, and loud damage."""

import codecs
import gzip
import json
import tracemalloc

import pytest
from backports import zstd

from support.awkward_text import awkward_texts
from support.saving import (
    FORMATS,
    MARK,
    PACKERS,
    documents_in_parts,
    jsonl,
    load,
    outcome,
    read_part,
    records,
    refusal,
    saved,
)
from tokenmill.corpus.readers import collect, json_array, plain, streams
from tokenmill.corpus.readers.read import cut, read
from tokenmill.corpus.source import ReadOptions

TEXTS = ["first", "", 'a "b" \\', "[{]},", "NA", "007", *awkward_texts(3, 300), "", "last\n"]
QUOTED = {"quoting": "spreadsheet"}
TEXT_FILES = ["a.jsonl", "a.json", "a.csv", "a.txt"]


@pytest.fixture(params=[7, 1 << 18], ids=["tiny blocks", "usual blocks"])
def any_block(request, monkeypatch):
    for module in (streams, plain, json_array):
        monkeypatch.setattr(module, "BLOCK", request.param)
    monkeypatch.setattr(collect, "BATCH_BYTES", request.param * 100)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_documents_as_they_were(tmp_path, name, any_block):
    found = load(tmp_path / name, FORMATS[name](records(TEXTS)), separator=MARK, **QUOTED)
    assert found.texts == [text for text in TEXTS if text]
    assert found.rows == [row for row, text in enumerate(TEXTS) if text]
    assert (found.empty, found.rejected) == (2, [])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("count", [1, 3, 400])
def test_parts_add_up_to_the_file(tmp_path, name, count):
    source = saved(tmp_path / name, FORMATS[name](records(TEXTS)))
    reading = ReadOptions(separator=MARK, on_bad_row="skip", max_document_size=70, **QUOTED)
    parts = cut(source, reading, count, tmp_path / "spool")
    pieces = [list(read_part(source, reading, part, tmp_path / "spool")) for part in parts]
    whole = outcome(read(source, reading))
    assert len(parts) == count
    assert whole.rejected
    assert outcome(batch for piece in pieces for batch in piece) == whole
    if count == 3:
        assert all(sum(len(batch.rows) for batch in piece) > 40 for piece in pieces)


def test_a_part_names_the_line_in_the_whole_file(tmp_path):
    data = codecs.BOM_UTF8 + b'{"text": "a"}\r\n\r\n' * 50 + b'{"text": 1}\n'
    source = saved(tmp_path / "a.jsonl", data)
    parts = cut(source, ReadOptions(), 4, tmp_path / "spool")
    assert (tmp_path / "spool").stat().st_size == 0
    with pytest.raises(ValueError, match="line 101: not a string"):
        list(read_part(source, ReadOptions(), parts[-1], tmp_path / "spool"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.txt"])
def test_unusual_line_breaks_and_nul_are_text(tmp_path, name):
    text = "a\u2028b\x85c\x0cd\x00e\x0bf\x1cg\u2029h"
    forms = {
        "a.jsonl": f'{{"text": "{text}"}}\n',
        "a.json": f'[{{"text": "{text}"}}]',
        "a.csv": f"id,text\n1,{text}\n",
        "a.txt": f"{text}\n",
    }
    assert load(tmp_path / name, forms[name], separator="\n").texts == [text]


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8])
def test_an_empty_file_gives_no_row(tmp_path, name, data):
    assert load(tmp_path / name, data) == ([], [], name == "a.txt", [])
    assert load(tmp_path / f"{name}.gz", gzip.compress(data)).texts == []


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "commas.csv", "marked.txt"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32"])
def test_an_encoding_is_used_when_given_and_never_guessed(tmp_path, name, encoding):
    texts = ["déjà vu", "“naïve”\r\n€"]
    data = FORMATS[name](records(texts)).decode().encode(encoding)
    assert load(tmp_path / name, data, encoding=encoding, separator=MARK).texts == texts
    if not data.isascii():
        assert "`encoding`" in refusal(tmp_path / name, data, separator=MARK)


@pytest.mark.parametrize("suffix", PACKERS)
def test_joined_archives_are_read_to_the_end(tmp_path, suffix):
    data = b"".join(PACKERS[suffix](jsonl(records([text]))) for text in "abc")
    assert load(tmp_path / f"a.jsonl.{suffix}", data).texts == ["a", "b", "c"]


def _flip(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1],
        lambda data: b"",
        lambda data: _flip(data, len(data) // 2),
        lambda data: data + _flip(data, 0),
        lambda data: b'{"text": "not packed"}\n',
    ],
    ids=["half", "last byte", "no bytes", "flipped", "second stream", "not packed"],
)
def test_a_damaged_archive_is_an_error_even_under_skip(tmp_path, suffix, damage):
    # The zstd command adds a checksum, which this library leaves out unless asked.
    checked = {zstd.CompressionParameter.checksum_flag: 1}
    pack = (lambda d: zstd.compress(d, options=checked)) if suffix == "zst" else PACKERS[suffix]
    data = damage(pack(jsonl(records(TEXTS))))
    assert "corrupt" in refusal(tmp_path / f"a.jsonl.{suffix}", data, on_bad_row="skip")


@pytest.mark.parametrize("name", ["whole.parquet", "stream.arrow", "file.feather", "array.json"])
@pytest.mark.parametrize("lost", [1, 8, 2000])
def test_a_truncated_table_is_an_error_even_under_skip(tmp_path, name, lost):
    data = FORMATS[name](records(TEXTS))[:-lost]
    assert "truncated" in refusal(tmp_path / name, data, on_bad_row="skip")


@pytest.mark.parametrize("name", [*FORMATS, "a.md"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    assert "git lfs pull" in refusal(tmp_path / name, pointer, on_bad_row="skip")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"words"), "compressed data"),
        (b"PK\x03\x04 words", "an archive"),
        (FORMATS["whole.parquet"](records("a")), "Parquet"),
        (bytes(range(256)), "binary data"),
        (jsonl(records("ab")), "JSON lines"),
    ],
    ids=range(5),
)
def test_a_misnamed_file_is_not_taken_for_text(tmp_path, data, cause):
    assert cause in refusal(tmp_path / "part-0001", data, on_bad_row="skip")


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "marked.txt"])
def test_a_misspelt_field_is_an_error_even_under_skip(tmp_path, name):
    data = FORMATS[name](records("ab"))
    assert "'id', 'text'" in refusal(tmp_path / name, data, field="txt", on_bad_row="skip")


@pytest.mark.parametrize("name", FORMATS)
def test_the_size_limit_counts_utf8_bytes_exactly(tmp_path, name):
    data = FORMATS[name](records(["é" * 5, "é" * 5 + "a", "z"]))
    reading = {"separator": MARK, "max_document_size": 10}
    found = load(tmp_path / name, data, on_bad_row="skip", **reading)
    assert found == (["é" * 5, "z"], [0, 2], 0, [(1, "larger than max_document_size")])
    assert "max_document_size" in refusal(tmp_path / name, data, **reading)


@pytest.mark.parametrize(
    ("name", "before", "after", "separator"),
    [
        ("a.jsonl", '{"text": "', '"}\n{"text": "next"}', None),
        ("a.json", '[{"text": "', '"}, {"text": "next"}]', None),
        ("a.csv", 'id,text\n1,"', '"\n2,next', None),
        ("a.txt", "", "\nnext", "\n"),
        ("a.txt", "", "\n\nnext", "\n\n"),
        ("a.txt", "", f"{MARK}next", MARK),
        ("a.txt", "", "", None),
    ],
)
def test_a_small_archive_of_a_huge_document_is_never_held(tmp_path, name, before, after, separator):
    huge = zstd.compress(before.encode()) + zstd.compress(b"a" * 10**6) * 60
    path = tmp_path / f"{name}.zst"
    reading = {"separator": separator, "max_document_size": 1000}
    tracemalloc.start()
    try:
        # The damaged end shows that the refusal came before it.
        assert "max_document_size" in refusal(path, huge + b"damage", **reading)
        found = load(path, huge + zstd.compress(after.encode()), on_bad_row="skip", **reading)
        assert tracemalloc.get_traced_memory()[1] < 45 * 10**6
    finally:
        tracemalloc.stop()
    assert found.rejected == [(0, "larger than max_document_size")]
    assert found.texts == ["next"] * bool(after)


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "commas.csv", "marked.txt"])
def test_long_runs_of_one_character_are_read(tmp_path, name):
    texts = [" " * 5_000_000, "a" * 1_000_000, '"\\' * 200_000, "[" * 200_000]
    assert load(tmp_path / name, FORMATS[name](records(texts)), separator=MARK).texts == texts


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "whole.parquet", "stream.arrow"])
def test_nested_fields_and_flat_names_with_a_dot(tmp_path, name):
    rows = [{"a": {"b": {"c": "deep"}}, "x.y": "flat"}, {"a": None, "x.y": "too"}]
    data = FORMATS[name](rows)
    found = load(tmp_path / name, data, field="a.b.c", on_bad_row="skip")
    assert (found.texts, len(found.rejected)) == (["deep"], 1)
    assert load(tmp_path / name, data, field="x.y").texts == ["flat", "too"]


TALK = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""}]
CHAT = {"kind": "chat", "field": "messages", "roles": ("assistant", "user"), "on_bad_row": "skip"}


@pytest.mark.parametrize(
    "name",
    ["lines.jsonl", "lines.json.gz", "array.json", "tabs.tsv", "whole.parquet", "file.feather"],
)
def test_conversations_whole_and_in_parts(tmp_path, name):
    talks = [
        TALK,
        [],
        [{"role": "tool", "content": "x"}],
        [{"role": "user", "content": None}],
        TALK,
    ]
    rows = [{"messages": json.dumps(talk) if name == "tabs.tsv" else talk} for talk in talks]
    source, reading = saved(tmp_path / name, FORMATS[name](rows)), ReadOptions(**CHAT, **QUOTED)
    bad = [(2, "unknown role"), (3, "message without a role and text")]
    expected = ([[("user", "Hi"), ("assistant", "")]] * 2, [0, 4], 1, bad)
    assert outcome(read(source, reading)) == expected
    assert documents_in_parts(source, reading, 2, tmp_path / "spool") == expected


def test_sharegpt_conversations(tmp_path):
    row = {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}
    found = load(tmp_path / "a.jsonl", jsonl([row]), **CHAT)
    assert found.texts == [[("user", "Q"), ("assistant", "A")]]

"""WET files, archives, the key `format`, and fields inside strings of JSON."""

import gzip
import json
import random
from functools import partial

import pyarrow as pa
import pytest

from support.awkward_text import awkward_texts
from support.crawl import tarred, warc_record, wet, zipped
from support.saving import (
    FORMATS,
    MARK,
    arrow,
    documents,
    documents_in_parts,
    jsonl,
    load,
    parquet,
    records,
    refusal,
    saved,
)
from tokenmill.corpus.formats import compression_of, format_of
from tokenmill.corpus.readers import streams
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import Condition, ReadOptions

TEXTS = ["first", *awkward_texts(5, 60), "WARC/1.0\r\n\r\n", "last"]
PAGES = [
    ("https://me@Mill.example:8080/a?b", "The weir.\nA sluice.\n", "eng,deu"),
    ("http://[broken/", "Die Mühle", "deu,eng"),
    ("http://example.org/", "", "eng"),
    ("http://example.org/bad", b"\xff", "eng"),
    ("http://example.org/last", "The wheel", ""),
]
ARCHIVES = {
    "a.tar": tarred,
    "a.TGZ": partial(tarred, compression="gz"),
    "a.jsonl.tar.bz2": partial(tarred, compression="bz2"),
    "subset00_data.xz": partial(tarred, compression="xz"),
    "a.zip": zipped,
}
READING = {"separator": MARK, "quoting": "spreadsheet"}


@pytest.mark.parametrize("name", ["a.warc.wet", "a.warc.wet.gz"])
def test_a_wet_file_has_a_document_for_each_page(tmp_path, name):
    data = wet([("http://a/", text, "eng") for text in TEXTS], compress=name.endswith("gz"))
    source = saved(tmp_path / name, data * 2)
    assert documents(source, ReadOptions()).texts == TEXTS * 2
    assert documents_in_parts(source, ReadOptions(), 3, tmp_path / "spool").texts == TEXTS * 2


def test_a_pages_fields_can_be_kept_and_tested(tmp_path):
    path, keep = tmp_path / "a.wet", ("url", "url_host", "date", "language")
    [batch] = read(saved(path, wet(PAGES)), ReadOptions(keep=keep, on_bad_row="skip"))
    assert (batch.rows.tolist(), batch.empty, batch.rejected) == (
        [0, 1, 4],
        1,
        [(3, "invalid UTF-8")],
    )
    assert {name: column.to_pylist() for name, column in batch.kept.items()} == {
        "url": [PAGES[row][0] for row in (0, 1, 4)],
        "url_host": ["mill.example", None, "example.org"],
        "date": ["2024-03-01T00:00:00Z"] * 3,
        "language": ["eng", "deu", None],
    }
    german = Condition("language", "in", ("deu",))
    assert documents(saved(path, wet(PAGES[1:2])), ReadOptions(where=(german,))).rows == [0]
    assert "'url_host'" in refusal(path, wet(PAGES), where=(Condition("host", "in", ("a",)),))
    found = load(path, wet(PAGES), max_document_size=10, on_bad_row="skip")
    assert (found.rows, found.rejected[0]) == ([1, 4], (0, "larger than max_document_size"))


def test_encoding_applies_to_the_pages_of_a_wet_file(tmp_path):
    data = wet([("http://a/", text, "deu") for text in ("Mühle".encode("cp1252"), b"\x81")])
    assert "Set `encoding`" in refusal(tmp_path / "a.wet", data)
    found = load(tmp_path / "a.wet", data, encoding="cp1252", on_bad_row="skip")
    assert (found.texts, found.rejected) == (["Mühle"], [(1, "invalid in the given encoding")])


def test_a_wet_file_that_is_cut_or_miscounted_is_an_error_even_under_skip(tmp_path):
    start, last = wet(PAGES[:1]), warc_record("conversion", "Ten bytes.")
    damaged = [start + last[:end] for end in range(1, len(last) - 4)]
    damaged += [start + last.replace(b": 10", size) + last for size in (b": 7", b": 17", b": x")]
    damaged += [start + b"WARC/1.0\r\nA: " + b"a" * 2**21 + last, b"words"]
    for data in damaged:
        assert "cut off" in refusal(tmp_path / "a.wet", data, on_bad_row="skip"), data


def test_a_warc_of_html_is_refused_and_a_wet_file_is_never_one_document(tmp_path):
    page = warc_record("response", "HTTP/1.1 200 OK\r\n\r\n<p>Hi", Target_URI="http://a/")
    assert "a WARC of HTML" in refusal(tmp_path / "a.warc.gz", gzip.compress(wet([]) + page))
    assert "`format: wet`" in refusal(tmp_path / "crawl-00", wet(PAGES[:2]))
    assert len(load(tmp_path / "crawl-00", wet(PAGES[:2]), format="wet").texts) == 2


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archives_members_are_read_like_files(tmp_path, name):
    files = {f"./data/{each}": write(records(TEXTS)) for each, write in FORMATS.items()}
    files |= {"inner.xz": tarred({"a.txt": b"within"}, "xz"), "b.zip": zipped({"a": b"too"})}
    files |= {"link.txt": None, "data/.git/HEAD": b"hidden", "__MACOSX/a.txt": b"\0" * 99}
    source, options = saved(tmp_path / name, ARCHIVES[name](files)), ReadOptions(**READING)
    expected = [*TEXTS * len(FORMATS), "within", "too"]
    assert documents(source, options) == (expected, list(range(len(expected))), 0, [])
    assert list(tmp_path.iterdir()) == [tmp_path / name]
    assert documents_in_parts(source, options, 4, tmp_path / "spool") == documents(source, options)


def test_an_error_names_the_member_and_members_chooses_among_them(tmp_path):
    path, rows = tmp_path / "a.tar", jsonl(records("ab")) + b"{\n"
    data = tarred({"x/1.jsonl": rows, "logo.png": b"\x89PNG", "x/2.jsonl": rows})
    assert "a.tar/x/1.jsonl, line 3: broken JSON" in refusal(path, data)
    assert "logo.png: an image, not text.\nLeave it out with `members`" in refusal(
        path, data, on_bad_row="skip"
    )
    found = load(path, data, on_bad_row="skip", members=("*.jsonl",))
    assert (found.rows, [row for row, _ in found.rejected]) == ([0, 1, 3, 4], [2, 5])
    assert "matches none" in refusal(path, data, members=("*.json",))
    assert "hidden" in refusal(path, tarred({".cache/a.txt": b"A tale"}))
    assert load(path, tarred({"wiki_00": jsonl(records("ab"))}), format="json").texts == ["a", "b"]


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_a_large_member_is_streamed_or_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(streams, "MEMBER_BYTES", 100_000)
    texts, write = [random.Random(n).randbytes(200).hex() for n in range(1000)], ARCHIVES[name]
    rows = jsonl(records(texts))
    assert (
        load(tmp_path / name, write({"a.jsonl": rows, "b.jl.gz": gzip.compress(rows)})).texts
        == texts * 2
    )
    table = {"a.parquet": FORMATS["whole.parquet"](records(texts))}
    assert "Extract it" in refusal(tmp_path / name, write(table))
    columns = {"a.json": json.dumps({"text": texts}).encode()}
    assert "Extract it" in refusal(tmp_path / name, write(columns), orient="columns")


def test_a_damaged_tar_or_zip_is_an_error_even_under_skip(tmp_path):
    files = {"a.txt": b"One tale. " * 9, "b.txt": b"Another tale. " * 9}
    tar, packed, zip_file = tarred(files), tarred(files, "gz"), zipped(files)
    inside = zip_file.index(b"b.txt") + 8
    damaged = [("a.tar", tar[:end]) for end in (0, 100, 550, 1024, 1100, 2048)]
    damaged += [("a.tar", tar.replace(b"b.txt", b"c.txt")), ("a.tar", tar * 2)]
    damaged += [("a.tgz", packed[:-4]), ("a.zip", zip_file[:-30])]
    damaged += [("a.zip", zip_file[:inside] + b"xx" + zip_file[inside + 2 :])]
    # The length of the first file's comment in the directory, which would swallow the second.
    length = zip_file.rindex(b"a.txt") - 14
    damaged += [("a.zip", zip_file[:length] + b"\x80" + zip_file[length + 1 :])]
    damaged += [("a.zip", zip_file + zipped({"c.txt": b"A third tale"}))]
    for name, data in damaged:
        assert "corrupt" in refusal(tmp_path / name, data, on_bad_row="skip")
    for _ in range(3):
        zip_file = zipped({"a.zip": zip_file})
    assert "nested over 3 deep" in refusal(tmp_path / "a.zip", zip_file)
    assert "an archive" in refusal(tmp_path / "letter.docx", zipped(files))


def test_backslashes_in_a_zip_separate_folders(tmp_path):
    files = {"d\\": b"", "d\\a.txt": b"a", "d\\.env": b"hidden", "d/b.txt": b"b"}
    for members in ((), ("d/*",)):
        found = load(tmp_path / "a.zip", zipped(files), members=members)
        assert (found.texts, found.rows) == (["a", "b"], [0, 1])


@pytest.mark.parametrize("offset, value", [(8, 1), (10, 9)], ids=["password", "deflate64"])
def test_a_sound_zip_that_cannot_be_read_is_not_called_corrupt(tmp_path, offset, value):
    data = bytearray(zipped({"a.txt": b"A tale"}))
    data[data.rindex(b"PK\x01\x02") + offset] = value
    assert "a password, or a compression" in refusal(tmp_path / "a.zip", bytes(data))


def test_the_cache_of_a_saved_data_set_is_not_read_from_an_archive(tmp_path):
    names = ["data-00000-of-00001", "cache-3f9a0c1d5b7e2468_00000_of_00002", "cache-hits"]
    files = {f"set/{name}.arrow": arrow(pa.table({"text": [name]})) for name in names}
    assert load(tmp_path / "a.tar", tarred(files)).texts == names[::2]


def test_a_members_name_cannot_break_an_errors_line(tmp_path):
    assert "a\\nb.jsonl, line 1" in refusal(tmp_path / "a.zip", zipped({"a\nb.jsonl": b"{x"}))


@pytest.mark.parametrize("name", ["a.tgz", "a.TXZ", "a.tbz2"])
def test_format_holds_for_the_members_of_a_tar_with_a_short_suffix(tmp_path, name):
    data = tarred({"part-0": FORMATS["whole.parquet"](records("ab"))}, compression_of(name))
    assert load(tmp_path / name, data, format="parquet").texts == ["a", "b"]


@pytest.mark.parametrize("name", FORMATS)
def test_format_overrules_a_files_name(tmp_path, name):
    ending = f".{name.rpartition('.')[2]}" if compression_of(name) else ""
    source = saved(tmp_path / f"wiki_00{ending}", FORMATS[name](records(TEXTS)))
    options = ReadOptions(format=format_of(name), **READING)
    assert documents(source, options).texts == TEXTS
    assert documents_in_parts(source, options, 3, tmp_path / "spool").texts == TEXTS


def test_format_text_takes_json_lines_as_they_stand(tmp_path):
    data = jsonl(records("ab"))
    assert load(tmp_path / "a.jsonl", data, format="text").texts == [data.decode()]


def _column_of(kind, write):
    def writer(rows):
        table = pa.Table.from_pylist(rows)
        return write(table.set_column(1, "meta", table["meta"].cast(kind)))

    return writer


WITH_FIELDS = {name: write for name, write in FORMATS.items() if name != "marked.txt"} | {
    "views.arrow": _column_of(pa.string_view(), arrow),
    "coded.parquet": _column_of(pa.dictionary(pa.int32(), pa.string()), parquet),
    "typed.parquet": _column_of(pa.json_(), parquet),
}


@pytest.mark.parametrize("name", WITH_FIELDS)
def test_a_field_reaches_into_a_string_of_json(tmp_path, name):
    metas = [
        {"lang": "en", "page": {"body": "One", "scores": [3]}},
        {"lang": ["de", "en"], "page": json.dumps({"body": "Two", "scores": [4.5]})},
        {"lang": "de", "page": {"body": "Drei", "scores": [5]}},
        {"page": {"body": "Four"}},
    ]
    strings = [*map(json.dumps, metas), "{'lang': 'en'}"]
    data = WITH_FIELDS[name]([{"text": "outer", "meta": each} for each in strings])
    path, reading = tmp_path / name, {"quoting": "spreadsheet", "on_bad_row": "skip"}
    where = Condition("meta.lang", "in", ("en",)), Condition("meta.page.scores.0", "min", (3,))
    options = ReadOptions(field="meta.page.body", where=where, keep=("meta.lang",), **reading)
    [batch] = read(saved(path, data), options)
    assert batch.texts.texts() == ["One", "Two"]
    assert batch.kept["meta.lang"].to_pylist() == ["en", '["de","en"]']
    assert batch.failed.counts == {"where.meta.lang.in": 2}
    assert [(row, reason[:11]) for row, reason in batch.rejected] == [(4, "broken JSON")]
    data = WITH_FIELDS[name]([{"text": "outer", "meta": each} for each in strings[:4]])
    typo = Condition("meta.lnag", "not", ("de",))
    assert "no row has the field" in refusal(path, data, where=(typo,), **reading)

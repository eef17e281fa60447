"""Parquet and Arrow: column types, bad cells and damage."""

import struct

import pyarrow as pa
import pytest

from support.saving import arrow, load, outcome, parquet, refusal
from tokenmill.corpus.discovery import find
from tokenmill.corpus.formats import is_data
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import ReadOptions

WRITERS = {"a.parquet": parquet, "a.arrow": lambda table: arrow(table, rows=10**6)}
# pyarrow cannot write a dictionary of these.
VIEWS_IN_PARQUET = ("a.parquet", pa.string_view())
each_writer = pytest.mark.parametrize(("name", "write"), WRITERS.items(), ids=list(WRITERS))


@each_writer
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()])
@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize("length", [1, 4000], ids=["row by row", "in bulk"])
def test_every_kind_of_string_column(tmp_path, name, write, kind, dictionary, length):
    words = ["é" * length, "", "b" * length]
    column = pa.array(words * 200, kind)
    if dictionary:
        values = pa.array(words, pa.string() if (name, kind) == VIEWS_IN_PARQUET else kind)
        column = pa.DictionaryArray.from_arrays(pa.array([0, 1, 2] * 200, pa.int8()), values)
    found = load(tmp_path / name, write(pa.table({"text": column})))
    assert found == (words[::2] * 200, [n for n in range(600) if n % 3 != 1], 200, [])


@each_writer
@pytest.mark.parametrize("columns", [{"text": pa.array([], pa.string())}, {"x": []}, {}])
def test_a_table_without_rows(tmp_path, name, write, columns):
    assert load(tmp_path / name, write(pa.table(columns))) == ([], [], 0, [])


@each_writer
@pytest.mark.parametrize("length", [1, 400_000], ids=["row by row", "in bulk"])
@pytest.mark.parametrize(
    ("cell", "reason"), [(None, "null instead of text"), (b"\xff", "invalid UTF-8")]
)
def test_a_bad_cell_spoils_its_own_row(tmp_path, name, write, length, cell, reason):
    column = pa.array([b"a" * length, cell, b"b" * length], pa.binary()).view(pa.string())
    data = write(pa.table({"text": column}))
    assert f"row 1: {reason}.\nFix the row" in refusal(tmp_path / name, data)
    found = load(tmp_path / name, data, on_bad_row="skip")
    assert found == (["a" * length, "b" * length], [0, 2], 0, [(1, reason)])


@each_writer
def test_numbers_are_not_text(tmp_path, name, write):
    assert "row 0: not a string" in refusal(tmp_path / name, write(pa.table({"text": [7]})))


@each_writer
def test_a_file_of_no_bytes_is_a_failed_download(tmp_path, name, write):
    assert "truncated" in refusal(tmp_path / name, b"", on_bad_row="skip")


def test_a_second_arrow_stream_is_not_passed_over(tmp_path):
    data = arrow(pa.table({"text": ["a"]}))
    assert "more after" in refusal(tmp_path / "a.arrow", data + data)


def test_a_wild_offset_is_an_error_and_no_crash(tmp_path):
    data = arrow(pa.table({"text": ["abc", "defg", "h"]}))
    data = data.replace(struct.pack("<4i", 0, 3, 7, 8), struct.pack("<4i", 0, 3, 2**30, 8))
    assert "corrupt" in refusal(tmp_path / "a.arrow", data, on_bad_row="skip")


def test_a_parquet_page_that_fails_its_checksum(tmp_path):
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    data = parquet(pa.table({"text": ["needle"]}), **options).replace(b"needle", b"noodle")
    assert "corrupt" in refusal(tmp_path / "a.parquet", data, on_bad_row="skip")


def test_a_folder_from_save_to_disk(tmp_path):
    import datasets

    texts, folder = [f"text {n}" for n in range(30)], str(tmp_path / "saved")
    rows = datasets.Dataset.from_dict({"text": texts})
    datasets.DatasetDict(train=rows).save_to_disk(folder, num_shards={"train": 3})
    # This leaves a cache file beside the rows.
    datasets.load_from_disk(folder).map(lambda row: {"text": "derived"})
    assert list(tmp_path.glob("saved/train/cache-*.arrow"))
    sources = find([folder], "files")
    assert [text for file in sources for text in outcome(read(file, ReadOptions())).texts] == texts


def test_elsewhere_the_same_names_are_data(tmp_path):
    for name in ("state.json", "cache-1.arrow"):
        (tmp_path / name).touch()
        assert is_data(str(tmp_path / name))

"""The one Parquet writer: its bytes follow from the rows alone, and no error of it is lost."""

import errno
import hashlib
import os
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest

from tokenmill.storage import tables
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Ragged

TEXTS = [f"text {number} " * (number % 7) for number in range(500)]


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(tables, "GROUP_VALUES", 1000)


def write(path, step, threads):
    with tables.write_table(path, tables.SAMPLE, threads=threads) as table:
        for start, stop in pairwise([*range(0, len(TEXTS), step), len(TEXTS)]):
            sources = tables.repeated("a", stop - start)
            table.write(Ragged.from_texts(TEXTS[start:stop]), sources, np.arange(start, stop))
    assert table.sha256.digest() == hashlib.sha256(path.read_bytes()).digest()
    return path.read_bytes(), table.content.hexdigest()


def test_neither_batches_nor_threads_show(tmp_path):
    path = tmp_path / "t.parquet"
    ((_, content),) = {write(path, step, threads) for step in (1, 33, 500) for threads in (1, 2)}
    assert pq.read_table(path)["text"].to_pylist() == TEXTS
    assert pq.read_metadata(path).num_row_groups > 10
    assert content == tables.content_sha256(path)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("row", [0, 250, 499])
def test_an_error_in_any_group_leaves_no_file(tmp_path, monkeypatch, threads, row):
    def write_table(self, table, rows):
        if row in table["row"].to_pylist():
            raise OSError("No space left on device")

    monkeypatch.setattr(pq.ParquetWriter, "write_table", write_table)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "t.parquet", 33, threads)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_that_only_the_sync_hears_of_leaves_no_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="Input/output"), atomic(tmp_path / "large") as file:
        file.write(bytes(20))
    assert not list(tmp_path.iterdir())

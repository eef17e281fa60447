"""Reading a remote Parquet file by ranges, with a server that is only a function."""

import random
from contextlib import contextmanager

import pytest

from support.saving import outcome, parquet, table
from tokenmill.corpus.readers import collect
from tokenmill.corpus.readers import parquet as reader
from tokenmill.corpus.remote import files
from tokenmill.corpus.remote.transfer import Response, Transfer
from tokenmill.corpus.source import Part, ReadOptions, Source

PIECE = 4096


@pytest.fixture
def serve(monkeypatch):
    """Gives a source for some bytes, and a list with the bytes taken of each request."""

    def serve(data, *, ignores_ranges=False):
        taken = []

        @contextmanager
        def request(span):
            first, last = (0, len(data)) if ignores_ranges else map(int, span[6:].split("-"))
            index, body = len(taken), data[first : last + 1]
            taken.append(0)

            def chunks():
                for at in range(0, len(body), PIECE):
                    taken[index] += len(body[at : at + PIECE])
                    yield body[at : at + PIECE]

            yield Response(first, len(data), chunks())

        monkeypatch.setattr(files, "transfer", lambda path, *span: Transfer(path, request, *span))
        return Source("a.parquet", "s3://b/a.parquet", len(data), ""), taken

    monkeypatch.setattr(files, "CHUNK", 1 << 16)
    monkeypatch.setattr(files, "WIDE_GAP", 200_000)
    monkeypatch.setattr(files, "NARROW_GAP", 50_000)
    return serve


def rows(count, unused):
    rng = random.Random(0)
    return [
        {"text": rng.randbytes(200).hex(), "x": rng.randbytes(unused), "n": n} for n in range(count)
    ]


@pytest.mark.parametrize(
    ("unused", "requests", "share"), [(100, 2, 1), (1000, 4, 0.9), (5000, 12, 0.1)]
)
def test_unused_columns_are_left_out_if_that_is_worth_the_requests(serve, unused, requests, share):
    written = rows(1000, unused)
    source, taken = serve(parquet(table(written), row_group_size=100))
    found = outcome(reader.read(source, ReadOptions(keep=("n",))))
    assert found.texts == [row["text"] for row in written]
    assert len(taken) <= requests
    assert sum(taken) <= share * source.size


def test_a_reader_that_stops_early_or_reads_a_part_fetches_little(serve, monkeypatch):
    monkeypatch.setattr(collect, "BATCH_BYTES", 500_000)
    written = rows(20_000, 10)
    source, taken = serve(parquet(table(written), row_group_size=2000))
    next(reader.read(source, ReadOptions()))
    assert sum(taken) < source.size / 5
    taken.clear()
    found = outcome(reader.read_part(source, ReadOptions(), Part(0, 1)))
    assert (len(found.texts), len(taken)) == (2000, 2)
    assert sum(taken) < source.size / 5


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_any_reads_give_the_files_bytes(serve, ignores_ranges):
    rng = random.Random(1)
    data = rng.randbytes(1_000_000)
    source, _ = serve(data, ignores_ranges=ignores_ranges)
    for _ in range(20):
        with files.RangedFile(source) as file:
            starts = rng.sample(range(len(data)), rng.randrange(8))
            file.expect((start, start + rng.randrange(1, 90_000)) for start in starts)
            for _ in range(15):
                at, size = file.seek(rng.randrange(len(data))), rng.randrange(100_000)
                assert file.read(size) == data[at : at + size]
                if rng.random() < 0.3:
                    file.release(rng.randrange(len(data)))

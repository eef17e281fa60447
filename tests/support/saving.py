"""Saving documents with other people's writers, and reading them back with ours."""

import bz2
import csv
import gzip
import io
import json
import lzma
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd

from tokenmill.corpus.readers import read as reader
from tokenmill.corpus.readers.read import parsed, read
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.errors import TokenmillError

MARK = "<|next|>"
PACKERS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}


def records(texts):
    return [{"id": index, "text": text} for index, text in enumerate(texts)]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def delimited(rows, **dialect):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def arrow(table, new=pa.ipc.new_stream, rows=50, **options):
    file = io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return file.getvalue()


table = pa.Table.from_pylist
FORMATS = {
    "lines.jsonl": jsonl,
    "lines.NDJSON": jsonl,
    "lines.json.gz": lambda rows: gzip.compress(jsonl(rows)),
    "lines.jsonl.zst": lambda rows: zstd.compress(jsonl(rows)),
    "array.json": lambda rows: json.dumps(rows).encode(),
    "indented.JSON.XZ": lambda rows: lzma.compress(json.dumps(rows, indent=2).encode()),
    "objects.json": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows).encode(),
    "commas.csv": delimited,
    "semicolons.csv.bz2": lambda rows: bz2.compress(delimited(rows, delimiter=";")),
    "tabs.tsv": lambda rows: delimited(rows, delimiter="\t"),
    "groups.parquet": lambda rows: parquet(table(rows), row_group_size=10),
    "whole.parquet": lambda rows: parquet(table(rows)),
    "stream.arrow": lambda rows: arrow(table(rows)),
    "file.feather": lambda rows: arrow(table(rows), pa.ipc.new_file, compression="zstd"),
    "marked.txt": lambda rows: "".join(row["text"] + MARK for row in rows).encode(),
}


class Outcome(NamedTuple):
    texts: list
    rows: list
    empty: int
    rejected: list


def outcome(batches):
    """A conversation comes out as a list of (role, text)."""
    texts, rows, empty, rejected = [], [], 0, []
    for batch in batches:
        found = batch.texts.texts()
        if batch.turns is not None:
            roles = [message["role"] for talk in batch.conversations for message in talk.messages]
            messages = list(zip(roles, found, strict=True))
            found = [messages[a:b] for a, b in zip(batch.turns, batch.turns[1:], strict=False)]
        texts += found
        rows += batch.rows.tolist()
        empty += batch.empty
        rejected += map(tuple, batch.rejected)
    # Nothing lost, nothing doubled.
    numbered = rows + [row for row, _ in rejected]
    assert len(set(numbered)) == len(numbered)
    assert max(numbered, default=-1) < len(numbered) + empty
    return Outcome(texts, rows, empty, rejected)


def saved(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return Source(path.name, str(path), path.stat().st_size, "")


def load(path, data, **reading):
    return outcome(read(saved(path, data), ReadOptions(**reading)))


def refusal(path, data, **reading):
    """The message, which must name the file and be short."""
    with pytest.raises(TokenmillError) as caught:
        load(path, data, **reading)
    message = str(caught.value)
    assert str(path) in message
    assert message.count("\n") <= 1
    return message


def read_part(source, reading, part, spool):
    return parsed(reader.read_part(source, reading, part, spool))


# A new process can call these two by name.
def documents(source, reading):
    return outcome(read(source, reading))


def documents_in_parts(source, reading, count, spool):
    parts = reader.cut(source, reading, count, spool)
    return outcome(batch for part in parts for batch in read_part(source, reading, part, spool))

"""A file's batches, unpacked once into Arrow so that many jobs can each read a stretch of rows.

The spool is Arrow's stream format with its index (the IPC file format). Each record batch has a
row for each document, and as metadata the account of the other rows and a checksum.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from tokenmill.corpus.batch import DocumentBatch, Rejected
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.source import Part, ReadOptions
from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged, offsets_of, to_arrow, to_numpy


class _Account(msgspec.Struct):
    """What a batch holds besides its columns."""

    stop: int  # the row after its last
    conversations: list[Conversation]
    empty: int
    filtered: int
    rejected: list[Rejected]
    warnings: dict[str, str]


def write(
    file: BinaryIO, batches: Iterable[DocumentBatch], options: ReadOptions, count: int
) -> list[Part]:
    """Fill the spool, and return `count` parts with near-equal text."""
    columns = [("row", pa.int64()), ("texts", pa.list_(pa.string()))]
    schema = pa.schema([*columns, *((f"kept.{name}", pa.string()) for name in options.keep)])
    packing = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", -1), use_threads=False)
    weights, stop = [0], 0
    with pa.ipc.new_file(file, schema, options=packing) as writer:
        for batch in batches:
            stop += batch.rows_read
            writer.write_batch(*_to_arrow(batch, schema, stop))
            weights.append(weights[-1] + int(_weights(batch)[-1]))
    starts = [(0, 0), *[(stop, 0)] * (count - 1)]  # of each part: its first row, and that's batch
    spool = _open(file)
    for part in range(1, count if weights[-1] else 0):
        # A part starts with the document that holds this byte, in whichever batch that fell.
        target = weights[-1] * part // count
        index = bisect_right(weights, target) - 1
        batch, _ = _load(spool, index, options)
        document = np.searchsorted(_weights(batch), target - weights[index], "right") - 1
        starts[part] = int(batch.rows[document]), index
    return [Part(a[0], b[0], spool_batch=a[1]) for a, b in pairwise([*starts, (stop, 0)])]


def read(path: Path, options: ReadOptions, part: Part) -> Iterator[DocumentBatch]:
    """The part's rows. Of a batch that parts share, the last one gets the counts and warnings."""
    start, index = part.start, part.spool_batch or 0
    try:
        with path.open("rb") as file:
            spool = _open(file)
            while start < part.stop:
                batch, stop = _load(spool, index, options)
                rejected = [entry for entry in batch.rejected if start <= entry.row < part.stop]
                own = batch.select((batch.rows >= start) & (batch.rows < part.stop))
                if stop <= part.stop:
                    own.empty, own.filtered = batch.empty, batch.filtered
                    own.warnings = batch.warnings
                yield replace(own, rejected=rejected)
                start, index = stop, index + 1
    except (pa.ArrowException, OSError, ValueError):
        raise TokenmillError(f"{path} is damaged: delete it and run again.") from None


def _open(file: BinaryIO) -> Any:
    return pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))


def _weights(batch: DocumentBatch) -> Array:
    """Offsets of the documents' text, with one more for each so that none weighs nothing."""
    bounds = batch.texts.offsets if batch.turns is None else batch.texts.offsets[batch.turns]
    return offsets_of(np.diff(bounds) + 1)


def _to_arrow(
    batch: DocumentBatch, schema: pa.Schema, stop: int
) -> tuple[pa.RecordBatch, dict[bytes, bytes]]:
    turns = np.arange(len(batch.rows) + 1) if batch.turns is None else batch.turns
    texts = pa.ListArray.from_arrays(to_arrow(turns.astype(np.int32)), batch.texts.to_strings())
    table = pa.record_batch([to_arrow(batch.rows), texts, *batch.kept.values()], schema)
    account = msgspec.json.encode(
        _Account(
            stop, batch.conversations, batch.empty, batch.filtered, batch.rejected, batch.warnings
        )
    )
    return table, {b"account": account, b"checksum": _checksum(table, account)}


def _load(spool: Any, index: int, options: ReadOptions) -> tuple[DocumentBatch, int]:
    """A batch, and the row after its last."""
    table, metadata = spool.get_batch_with_custom_metadata(index)
    table.validate()
    stored = (metadata or {}).get(b"account", b"")
    if not stored or metadata.get(b"checksum") != _checksum(table, stored):
        raise OSError("wrong checksum")
    account = msgspec.json.decode(stored, type=_Account)
    rows, texts, *kept = table.columns
    return DocumentBatch(
        to_numpy(rows),
        Ragged.from_arrow(texts.values),
        to_numpy(texts.offsets).astype(np.int64) if options.kind == "chat" else None,
        account.conversations,
        account.empty,
        account.rejected,
        account.warnings,
        account.filtered,
        dict(zip(options.keep, kept, strict=True)),
    ), account.stop


def _checksum(table: pa.RecordBatch, account: bytes) -> bytes:
    """A hash of the batch. Arrow has none, and a changed byte would pass as text."""
    digest = xxh3_64(account)
    digest.update(table.serialize())
    return digest.hexdigest().encode()

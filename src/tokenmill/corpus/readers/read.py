"""Reading any input file as batches of documents, whole or in parts that jobs read side by side.

A file that cannot be entered in the middle is read once into a spool, an Arrow IPC file. Each of
its record batches has a row a document, with the other rows' fates and a checksum as metadata.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from tokenmill.corpus.batch import DocumentBatch, Failures, Rejected
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.formats import FORMATS, format_of
from tokenmill.corpus.readers.json_rows import RawLines
from tokenmill.corpus.readers.streams import IsTar
from tokenmill.corpus.source import Part, ReadOptions, Source
from tokenmill.errors import TokenmillError
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array, Ragged, offsets_of, to_arrow, to_numpy

# What a reader yields at a time.
Chunk: TypeAlias = DocumentBatch | RawLines


def reader_of(path: str, options: ReadOptions) -> ModuleType:
    """Return the file's reader. It is imported late, so a job pays only for its own formats.

    Its `read` yields the chunks in order. If rows have fields, `preview` yields the rows whole for
    `tokenmill init`. One that can start in the middle of a file also has `cut` and `read_part`.
    """
    return import_module(f"{__package__}.{FORMATS[format_of(path, options.format)].reader}")


def chunks(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the file's rows in order. Some may be raw, for another process to parse."""
    try:
        yield from reader_of(source.path, options).read(source, options)
    except IsTar:
        yield from import_module(f"{__package__}.archive").read(source, options)


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the file's documents in order, with the counts of the rows that gave none."""
    return parsed(chunks(source, options))


def parsed(chunks: Iterable[Chunk]) -> Iterator[DocumentBatch]:
    """Yield the chunks as batches, parsing those that are raw."""
    for chunk in chunks:
        yield from [chunk] if isinstance(chunk, DocumentBatch) else chunk.parse()


def cut(source: Source, options: ReadOptions, count: int, spool_path: Path) -> list[Part]:
    """Cut a file into `count` consecutive parts. The spool stays empty if it is not needed."""
    reader, parts = reader_of(source.path, options), None
    with atomic(spool_path) as file:
        if hasattr(reader, "cut"):
            with suppress(IsTar):
                parts = reader.cut(source, options, count)
        return parts or _write_spool(file, read(source, options), options, count)


def read_part(
    source: Source, options: ReadOptions, part: Part, spool_path: Path
) -> Iterator[Chunk]:
    """Yield one part's rows. If `part.spool_batch` is set, the file itself is not opened."""
    if part.spool_batch is not None:
        yield from _read_spool(spool_path, options, part)
    else:
        yield from reader_of(source.path, options).read_part(source, options, part)


class _Metadata(msgspec.Struct):
    """What a batch has besides its columns."""

    stop: int  # the row after its last
    conversations: list[Conversation]
    empty: int
    failed: dict[str, int]
    rejected: list[Rejected]


def _write_spool(
    file: BinaryIO, batches: Iterable[DocumentBatch], options: ReadOptions, count: int
) -> list[Part]:
    """Fill the spool, and return `count` parts with near-equal text."""
    columns = [("row", pa.int64()), ("texts", pa.list_(pa.string()))]
    schema = pa.schema([*columns, *((f"kept.{name}", pa.string()) for name in options.keep)])
    writing = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", -1), use_threads=False)
    weights, stop = [0], 0
    with pa.ipc.new_file(file, schema, options=writing) as writer:
        for batch in batches:
            stop += batch.rows_read
            writer.write_batch(*_to_arrow(batch, schema, stop))
            weights.append(weights[-1] + int(_weights(batch)[-1]))
    # Each part's first row, and that row's batch.
    starts = [(0, 0), *[(stop, 0)] * (count - 1)]
    spool = _open(file)
    for part in range(1, count if weights[-1] else 0):
        # A part starts with the document that contains this byte.
        target = weights[-1] * part // count
        index = bisect_right(weights, target) - 1
        batch, _ = _load(spool, index, options)
        document = np.searchsorted(_weights(batch), target - weights[index], "right") - 1
        starts[part] = int(batch.rows[document]), index
    return [Part(a[0], b[0], spool_batch=a[1]) for a, b in pairwise([*starts, (stop, 0)])]


def _read_spool(path: Path, options: ReadOptions, part: Part) -> Iterator[DocumentBatch]:
    """Yield the part's rows. Where parts share a batch, the last one gets its counts."""
    start, index = part.start, part.spool_batch or 0
    try:
        with path.open("rb") as file:
            spool = _open(file)
            while start < part.stop:
                batch, stop = _load(spool, index, options)
                rejected = [entry for entry in batch.rejected if start <= entry.row < part.stop]
                own = batch.select((batch.rows >= start) & (batch.rows < part.stop))
                if stop <= part.stop:
                    own.empty, own.failed = batch.empty, batch.failed
                yield replace(own, rejected=rejected)
                start, index = stop, index + 1
    except (pa.ArrowException, OSError, ValueError, KeyError):
        raise TokenmillError(f"{path} is damaged: delete it and run again.") from None


def _open(file: BinaryIO) -> Any:
    return pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))


def _weights(batch: DocumentBatch) -> Array:
    """Return the offsets of the documents' text, with a byte added so that none is empty."""
    bounds = batch.texts.offsets if batch.turns is None else batch.texts.offsets[batch.turns]
    return offsets_of(np.diff(bounds) + 1)


def _to_arrow(
    batch: DocumentBatch, schema: pa.Schema, stop: int
) -> tuple[pa.RecordBatch, dict[bytes, bytes]]:
    turns = np.arange(len(batch.rows) + 1) if batch.turns is None else batch.turns
    texts = pa.ListArray.from_arrays(to_arrow(turns.astype(np.int32)), batch.texts.to_strings())
    table = pa.record_batch([to_arrow(batch.rows), texts, *batch.kept.values()], schema)
    account = msgspec.json.encode(
        _Metadata(stop, batch.conversations, batch.empty, dict(batch.failed.counts), batch.rejected)
    )
    return table, {b"account": account, b"checksum": _checksum(table, account)}


def _load(spool: Any, index: int, options: ReadOptions) -> tuple[DocumentBatch, int]:
    """Return a batch of the spool, and the row after its last."""
    table, metadata = spool.get_batch_with_custom_metadata(index)
    table.validate()
    stored = (metadata or {}).get(b"account", b"")
    if not stored or metadata.get(b"checksum") != _checksum(table, stored):
        raise OSError("wrong checksum")
    account = msgspec.json.decode(stored, type=_Metadata)
    rows, texts = table.columns[:2]
    return DocumentBatch(
        to_numpy(rows),
        Ragged.from_arrow(texts.values),
        to_numpy(texts.offsets).astype(np.int64) if options.kind == "chat" else None,
        account.conversations,
        empty=account.empty,
        rejected=account.rejected,
        failed=Failures(Counter(account.failed)),
        kept={name: table[f"kept.{name}"] for name in options.keep},
    ), account.stop


def _checksum(table: pa.RecordBatch, account: bytes) -> bytes:
    """Hash the batch. Arrow has no checksum, so a changed byte would be read as text."""
    digest = xxh3_64(account)
    digest.update(table.serialize())
    return digest.hexdigest().encode()

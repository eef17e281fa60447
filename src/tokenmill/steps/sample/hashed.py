"""The documents with the lowest hashes in a whole register, each distinct text once.

Candidates wait in a scratch file. Memory holds a small entry for each, and those that can no
longer be among the lowest are dropped as reading goes on.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.documents import DocumentFilter, DocumentStream, text_hashes
from tokenmill.process_pool import ProcessPool
from tokenmill.storage.ragged import Array, Ragged

# `check` is a second hash, which tells apart different texts that share the first.
_ENTRY = np.dtype(
    [("hash", "u8"), ("check", "u8")]
    + [(name, "i8") for name in ("size", "source", "row", "start", "stop")]
)
_BATCH_BYTES = 4 << 20


def in_hashed_order(
    stream: DocumentStream, pool: ProcessPool[DocumentFilter], budget: int, seed: int, folder: Path
) -> Iterator[tuple[Ragged, Ragged, Array]]:
    """Yield the training texts with the lowest hashes, with the source and the row of each."""
    # The scratch file is beside the results, because /tmp is often small or held in memory.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        lowest = _Lowest(budget, seed + 1, scratch)
        for _, batch, held_out in stream.texts(pool):
            lowest.offer(batch, ~held_out, len(stream.fates) - 1)
        entries = lowest.prune()
        scratch.flush()
        names = Ragged.from_texts(list(stream.fates))
        steps = np.cumsum(entries["size"]) // _BATCH_BYTES
        for some in np.split(entries, np.flatnonzero(np.diff(steps)) + 1):
            yield _fetch(some, scratch, names)


class _Lowest:
    """The documents with the lowest hashes so far, enough of them to fill the budget."""

    def __init__(self, budget: int, seed: int, scratch: IO[bytes]) -> None:
        self._budget, self._seed, self._scratch = budget, seed, scratch
        self._entries: list[Array] = [np.empty(0, _ENTRY)]
        self._added = 0
        self._ceiling = np.uint64(2**64 - 1)

    def offer(self, batch: DocumentBatch, training: Array, source: int) -> None:
        """Take in those documents of the mask `training` that may still be among the lowest."""
        keys = text_hashes(batch, self._seed)
        wanted = (keys <= self._ceiling) & training
        found = [
            self._keep(batch, document, keys[document], source)
            for document in np.flatnonzero(wanted).tolist()
        ]
        if found:
            self._entries.append(np.array(found, _ENTRY))
            self._added += int(self._entries[-1]["size"].sum())
        if self._added > self._budget // 2:
            self.prune()

    def prune(self) -> Array:
        """Sort the entries, and keep the first of equal texts, up to the one past the budget."""
        entries = np.concatenate(self._entries)
        entries = entries[np.lexsort((entries["check"], entries["hash"]))]
        identity = entries[["hash", "check"]]
        entries = np.append(entries[:1], entries[1:][identity[1:] != identity[:-1]])
        last = int(np.searchsorted(np.cumsum(entries["size"]), self._budget))
        if last < len(entries):
            self._ceiling = entries["hash"][last]
        self._entries, self._added = [entries[: last + 1]], 0
        return self._entries[0]

    def _keep(self, batch: DocumentBatch, index: int, key: int, source: int) -> tuple[int, ...]:
        first, last = (index, index + 1) if batch.turns is None else batch.turns[index : index + 2]
        texts = batch.texts.slice(first, last)
        data = msgspec.msgpack.encode(texts.views())
        start = self._scratch.tell()
        stop = start + self._scratch.write(data)
        row = int(batch.rows[index])
        return key, xxh3_64_intdigest(data), len(texts.values), source, row, start, stop


def _fetch(entries: Array, scratch: IO[bytes], names: Ragged) -> tuple[Ragged, Ragged, Array]:
    documents = [
        msgspec.msgpack.decode(os.pread(scratch.fileno(), stop - start, start))
        for start, stop in entries[["start", "stop"]].tolist()
    ]
    each = np.repeat(entries, list(map(len, documents)))
    texts = Ragged.from_bytes([text for document in documents for text in document])
    return texts, names.take(each["source"]), each["row"]

"""Sorting documents by position on disk: partition them into buckets, then sort each bucket.

Every step keeps equal positions in the order of their arrival, so the stream does not depend
on the limits below.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.steps.pack.documents import OVERHEAD, Documents, Gathered, read_blocks, write_block
from tokenmill.steps.pack.specs import Bucket, BucketSize, ScatterResult
from tokenmill.storage.ragged import Array, offsets_of
from tokenmill.tasks import TaskContext

PARTITION_MEMORY = 32 << 20  # gathered before partitioning, so that blocks are not tiny
SORT_MEMORY = 160 << 20  # a larger bucket is partitioned again; sorting holds all of it
BATCH_TOKENS = 1 << 20
MAX_FILES = 128


def edges(count: int) -> Array:
    """The position at which each bucket but the first starts."""
    return np.arange(1, count) / count


class Partitioner:
    """Appends each document to the file for its position.

    After its own documents, a file gets the next `lookahead` tokens of each flush. Once sorted,
    a bucket then runs on into the true start of the next ones, and so can finish its last row.
    """

    def __init__(self, files: Sequence[IO[bytes]], edges: Array, lookahead: int = 0) -> None:
        self._files, self._edges, self._lookahead = files, edges, lookahead
        self._pending: list[Documents] = []
        self._memory = 0
        self.sizes = [BucketSize() for _ in files]
        self.ranges = [(np.inf, -np.inf)] * len(files)

    def add(self, documents: Documents) -> None:
        self._pending.append(documents)
        self._memory += documents.memory
        if self._memory >= PARTITION_MEMORY:
            self.flush()

    def flush(self) -> None:
        if not self._memory:
            return
        gathered = Gathered(self._pending)
        self._pending, self._memory = [], 0
        order = np.argsort(gathered.tags["position"], kind="stable")
        positions, offsets = gathered.tags["position"][order], offsets_of(gathered.lengths[order])
        stops = [*np.searchsorted(positions, self._edges).tolist(), len(order)]
        for number, (start, stop) in enumerate(pairwise([0, *stops])):
            tokens = int(offsets[stop] - offsets[start])
            self.sizes[number].documents += stop - start
            self.sizes[number].tokens += tokens
            end = np.searchsorted(offsets, offsets[stop] + self._lookahead)
            self._write(number, _batches(gathered, order[start:end]), tokens + self._lookahead)

    def _write(self, number: int, batches: Iterable[Documents], tokens: int) -> None:
        """The first so many tokens."""
        for batch in batches:
            block = batch if batch.tokens <= tokens else batch.cut_at(tokens)[0]
            write_block(self._files[number], block)
            tokens -= block.tokens
            (low, high), positions = self.ranges[number], block.tags["position"]
            self.ranges[number] = min(low, positions[0]), max(high, positions[-1])


def sizes(context: TaskContext, bucket: Bucket) -> list[BucketSize]:
    """What each bucket of this one's split holds."""
    parts = [
        each[bucket.split].buckets for each in context.results("counts", dict[str, ScatterResult])
    ]
    return [
        BucketSize(sum(part.documents for part in column), sum(part.tokens for part in column))
        for column in zip(*parts, strict=True)
    ]


def stream(context: TaskContext, bucket: Bucket, *, lookahead: bool = False) -> Iterator[Documents]:
    """A bucket's documents in order, in batches."""
    paths = context.inputs("bucket")
    size = sizes(context, bucket)[bucket.number]
    memory = sum(path.stat().st_size for path in paths) + OVERHEAD * size.documents
    low, high = bucket.number / bucket.count, (bucket.number + 1) / bucket.count
    end = np.inf if bucket.number + 1 == bucket.count else high
    tokens = 0
    for batch in _sort(_read(paths), memory, low, high, paths[0].parent):
        own = batch.slice(0, int(np.searchsorted(batch.tags["position"], end)))
        tokens += own.tokens
        yield batch if lookahead else own
    if tokens != size.tokens:
        raise TokenmillError(
            f"{paths[0].parent} holds {tokens:,} tokens where {size.tokens:,} were written. "
            "Delete that folder and run again."
        )


def _read(paths: list[Path]) -> Iterator[Documents]:
    for path in paths:
        with path.open("rb") as file:
            yield from read_blocks(file)


def _sort(
    blocks: Iterable[Documents], memory: int, low: float, high: float, folder: Path
) -> Iterator[Documents]:
    if memory <= SORT_MEMORY or low >= high:
        yield from _sort_in_memory(blocks)
        return
    count = min(MAX_FILES, 2 * memory // SORT_MEMORY)
    # Above `low`, so that every round parts at least the first document from the last.
    inner = np.maximum(np.linspace(low, high, count + 1)[1:-1], np.nextafter(low, np.inf))
    with ExitStack() as stack:
        # Beside the bucket, since /tmp is often small. They have no names, so no kill leaves any.
        files = [stack.enter_context(TemporaryFile(dir=folder)) for _ in range(count)]
        partitioner = Partitioner(files, inner)
        for block in blocks:
            partitioner.add(block)
        partitioner.flush()
        for file, size, (first, last) in zip(
            files, partitioner.sizes, partitioner.ranges, strict=True
        ):
            memory = file.tell() + OVERHEAD * size.documents
            yield from _sort(read_blocks(file), memory, first, last, folder)
            file.close()


def _sort_in_memory(blocks: Iterable[Documents]) -> Iterator[Documents]:
    if parts := list(blocks):
        gathered = Gathered(parts)
        yield from _batches(gathered, np.argsort(gathered.tags["position"], kind="stable"))


def _batches(gathered: Gathered, order: Array) -> Iterator[Documents]:
    """These documents, in batches that are small enough to reuse one another's memory."""
    batches = np.cumsum(gathered.lengths[order]) // BATCH_TOKENS
    for indices in np.split(order, np.flatnonzero(np.diff(batches)) + 1) if len(order) else ():
        yield gathered.take(indices)

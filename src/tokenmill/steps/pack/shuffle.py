"""Sorting documents by position on disk: partition them into buckets, then sort each bucket.

Every step keeps equal positions in the order of their arrival, so the stream does not depend
on the memory limits below.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.steps.pack.limits import PARTITION_MEMORY
from tokenmill.steps.pack.specs import Bucket, BucketSize, ScatterResult
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tasks import TaskContext

# `position`, from 0 to 1, is a document's place in the stream. `offset` is where a piece of a
# document starts in it.
TAG = np.dtype(
    [("position", "<f8"), ("epoch", "<i8"), ("source", "<i4"), ("row", "<i8"), ("offset", "<i8")]
)
# The memory that sorting takes for each document, beside its ids.
OVERHEAD = 300

SORT_MEMORY = 160 << 20  # a larger bucket is partitioned again; sorting holds all of it
BATCH_TOKENS = 1 << 20
MAX_FILES = 128


class DocumentBatch(NamedTuple):
    """Documents, or pieces of them: their ids, any masks, and a `TAG` for each."""

    ids: Ragged
    masks: Ragged | None
    tags: Array

    @classmethod
    def concatenate(cls, parts: Sequence["DocumentBatch"]) -> "DocumentBatch":
        """Join batches into one, in order."""
        masks = [part.masks for part in parts if part.masks is not None]
        return cls(
            Ragged.concatenate([part.ids for part in parts]),
            Ragged.concatenate(masks) if masks else None,
            np.concatenate([part.tags for part in parts]),
        )

    @property
    def rows(self) -> int:
        """The number of documents."""
        return len(self.tags)

    @property
    def tokens(self) -> int:
        """The number of ids in all documents."""
        return len(self.ids.values)

    @property
    def memory(self) -> int:
        """The bytes that sorting this batch takes."""
        masks = 0 if self.masks is None else self.tokens
        return self.ids.values.nbytes + masks + OVERHEAD * self.rows

    def slice(self, start: int, stop: int) -> "DocumentBatch":
        """Documents `start` to `stop`, without a copy."""
        masks = None if self.masks is None else self.masks.slice(start, stop)
        return DocumentBatch(self.ids.slice(start, stop), masks, self.tags[start:stop])

    def take(self, indices: Array) -> "DocumentBatch":
        """The documents at these indices, in that order."""
        masks = None if self.masks is None else self.masks.take(indices)
        return DocumentBatch(self.ids.take(indices), masks, self.tags[indices])

    def cut(self, points: Array) -> "DocumentBatch":
        """The same tokens as pieces, with a further boundary before each of these tokens."""
        bounds = np.sort(np.concatenate([self.ids.offsets, points]))
        bounds = bounds[np.append(True, bounds[1:] != bounds[:-1])]
        parents = np.searchsorted(self.ids.offsets, bounds[:-1], "right") - 1
        tags = self.tags[parents]
        tags["offset"] += bounds[:-1] - self.ids.offsets[parents]
        masks = None if self.masks is None else Ragged(self.masks.values, bounds)
        return DocumentBatch(Ragged(self.ids.values, bounds), masks, tags)

    def cut_at(self, tokens: int) -> tuple["DocumentBatch", "DocumentBatch"]:
        """The first `tokens` tokens, and the rest."""
        tokens = min(tokens, self.tokens)
        pieces = self.cut(np.array([tokens]))
        middle = int(np.searchsorted(pieces.ids.offsets, tokens))
        return pieces.slice(0, middle), pieces.slice(middle, pieces.rows)


class Gathered:
    """Batches of documents, numbered as if they were joined. Joining would copy every token."""

    def __init__(self, parts: Sequence[DocumentBatch]) -> None:
        self._parts = parts
        self.tags = np.concatenate([part.tags for part in parts])
        self.lengths = np.concatenate([part.ids.lengths for part in parts])
        self._starts = np.concatenate([part.ids.offsets[:-1] for part in parts])
        self._part_of = np.repeat(np.arange(len(parts)), [part.rows for part in parts])

    def take(self, indices: Array) -> DocumentBatch:
        """Copy the documents at these indices into one batch."""
        ids = self._take([part.ids for part in self._parts], indices)
        masks = [part.masks for part in self._parts if part.masks is not None]
        return DocumentBatch(ids, self._take(masks, indices) if masks else None, self.tags[indices])

    def _take(self, column: list[Ragged], indices: Array) -> Ragged:
        values = [part.values.data for part in column]
        starts, lengths = self._starts[indices], self.lengths[indices]
        places = (each.tolist() for each in (self._part_of[indices], starts, starts + lengths))
        rows = [values[part][start:stop] for part, start, stop in zip(*places, strict=True)]
        return Ragged(np.frombuffer(b"".join(rows), column[0].values.dtype), offsets_of(lengths))


def write_arrays(file: IO[bytes], *arrays: Array) -> None:
    """Append arrays to a file, for `read_arrays`."""
    for array in arrays:
        np.lib.format.write_array(file, array, allow_pickle=False)


def read_arrays(file: IO[bytes], count: int) -> Iterator[list[Array]]:
    """All of a file's arrays, `count` at a time."""
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        yield [np.lib.format.read_array(file) for _ in range(count)]


def write_block(file: IO[bytes], block: DocumentBatch) -> None:
    """Append a batch to a bucket's file."""
    masks = np.empty(0, np.uint8) if block.masks is None else block.masks.values
    write_arrays(file, block.ids.lengths, block.ids.values, masks, block.tags.view(np.uint8))


def read_blocks(file: IO[bytes]) -> Iterator[DocumentBatch]:
    """Read back the batches that `write_block` wrote."""
    for lengths, ids, masks, tags in read_arrays(file, 4):
        offsets = offsets_of(lengths)
        flags = Ragged(masks, offsets) if len(masks) else None
        yield DocumentBatch(Ragged(ids, offsets), flags, tags.view(TAG))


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
        self._pending: list[DocumentBatch] = []
        self._memory = 0
        self.sizes = [BucketSize() for _ in files]
        self.ranges = [(np.inf, -np.inf)] * len(files)

    def add(self, documents: DocumentBatch) -> None:
        """Take a batch, and flush once enough have gathered."""
        self._pending.append(documents)
        self._memory += documents.memory
        if self._memory >= PARTITION_MEMORY:
            self.flush()

    def flush(self) -> None:
        """Sort the gathered documents, and append each to its file."""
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

    def _write(self, number: int, batches: Iterable[DocumentBatch], tokens: int) -> None:
        """Append the first `tokens` tokens of these batches to file `number`."""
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


def stream(
    context: TaskContext, bucket: Bucket, *, lookahead: bool = False
) -> Iterator[DocumentBatch]:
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


def _read(paths: list[Path]) -> Iterator[DocumentBatch]:
    for path in paths:
        with path.open("rb") as file:
            yield from read_blocks(file)


def _sort(
    blocks: Iterable[DocumentBatch], memory: int, low: float, high: float, folder: Path
) -> Iterator[DocumentBatch]:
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


def _sort_in_memory(blocks: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
    if parts := list(blocks):
        gathered = Gathered(parts)
        yield from _batches(gathered, np.argsort(gathered.tags["position"], kind="stable"))


def _batches(gathered: Gathered, order: Array) -> Iterator[DocumentBatch]:
    """These documents, in batches that are small enough to reuse one another's memory."""
    batches = np.cumsum(gathered.lengths[order]) // BATCH_TOKENS
    for indices in np.split(order, np.flatnonzero(np.diff(batches)) + 1) if len(order) else ():
        yield gathered.take(indices)

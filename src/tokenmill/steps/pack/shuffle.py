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
from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.steps.pack.limits import PARTITION_MEMORY
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tasks import TaskContext

# `position`, from 0 to 1, is a document's place in the stream. `offset` is where a piece of a
# document starts in it.
TAG = np.dtype(
    [("position", "<f8"), ("epoch", "<i8"), ("source", "<i4"), ("row", "<i8"), ("offset", "<i8")]
)
# The memory that sorting takes for each document, beside its ids.
OVERHEAD = 300

SORT_MEMORY = 160 << 20  # a larger bucket is partitioned again; sorting holds it twice
BATCH_TOKENS = 1 << 20
MAX_FILES = 128


class ScatterResult(Struct):
    """What a task of the first pass gave to one split."""

    # By register: the `documents` and `tokens` drawn, each repeat counted, the tokens that are
    # `available` in one epoch, and the conversations `left_out`.
    registers: dict[str, dict[str, int]]
    buckets: list[tuple[int, int]]  # the documents and tokens of each, without its lookahead


class TaggedIds(NamedTuple):
    """Documents, or pieces of them: their ids, any masks, and a `TAG` for each."""

    ids: Ragged
    masks: Ragged | None
    tags: Array

    @classmethod
    def concatenate(cls, parts: Sequence["TaggedIds"]) -> "TaggedIds":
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

    def slice(self, start: int, stop: int) -> "TaggedIds":
        """Return documents `start` to `stop`, without a copy."""
        masks = None if self.masks is None else self.masks.slice(start, stop)
        return TaggedIds(self.ids.slice(start, stop), masks, self.tags[start:stop])

    def take(self, indices: Array) -> "TaggedIds":
        """Return the documents at these indices, in that order."""
        masks = None if self.masks is None else self.masks.take(indices)
        return TaggedIds(self.ids.take(indices), masks, self.tags[indices])

    def cut(self, points: Array) -> "TaggedIds":
        """Return the same tokens as pieces, with a further boundary before each of these tokens."""
        bounds = np.sort(np.concatenate([self.ids.offsets, points]))
        bounds = bounds[np.append(True, bounds[1:] != bounds[:-1])]
        parents = np.searchsorted(self.ids.offsets, bounds[:-1], "right") - 1
        tags = self.tags[parents]
        tags["offset"] += bounds[:-1] - self.ids.offsets[parents]
        masks = None if self.masks is None else Ragged(self.masks.values, bounds)
        return TaggedIds(Ragged(self.ids.values, bounds), masks, tags)

    def cut_at(self, tokens: int) -> tuple["TaggedIds", "TaggedIds"]:
        """Return the first `tokens` tokens, and the rest."""
        tokens = min(tokens, self.tokens)
        pieces = self.cut(np.array([tokens]))
        middle = int(np.searchsorted(pieces.ids.offsets, tokens))
        return pieces.slice(0, middle), pieces.slice(middle, pieces.rows)


def write_arrays(file: IO[bytes], *arrays: Array) -> None:
    """Append arrays to a file, for `read_arrays`."""
    for array in arrays:
        np.lib.format.write_array(file, array, allow_pickle=False)


def read_arrays(file: IO[bytes], count: int) -> Iterator[list[Array]]:
    """Yield all of a file's arrays, `count` at a time."""
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        yield [np.lib.format.read_array(file) for _ in range(count)]


def _read_blocks(file: IO[bytes]) -> Iterator[TaggedIds]:
    """Read back the batches that a `Partitioner` wrote."""
    for lengths, ids, masks, tags in read_arrays(file, 4):
        offsets = offsets_of(lengths)
        flags = Ragged(masks, offsets) if len(masks) else None
        yield TaggedIds(Ragged(ids, offsets), flags, tags.view(TAG))


class Partitioner:
    """Appends each document to the file for its position.

    `edges` are the positions at which each file but the first starts.
    After its own documents, a file gets the next `lookahead` tokens of each flush. Once sorted,
    a bucket then runs on into the true start of the next ones, and so can finish its last row.
    """

    def __init__(self, files: Sequence[IO[bytes]], edges: Array, lookahead: int = 0) -> None:
        self._files, self._edges, self._lookahead = files, edges, lookahead
        self._pending: list[TaggedIds] = []
        self._memory = 0
        self.sizes = np.zeros((len(files), 2), np.int64)  # the documents and tokens of each file
        self.ranges = [(np.inf, -np.inf)] * len(files)

    def add(self, documents: TaggedIds) -> None:
        """Take a batch, and flush once enough have gathered."""
        self._pending.append(documents)
        self._memory += documents.memory
        if self._memory >= PARTITION_MEMORY:
            self.flush()

    def flush(self) -> None:
        """Sort the gathered documents, and append each to its file."""
        if not self._memory:
            return
        documents = TaggedIds.concatenate(self._pending)
        self._pending, self._memory = [], 0
        documents = documents.take(np.argsort(documents.tags["position"], kind="stable"))
        positions, offsets = documents.tags["position"], documents.ids.offsets
        stops = [*np.searchsorted(positions, self._edges).tolist(), documents.rows]
        for number, (start, stop) in enumerate(pairwise([0, *stops])):
            tokens = int(offsets[stop] - offsets[start])
            self.sizes[number] += stop - start, tokens
            end = int(np.searchsorted(offsets[:-1], offsets[stop] + self._lookahead))
            block, _ = documents.slice(start, end).cut_at(tokens + self._lookahead)
            if block.rows:
                self._write(number, block)

    def _write(self, number: int, block: TaggedIds) -> None:
        masks = np.empty(0, np.uint8) if block.masks is None else block.masks.values
        arrays = block.ids.lengths, block.ids.values, masks, block.tags.view(np.uint8)
        write_arrays(self._files[number], *arrays)
        (low, high), positions = self.ranges[number], block.tags["position"]
        self.ranges[number] = min(low, positions[0]), max(high, positions[-1])


def bucket_sizes(context: TaskContext) -> tuple[int, Array]:
    """Return the number of the task's bucket, and the documents and tokens of all in its split."""
    split, bucket = context.task.wildcards["split"], context.task.wildcards["bucket"]
    scattered = context.results("counts", dict[str, ScatterResult])
    return int(bucket), np.sum([each[split].buckets for each in scattered], axis=0)


def stream(context: TaskContext, *, lookahead: bool = False) -> Iterator[TaggedIds]:
    """Yield the documents of the task's bucket in order, in batches."""
    paths = context.inputs("bucket")
    number, sizes = bucket_sizes(context)
    documents, written = sizes[number].tolist()
    memory = sum(path.stat().st_size for path in paths) + OVERHEAD * documents
    low, high = number / len(sizes), (number + 1) / len(sizes)
    end = np.inf if number + 1 == len(sizes) else high
    tokens = 0
    for batch in _sort(_read(paths), memory, low, high, paths[0].parent):
        own = batch.slice(0, int(np.searchsorted(batch.tags["position"], end)))
        tokens += own.tokens
        yield batch if lookahead else own
    if tokens != written:
        raise TokenmillError(
            f"{paths[0].parent} holds {tokens:,} tokens where {written:,} were written. "
            "Delete that folder and run again."
        )


def _read(paths: list[Path]) -> Iterator[TaggedIds]:
    for path in paths:
        with path.open("rb") as file:
            yield from _read_blocks(file)


def _sort(
    blocks: Iterable[TaggedIds], memory: int, low: float, high: float, folder: Path
) -> Iterator[TaggedIds]:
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
        counts = partitioner.sizes[:, 0].tolist()
        for file, documents, (first, last) in zip(files, counts, partitioner.ranges, strict=True):
            memory = file.tell() + OVERHEAD * documents
            yield from _sort(_read_blocks(file), memory, first, last, folder)
            file.close()


def _sort_in_memory(blocks: Iterable[TaggedIds]) -> Iterator[TaggedIds]:
    """Yield the documents in order, in small batches, so that no second copy of all is kept."""
    if not (parts := list(blocks)):
        return
    documents = TaggedIds.concatenate(parts)
    parts.clear()
    order = np.argsort(documents.tags["position"], kind="stable")
    batches = np.cumsum(documents.ids.lengths[order]) // BATCH_TOKENS
    yield from map(documents.take, np.split(order, np.flatnonzero(np.diff(batches)) + 1))

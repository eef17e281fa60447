"""Documents on their way through the shuffle, and how they are kept on disk meanwhile."""

from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from tokenmill.storage.ragged import Array, Ragged, offsets_of

# `position`, from 0 to 1, is a document's place in the stream. `offset` is where a piece of a
# document starts in it.
TAG = np.dtype(
    [("position", "<f8"), ("epoch", "<i8"), ("source", "<i4"), ("row", "<i8"), ("offset", "<i8")]
)
# The memory that sorting takes for each document, beside its ids.
OVERHEAD = 300


class Documents(NamedTuple):
    ids: Ragged
    masks: Ragged | None
    tags: Array

    @classmethod
    def concatenate(cls, parts: Sequence["Documents"]) -> "Documents":
        masks = [part.masks for part in parts if part.masks is not None]
        return cls(
            Ragged.concatenate([part.ids for part in parts]),
            Ragged.concatenate(masks) if masks else None,
            np.concatenate([part.tags for part in parts]),
        )

    @property
    def rows(self) -> int:
        return len(self.tags)

    @property
    def tokens(self) -> int:
        return len(self.ids.values)

    @property
    def memory(self) -> int:
        masks = 0 if self.masks is None else self.tokens
        return self.ids.values.nbytes + masks + OVERHEAD * self.rows

    def slice(self, start: int, stop: int) -> "Documents":
        masks = None if self.masks is None else self.masks.slice(start, stop)
        return Documents(self.ids.slice(start, stop), masks, self.tags[start:stop])

    def take(self, indices: Array) -> "Documents":
        masks = None if self.masks is None else self.masks.take(indices)
        return Documents(self.ids.take(indices), masks, self.tags[indices])

    def cut(self, points: Array) -> "Documents":
        """The same tokens as pieces, with a further boundary before each of these tokens."""
        bounds = np.sort(np.concatenate([self.ids.offsets, points]))
        bounds = bounds[np.append(True, bounds[1:] != bounds[:-1])]
        parents = np.searchsorted(self.ids.offsets, bounds[:-1], "right") - 1
        tags = self.tags[parents]
        tags["offset"] += bounds[:-1] - self.ids.offsets[parents]
        masks = None if self.masks is None else Ragged(self.masks.values, bounds)
        return Documents(Ragged(self.ids.values, bounds), masks, tags)

    def cut_at(self, tokens: int) -> tuple["Documents", "Documents"]:
        """The first `tokens` tokens, and the rest."""
        tokens = min(tokens, self.tokens)
        pieces = self.cut(np.array([tokens]))
        middle = int(np.searchsorted(pieces.ids.offsets, tokens))
        return pieces.slice(0, middle), pieces.slice(middle, pieces.rows)


class Gathered:
    """Batches of documents, numbered as if they were joined. Joining would copy every token."""

    def __init__(self, parts: Sequence[Documents]) -> None:
        self._parts = parts
        self.tags = np.concatenate([part.tags for part in parts])
        self.lengths = np.concatenate([part.ids.lengths for part in parts])
        self._starts = np.concatenate([part.ids.offsets[:-1] for part in parts])
        self._part_of = np.repeat(np.arange(len(parts)), [part.rows for part in parts])

    def take(self, indices: Array) -> Documents:
        ids = self._take([part.ids for part in self._parts], indices)
        masks = [part.masks for part in self._parts if part.masks is not None]
        return Documents(ids, self._take(masks, indices) if masks else None, self.tags[indices])

    def _take(self, column: list[Ragged], indices: Array) -> Ragged:
        values = [part.values.data for part in column]
        starts, lengths = self._starts[indices], self.lengths[indices]
        places = (each.tolist() for each in (self._part_of[indices], starts, starts + lengths))
        rows = [values[part][start:stop] for part, start, stop in zip(*places, strict=True)]
        return Ragged(np.frombuffer(b"".join(rows), column[0].values.dtype), offsets_of(lengths))


def write_arrays(file: IO[bytes], *arrays: Array) -> None:
    for array in arrays:
        np.lib.format.write_array(file, array, allow_pickle=False)


def read_arrays(file: IO[bytes], count: int) -> Iterator[list[Array]]:
    """All of a file's arrays, `count` at a time."""
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        yield [np.lib.format.read_array(file) for _ in range(count)]


def write_block(file: IO[bytes], block: Documents) -> None:
    masks = np.empty(0, np.uint8) if block.masks is None else block.masks.values
    write_arrays(file, block.ids.lengths, block.ids.values, masks, block.tags.view(np.uint8))


def read_blocks(file: IO[bytes]) -> Iterator[Documents]:
    for lengths, ids, masks, tags in read_arrays(file, 4):
        offsets = offsets_of(lengths)
        flags = Ragged(masks, offsets) if len(masks) else None
        yield Documents(Ragged(ids, offsets), flags, tags.view(TAG))

"""`Encoder`, which turns text into ids and back.

It cuts a batch into groups and gives each to a thread. `route` decides whether that thread calls
the reference, or a `GuardedEncoder` around gigatoken or our kernels.
"""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from queue import SimpleQueue
from typing import NamedTuple, Self

import numpy as np

from tokenmill.settings.types import Engine
from tokenmill.storage.ragged import Array, Ragged, id_dtype
from tokenmill.tokenizer.components import steps
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.cuts import Cutter, rejoin
from tokenmill.tokenizer.encoding.decoder import Decoder
from tokenmill.tokenizer.encoding.gigatoken_backend import gigatoken_maker
from tokenmill.tokenizer.encoding.guarded import EncodedGroup, FastBackend, GuardedEncoder
from tokenmill.tokenizer.encoding.loss import CountingReference
from tokenmill.tokenizer.encoding.reference import Reference, text_model
from tokenmill.tokenizer.encoding.route import SHORT_TEXT, WARM_UP, Backend, Route

# Long documents are cut into pieces of about this many bytes.
PIECE = 1 << 16
# Less text than this is not worth waking a thread for.
_LEAST_GROUP = 1 << 15


class Limits(NamedTuple):
    """How a backend's work is shared among threads."""

    group: int  # the most bytes that a thread encodes at a time
    text_per_thread: int  # the bytes that make it worth starting another thread
    most_threads: int


LIMITS = {
    # Each thread loads the vocabulary anew, and eight are quicker than any reader.
    "gigatoken": Limits(1 << 23, 1 << 23, 8),
    "kernels": Limits(1 << 19, 1 << 19, 64),
    "reference": Limits(1 << 18, 1 << 14, 64),
}


class Encoder:
    """Encodes text, in which a special token stays text. One caller may use it at a time.

    `encode` uses up to `threads` threads, and its ids do not depend on how many.
    """

    def __init__(self, definition: Definition, engine: Engine = "fast", threads: int = 1) -> None:
        self.definition, self.threads = definition, threads
        self.dtype = id_dtype(definition.vocab_size)
        self._model = text_model(definition)
        self._route = Route(definition, self._model, engine)
        # Why the reference runs although the fast engine was asked for.
        self.reason = self._route.reason
        self.engine: Engine = "reference" if self.reason else engine
        # How many bytes of the text so far became unknown tokens or were dropped.
        self.lost = 0
        # How many bytes of the text so far each backend has encoded.
        self.bytes_by_backend: Counter[Backend] = Counter()
        self._reference = Reference(definition, self._model, self.dtype)
        self._decoder, self._cutter = Decoder(definition), Cutter(definition)
        self._counting = CountingReference(definition, self._model, self._reference, self._decoder)
        self._guarded: list[GuardedEncoder] = []  # one for each thread
        self._seen = 0

    @property
    def lossless(self) -> bool:
        """Whether decoding gives every text back."""
        return not self.lossy

    @cached_property
    def lossy(self) -> str:
        """Why decoding may not give a text back. It is empty for a lossless tokenizer."""
        if normalizers := [step["type"] for step in steps(self.definition.json["normalizer"])]:
            return f"it normalizes text ({', '.join(normalizers)})"
        return self._counting.round_trip_fault

    def encode(self, texts: Ragged, *, parallel: bool = False) -> Ragged:
        """Return the ids of each row of UTF-8, with no control id. `parallel` uses all cores."""
        if not (size := len(texts.values)):
            return Ragged(np.zeros(0, self.dtype), texts.offsets)
        self._seen += size
        backend = self._route.backend_after(self._seen)
        limits, threads = LIMITS[backend], (os.cpu_count() or 1) if parallel else self.threads
        threads = min(threads, limits.most_threads, -(-self._seen // limits.text_per_thread))
        pieces = self._cutter.pieces(texts, PIECE)
        groups = list(_groups(pieces, _group_size(size, threads, limits.group)))
        results = self._encode_groups(groups, backend, min(threads, len(groups)))
        self.lost += sum(result.lost for result in results)
        self._count_bytes(size, sum(result.by_reference for result in results))
        return rejoin(Ragged.concatenate([result.ids for result in results]), pieces, texts)

    def encode_one(self, text: bytes) -> Array:
        """Return the audited ids of one text, of any integer type, and leave `lost` as it is.

        For a short text this is much quicker than `encode`.
        """
        size = len(text)
        if size <= PIECE and self._route.backend_for_one(size) == "reference":
            self._count_bytes(size, size)
            return self._reference.encode_one(text)
        if size <= PIECE and self._guarded and self._guarded[0].audit.skips(size):
            ids, by_reference = self._guarded[0].encode_one(text)
            self._count_bytes(size, by_reference)
            return ids
        lost = self.lost
        ids = self.encode(Ragged.from_bytes([text])).values
        self.lost = lost
        self.check()
        return ids

    def built(self) -> Self:
        """Build the libraries' tokenizers now. Unlike encoding, that starts no thread."""
        self._reference.load()
        if self._route.backend == "gigatoken":
            self._guard(0)
        return self

    def load(self) -> None:
        """Load the backend now, instead of waiting until there is enough text to need it."""
        self._seen += WARM_UP
        self.encode_one(b"a " * SHORT_TEXT)

    def check(self) -> None:
        """Bring the audit up to date. Do not save any ids before this or `finish` has returned."""
        for guarded in self._guarded:
            guarded.audit.check()

    def finish(self) -> None:
        """Complete the audit of a shard. The next shard gets a full audit of its own."""
        self.check()
        for guarded in self._guarded:
            guarded.audit.restart()

    def decode(self, ids: Ragged) -> Ragged:
        """Return each row's UTF-8, special tokens included. Ids may end within a character."""
        return self._decoder.decode(ids)

    def spans(self, texts: Ragged, ids: Ragged) -> Array:
        """Return the start and end in `texts.values` of each of the `ids` of these texts."""
        spans = np.empty((len(ids.values), 2), np.int64, order="F")
        others = np.flatnonzero(ids.lengths).tolist()
        if self._decoder.byte_level:
            # Where a row decodes to its text, the spans follow from the tokens' lengths.
            ends = self._decoder.ends(ids.values)
            shift = np.repeat(texts.offsets[:-1] - ends[ids.offsets[:-1]], ids.lengths)
            spans[:, 0], spans[:, 1] = ends[:-1] + shift, ends[1:] + shift
            if self.lossless:
                return spans
            decoded = self.decode(ids)
            others = [row for row in others if bytes(decoded.row(row)) != bytes(texts.row(row))]
        for row in others:
            at = ids.offsets[row]
            start = texts.offsets[row]
            pieces = self._cutter.pieces(texts.slice(row, row + 1), PIECE)
            for group in _groups(pieces, LIMITS["reference"].group):
                _, found = self._reference.encode_with_spans(group)
                spans[at : at + len(found)] = found + start
                at, start = at + len(found), start + len(group.values)
        return spans

    def _encode_groups(
        self, groups: list[Ragged], backend: Backend, threads: int
    ) -> list[EncodedGroup]:
        """Encode each group on whichever thread is free."""
        idle: SimpleQueue[Callable[[Ragged], EncodedGroup]] = SimpleQueue()
        for thread in range(threads):
            idle.put(self._by_reference if backend == "reference" else self._guard(thread).encode)

        def encode_group(group: Ragged) -> EncodedGroup:
            encode = idle.get()
            try:
                ids, lost, by_reference = encode(group)
            finally:
                idle.put(encode)
            return EncodedGroup(ids, lost + self._counting.missing_bytes(group), by_reference)

        if threads == 1:
            return list(map(encode_group, groups))
        self._reference.load()
        # Each call has its own pool, because a pool that we kept would not survive a fork.
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(encode_group, groups))

    def _by_reference(self, texts: Ragged) -> EncodedGroup:
        ids, lost = self._counting.encode(texts)
        return EncodedGroup(ids, int(lost.sum()), len(texts.values))

    def _guard(self, thread: int) -> GuardedEncoder:
        if thread == len(self._guarded):
            backend = self._new_backend()
            self._guarded.append(GuardedEncoder(self._route, backend, self._counting, self._cutter))
        return self._guarded[thread]

    @cached_property
    def _new_backend(self) -> Callable[[], FastBackend]:
        if self._route.shape is None:
            return gigatoken_maker(self.definition, self._model, self.dtype)
        from tokenmill.tokenizer.encoding.kernel_backend import KernelBackend, Tables

        tables = Tables(self.definition, self._model, self._route.shape, self._counting)
        return partial(KernelBackend, tables)

    def _count_bytes(self, size: int, by_reference: int) -> None:
        self.bytes_by_backend[self._route.backend] += size - by_reference
        self.bytes_by_backend["reference"] += by_reference


def _group_size(size: int, threads: int, most: int) -> int:
    """Return a size of at most about `most` bytes that gives all threads equally many groups."""
    count = threads * -(-size // (threads * most))
    return max(-(-size // count), _LEAST_GROUP)


def _groups(texts: Ragged, size: int) -> Iterator[Ragged]:
    """Yield the rows that start in each `size` bytes of the text."""
    marks = range(size, texts.offsets[-2] + 1, size)
    if not marks:
        yield texts
        return
    edges = dict.fromkeys([0, *texts.offsets.searchsorted(marks).tolist(), texts.rows])
    yield from itertools.starmap(texts.slice, itertools.pairwise(edges))

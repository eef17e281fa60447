"""The one stream of documents. It reads rows, leaves some out, and counts each row's fate.

The sample, the bins, the figures and `verify --deep` all draw from here.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.batch import DocumentBatch, Failures, Rejected
from tokenmill.corpus.readers.read import Chunk, chunks, parsed, read_part
from tokenmill.corpus.removed import (
    DUPLICATE,
    SCHEMA,
    HeldOutIndex,
    RemovedRows,
    append_rows,
    digests,
)
from tokenmill.corpus.source import Part, Selection, Source
from tokenmill.errors import TokenmillError
from tokenmill.process_pool import ProcessPool, Result, Target
from tokenmill.storage.ragged import Array, Ragged, to_arrow
from tokenmill.storage.tables import repeated, write_table

_MOST_CHUNKS = 2000
_SKETCH_BITS = 15  # 2^15 counters give a standard error of 0.6%.
_NO_ROWS = np.empty(0, np.int64)

# Says which of a batch's documents to keep. None keeps all.
DocumentFilter = Callable[[DocumentBatch], Array] | None


class Documents(NamedTuple):
    """Some documents of one source that stay, and the side of the hold-out that each is on."""

    source: str
    batch: DocumentBatch
    held_out: Array  # for each document, whether it stays out of training


def text_hashes(batch: DocumentBatch, seed: int) -> Array:
    """Hash each document's text. That of a conversation is its messages, joined by newlines."""
    views = batch.texts.views()
    if batch.turns is not None:
        views = [memoryview(b"\n".join(views[a:b])) for a, b in pairwise(batch.turns.tolist())]
    return np.fromiter(map(xxh3_64_intdigest, views, repeat(seed)), np.uint64, len(views))


def value_hashes(values: pa.Array, seed: int, otherwise: Array) -> Array:
    """Hash the values of a kept field. Where one is missing or empty, take it from `otherwise`."""
    pairs = zip(values.to_pylist(), otherwise.tolist(), strict=True)
    hashes = [xxh3_64_intdigest(value.encode(), seed) if value else other for value, other in pairs]
    return np.array(hashes, np.uint64)


def is_held_out(hashes: Array, validation: float) -> Array:
    """Tell by `text_hashes` which documents are held out, so that equal texts fall on one side."""
    return hashes < np.uint64(math.ceil(validation * 2**64))


def texts_of(batch: DocumentBatch, chosen: Array) -> tuple[Ragged, Array]:
    """Return the texts or messages of the documents that a mask chooses, and the row of each."""
    rows = batch.rows
    if batch.turns is not None:
        messages = np.diff(batch.turns)
        chosen, rows = np.repeat(chosen, messages), np.repeat(rows, messages)
    return batch.texts.take(np.flatnonzero(chosen)), rows[chosen]


class DistinctSketch:
    """A HyperLogLog sketch, which estimates from their hashes how many documents are distinct."""

    def __init__(self) -> None:
        self.counters: Array = np.zeros(1 << _SKETCH_BITS, np.uint8)

    def add(self, hashes: Array) -> None:
        """Count the documents with these 64-bit hashes."""
        _, bit_length = np.frexp((hashes >> np.uint64(_SKETCH_BITS)).astype(np.float64))
        slots = hashes & np.uint64((1 << _SKETCH_BITS) - 1)
        np.maximum.at(self.counters, slots, (65 - _SKETCH_BITS - bit_length).astype(np.uint8))

    def merge(self, counters: Array) -> None:
        """Count the documents of another sketch too."""
        np.maximum(self.counters, counters, out=self.counters)

    def estimate(self) -> float:
        """Return about how many distinct documents were counted."""
        size, empty = len(self.counters), int(np.count_nonzero(self.counters == 0))
        raw = 0.7213 * size * size / float(np.sum(0.5 ** self.counters.astype(np.float64)))
        # While some counters are still empty, their number gives the better estimate.
        return size * math.log(size / empty) if empty and raw < 4 * size else raw


class _WorkItem(NamedTuple):
    """All that another process needs to make documents of a chunk."""

    source: str
    chunk: Chunk | None = None  # None says that the source is about to be opened
    removed: Array = _NO_ROWS  # the rows that the select stage removed
    reasons: dict[str, int] = {}  # noqa: RUF012


class _Account(NamedTuple):
    """What became of some rows."""

    source: str
    fates: dict[str, int]
    rejected: list[Rejected]
    filled: set[str]  # the kept fields that some document has
    hashes: Array
    size: int
    copies: Sequence[pa.Array] = ()  # of held-out documents, as the columns of a list
    failed: Failures | None = None


class DocumentStream:
    """The documents that stay of some sources of one register, and the count of the other rows.

    `removed` are the lists of rows that the select stage took out of these sources. With a
    `held_out_index`, the stream itself drops the copies of the documents in it, and names them in
    `copy_list`.
    """

    def __init__(
        self,
        selection: Selection,
        sources: Iterable[Source],
        *,
        part: tuple[Part, Path] | None = None,  # of the one source, with its spool
        chosen: Iterable[Chunk] | None = None,  # or some rows of it that the caller reads
        removed: Iterable[Path] = (),
        held_out_index: Path | None = None,
        copy_list: Path | None = None,
        on_rejected: Callable[[str, list[Rejected]], None] | None = None,
        advance: Callable[[int], None] | None = None,
    ) -> None:
        self._selection, self._sources, self._part = selection, sources, part
        self._chosen = chosen
        self._removed = RemovedRows(removed, selection.register)
        self._held_out = HeldOutIndex(held_out_index) if held_out_index else None
        self._copy_list = copy_list
        self._on_rejected, self._advance = on_rejected, advance
        # For each source that was opened: its rows by fate, under the manifest's names.
        self.fates: dict[str, Counter[str]] = defaultdict(Counter)
        self.failed: dict[str, Failures] = defaultdict(Failures)  # its `filtered` rows
        self._distinct = DistinctSketch()  # of the documents so far
        self._filled: set[str] = set()

    def __iter__(self) -> Iterator[Documents]:
        """Yield the documents, parsed in this process."""
        return chain.from_iterable(self.map(ProcessPool(None), lambda _, found: found))

    def texts(self, pool: ProcessPool[DocumentFilter]) -> Iterator[Documents]:
        """Yield the documents that pass the pool's filter, which does not change `fates`.

        They are parsed in the pool, and of a conversation only the texts come back.
        """
        return chain.from_iterable(self.map(pool, _filtered_texts))

    def map(
        self,
        pool: ProcessPool[Target],
        work: Callable[[Target, list[Documents]], Result],
        least: int = 0,
    ) -> Iterator[Result]:
        """Parse `least` bytes or more at a time in the pool, and do the work on them there."""
        function = partial(_parse_and_work, self._selection, self._held_out, work)
        groups = _in_groups(self._work_items(), least)
        with ExitStack() as stack:
            path = self._copy_list
            copy_list = stack.enter_context(write_table(path, SCHEMA)) if path else None
            for accounts, results in pool.map(function, groups):
                for account in accounts:
                    self._add(account)
                    if copy_list and account.copies:
                        append_rows(copy_list, account.copies)
                yield from results

    def failed_counts(self) -> dict[str, dict[str, int]]:
        """Return by source how many rows failed each test first."""
        return {source: dict(failed.counts) for source, failed in self.failed.items()}

    def sketches(self) -> dict[str, Array]:
        """Return the sketch of distinct documents, and the `keep` fields that had a value."""
        return {"distinct": self._distinct.counters, "filled": np.array(sorted(self._filled), str)}

    def _work_items(self) -> Iterator[_WorkItem]:
        options = self._selection.options
        for source in self._sources:
            yield _WorkItem(source.name)
            for chunk in self._chosen or (
                read_part(source, options, *self._part) if self._part else chunks(source, options)
            ):
                yield _WorkItem(source.name, chunk, *self._removed.among(source.name, chunk.rows))

    def _add(self, account: _Account) -> None:
        self.fates[account.source].update(account.fates)
        if account.failed:
            self.failed[account.source].update(account.failed)
        self._filled |= account.filled
        if len(account.hashes):
            self._distinct.add(account.hashes)
        if self._on_rejected and account.rejected:
            self._on_rejected(account.source, account.rejected)
        if self._advance:
            self._advance(account.size)


def _in_groups(items: Iterable[_WorkItem], least: int) -> Iterator[list[_WorkItem]]:
    """Gather the items into groups of `least` bytes or more, each for one call in the pool."""
    waiting: list[_WorkItem] = []
    size = 0
    try:
        for item in items:
            waiting.append(item)
            size += item.chunk.size if item.chunk else 0
            if size >= least or len(waiting) >= _MOST_CHUNKS:
                yield waiting
                waiting, size = [], 0
    except TokenmillError:
        yield waiting  # These come first, since they may hold an earlier error.
        raise
    if waiting:
        yield waiting


def _parse_and_work(
    selection: Selection,
    index: HeldOutIndex | None,
    work: Callable[[Target, list[Documents]], Result],
    target: Target,
    items: list[_WorkItem],
) -> tuple[list[_Account], list[Result]]:
    """Parse the chunks. Return their accounts, and the work's result if any document stays."""
    accounts, found = [], []
    for source, chunk, removed, reasons in items:
        if reasons or not chunk:
            accounts.append(_Account(source, reasons, [], set(), _NO_ROWS, 0))
        for batch in parsed([chunk] if chunk else []):
            account, documents = _select(selection, index, source, batch, removed)
            accounts.append(account)
            found += [documents] if len(documents.held_out) else []
    return accounts, [work(target, found)] if found else []


def _select(
    selection: Selection,
    index: HeldOutIndex | None,
    source: str,
    batch: DocumentBatch,
    removed: Array,
) -> tuple[_Account, Documents]:
    """Drop the rows that are removed, fail `quality` or copy a held-out one, and split the rest."""
    staying = batch.select(~np.isin(batch.rows, removed)) if len(removed) else batch
    if selection.quality:
        from tokenmill.corpus.quality import passing  # which imports Numba

        staying = passing(staying, selection.quality, batch.failed)
    fates = {"empty": batch.empty, "rejected": len(batch.rejected), "filtered": batch.filtered}
    copies: list[pa.Array] = []
    if index:
        indices, entries = index.find(digests(staying))
        if count := len(indices):
            names = (selection.register, source, DUPLICATE)
            registers, sources, reasons = (repeated(name, count).to_strings() for name in names)
            rows = staying.rows[indices]
            copies = [registers, sources, to_arrow(rows), reasons, *index.positions(entries)]
            staying, fates[DUPLICATE] = staying.select(~np.isin(staying.rows, rows)), count
    found = text_hashes(staying, selection.seed)
    is_train = selection.use == "train"
    sides = found
    if selection.holdout_by:
        sides = value_hashes(staying.kept[selection.holdout_by], selection.seed, found)
        staying = replace(staying, kept={field: staying.kept[field] for field in selection.keep})
    held_out = is_held_out(sides, selection.validation) if is_train else np.ones(len(found), bool)
    fates["evaluation" if selection.use == "evaluation" else "written"] = len(found)
    filled = {field for field, kept in batch.kept.items() if kept.null_count < len(kept)}
    account = _Account(source, fates, batch.rejected, filled, found, batch.size, copies)
    return account._replace(failed=batch.failed), Documents(source, staying, held_out)


def _filtered_texts(keep: DocumentFilter, found: list[Documents]) -> list[Documents]:
    kept = []
    for source, batch, held_out in found:
        chosen = keep(batch) if keep else None
        texts = batch if chosen is None else batch.select(chosen)
        texts.conversations = []
        kept.append(Documents(source, texts, held_out if chosen is None else held_out[chosen]))
    return kept

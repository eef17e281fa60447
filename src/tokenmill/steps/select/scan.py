"""Reading one shard ahead of the bins: its documents' hashes, and which ones hold a benchmark."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.documents import value_hashes
from tokenmill.corpus.removed import digests
from tokenmill.corpus.source import Selection
from tokenmill.layout import Layout, Shard
from tokenmill.settings.selection import BANDS, SHINGLE_WORDS, SIGNATURE_VALUES
from tokenmill.settings.types import MB
from tokenmill.steps.select import runs, takedown
from tokenmill.steps.select.benchmarks import Index, index_mb, index_tasks
from tokenmill.steps.select.words import split_words
from tokenmill.steps.shard_inputs import ShardSpec, shard_task
from tokenmill.storage.ragged import Array
from tokenmill.tasks import Task, TaskContext, step

WINDOW = 1 << 18  # the documents of which a later task holds the links at once
_RANKS = {"validation": runs.VALIDATION, "evaluation": runs.EVALUATION, "train": runs.TRAIN}


class Scan(NamedTuple):
    """One pass over a shard: for all its documents, or for those that `takedown` has `named`."""

    shard: Shard
    named: bool
    first_source: int  # the number of its first source among those of all scans

    @property
    def wildcards(self) -> dict[str, str]:
        """The wildcards of its rule."""
        rows = "named" if self.named else "all"
        return {"rows": rows, "register": self.shard.register, "shard": self.shard.name}

    @property
    def task(self) -> str:
        """The id of its task."""
        return "/".join(("scan_shard", *self.wildcards.values()))


def scans(layout: Layout) -> Iterator[Scan]:
    """Yield the recipe's scans in the order of their sources."""
    first = 0
    for shard in layout.all_shards if layout.settings.selects else ():
        # The parts of a file may lack the rows that `where` left out, so it is searched whole.
        for named in (True, False) if layout.settings.takedown and not shard.part else (False,):
            yield Scan(shard, named, first)
            first += len(shard.sources)


class Spec(Struct, frozen=True):
    """Which documents a task reads, and how they are to be compared."""

    shard: ShardSpec
    takedown: dict[str, str] = {}  # if it is only for the rows that these lists name
    within: str | None = None
    held_out_first: bool = False  # whether the hold-out can part equal texts


class Scanned(Struct):
    """What a scan returns."""

    documents: list[int]  # by rank
    windows: list[int]  # the bounds of each `WINDOW` documents, as places without a rank
    filled: list[str]  # the fields that some document has
    named: takedown.Found


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each scan."""
    settings = layout.settings
    splits_words = bool(settings.decontaminate) or settings.dedup == "near"
    for scan in scans(layout):
        shard, name = scan.shard, scan.shard.register
        if scan.named:
            size = shard.size * shard.parts
            spec = Spec(ShardSpec(takedown.unfiltered(name, settings), 0), settings.takedown)
            yield Task(
                wildcards=scan.wildcards,
                spec=spec,
                sources={"corpus": shard.sources, "lists": layout.takedown},
                mem_mb=500 + 3 * sum(each.size for each in layout.takedown) // MB,
                seconds=0.05 + size / (400 * MB),
                size=size,
            )
            continue
        is_train = settings.registers[name].use == "train"
        within = settings.dedup_within if is_train else None
        reading = ShardSpec(Selection.of(name, settings, (within,) if within else ()), shard.part)
        yield shard_task(
            layout,
            shard,
            wildcards=scan.wildcards,
            spec=Spec(reading, {}, within, is_train and bool(settings.holdout_by)),
            needs={"benchmarks": index_tasks(layout) if is_train else []},
            mem_mb=600 + index_mb(layout),
            seconds=0.05 + shard.size / ((100 if splits_words else 400) * MB),
            uses_numba=splits_words,
        )


@step(plan, stage="select", version=3)
def scan_shard(context: TaskContext, spec: Spec) -> Scanned:
    """Note the contaminated documents, and the hashes and signatures of the others."""
    numbers = {source.name: number for number, source in enumerate(context.corpus)}
    kinds = {"hashes": runs.KEY, "signatures": runs.SIGNED, "overlaps": runs.CONTAMINATED}
    index = Index.load(context) if context.input("index") else None
    lists, stream = takedown.Lists(spec.takedown), spec.shard.stream(context)
    rank = runs.NAMED if spec.takedown else _RANKS[spec.shard.selection.use]
    counts, windows, seen = np.zeros(len(runs.RANKS), np.int64), [], 0
    with ExitStack() as stack:
        append = {
            role: stack.enter_context(runs.write_runs(path, kind))
            for role, kind in kinds.items()
            for path in context.outputs(role)
        }
        for source, batch, held_out in stream:
            places = runs.place(0, numbers[source], batch.rows)
            windows += places[-seen % WINDOW :: WINDOW].tolist()
            seen += len(places)
            chosen = lists.name(batch) if spec.takedown else np.ones(len(places), bool)
            if index:
                found, *passages = index.search(batch)
                append["overlaps"](runs.entries(runs.CONTAMINATED, places[found], *passages))
                chosen[found] = False  # Its exact copies go too, and it must be nobody's match.
            batch = batch if chosen.all() else batch.select(chosen)
            ranks = np.where(held_out & spec.held_out_first, runs.HELD_OUT, rank)[chosen]
            counts += np.bincount(ranks, minlength=len(counts))
            places = runs.place(ranks) | places[chosen]
            scopes = np.where(ranks == runs.TRAIN, _scopes(batch, spec.within), 0)
            high, low = digests(batch).view(">u8").reshape(-1, 2).T
            append["hashes"](runs.entries(runs.KEY, high, low, scopes, places))
            if "signatures" in append:
                signatures, keys, signed = sign(batch)
                append["signatures"](runs.entries(runs.SIGNED, places, signatures))
                for band in range(BANDS):
                    columns = keys[signed, band], band, scopes[signed], places[signed]
                    append["hashes"](runs.entries(runs.KEY, *columns))
    bounds = [*windows, runs.place(0, len(numbers))]
    return Scanned(counts.tolist(), bounds, stream.sketches()["filled"].tolist(), lists.found())


def _scopes(batch: DocumentBatch, field: str | None) -> Array:
    """Return for each document a number above 0 that stands for its value of `dedup_within`."""
    zeros = np.zeros(len(batch.rows), np.uint64)
    hashes = value_hashes(batch.kept[field], 0, zeros) if field else zeros
    return hashes % np.uint64(2**32 - 1) + np.uint64(1)


def sign(batch: DocumentBatch) -> tuple[Array, Array, Array]:
    """Return each document's signature and band keys, and the indices of those that have any.

    A conversation has none, and nor has a text that is shorter than a shingle.
    """
    count = len(batch.rows)
    signatures = np.zeros((count, SIGNATURE_VALUES), np.uint8)
    keys = np.zeros((count, BANDS), np.uint64)
    if batch.turns is not None or not count:
        return signatures, keys, np.arange(0)
    from tokenmill.tokenizer.kernels import minhash

    words, least = split_words(batch.texts, np.arange(count)), np.empty(SIGNATURE_VALUES, np.uint32)
    minhash.hash_shingles(words.hashes)
    halves = words.hashes.view(np.uint32)
    minhash.sign(halves, words.offsets, _factors(), least, signatures, keys.view(np.int64))
    return signatures, keys, np.flatnonzero(np.diff(words.offsets) >= SHINGLE_WORDS)


@cache
def _factors() -> Array:
    """One for each hash function. They do not follow `seed`, so nor do the rows that stay."""
    factors = [xxh3_64_intdigest(b"minhash", seed) >> 32 for seed in range(SIGNATURE_VALUES)]
    return np.array(factors, np.uint32)

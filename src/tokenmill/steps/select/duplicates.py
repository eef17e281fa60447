"""Linking the documents that share a hash. Each job takes one partition, a slice at a time.

Every reason for which a row is a copy comes through here: `dedup`, a held-out document and
`takedown`. They differ only in the rank of the first document with the hash.
"""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout
from tokenmill.settings.selection import BANDS
from tokenmill.settings.types import MB
from tokenmill.steps.select import runs
from tokenmill.steps.select.scan import Scanned, scans
from tokenmill.storage.files import write_json
from tokenmill.storage.ragged import Array
from tokenmill.tasks import Task, TaskContext, step

# Every partition reads from every shard, and Snakemake's planning pays for each such pair.
MOST_PARTITIONS = 16
SLICE = 1_500_000  # distinct hashes in memory at once


class Spec(Struct, frozen=True):
    """Which partition a task takes, and the names behind the entries' numbers."""

    partition: int
    partitions: int
    dedup: str
    sources: list[tuple[str, list[str]]]  # of each scan: its register, and its files
    fields: list[tuple[str, str, str | None]]  # each key that names a field: it, and its register


def partition_tasks(layout: Layout) -> list[str]:
    """Return the id of each partition's task."""
    size = sum(shard.size for shard in layout.all_shards)
    count = min(2 + size // (1000 * MB), MOST_PARTITIONS) if layout.settings.selects else 0
    return [f"find_duplicates/{number:02d}" for number in range(count)]


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each partition."""
    settings, count = layout.settings, len(partition_tasks(layout))
    shards = [scan.shard for scan in scans(layout)]
    sources = [(shard.register, [source.name for source in shard.sources]) for shard in shards]
    fields: list[tuple[str, str, str | None]] = [("takedown", f, None) for f in settings.takedown]
    fields += [("dedup_within", settings.dedup_within, None)] if settings.dedup_within else []
    fields += [(f"registers.{r}.holdout_by", f, r) for r, f in settings.holdout_by.items()]
    rate = (300 if settings.dedup == "near" else 2000) * MB
    for number in range(count):
        yield Task(
            wildcards={"partition": f"{number:02d}"},
            spec=Spec(number, count, settings.dedup, sources, fields),
            needs={"scans": [scan.task for scan in scans(layout)]},
            mem_mb=900,
            seconds=0.5 + sum(shard.size for shard in shards) / count / rate,
        )


@step(plan, stage="select", version=2)
def find_duplicates(context: TaskContext, spec: Spec) -> None:
    """Write this partition's links, and the register and name of each source in their places."""
    scanned = context.results("scans", Scanned)
    _require_fields(spec, scanned)
    keys = sum(sum(each.documents) for each in scanned) * (1 + BANDS if spec.dedup == "near" else 1)
    slices = 1 + keys // (spec.partitions * SLICE)
    first = spec.partition * slices
    bounds = [(n << 64) // (spec.partitions * slices) for n in range(first, first + slices + 1)]
    files = list(by_rank(context, "hashes", [len(names) for _, names in spec.sources]))
    with runs.write_runs(context.output("links"), runs.LINK) as append:
        for start, stop in pairwise(bounds):
            kept: Array = np.empty(0, runs.KEY)
            for chunk in _slice(files, start, stop):
                kept, links = _link(np.concatenate([kept, *chunk]), len(kept), spec.dedup)
                append(links)
    listed = [(register, name) for register, names in spec.sources for name in names]
    write_json(context.output("sources"), listed)


def _require_fields(spec: Spec, scanned: list[Scanned]) -> None:
    """Refuse a misspelt field. It would take nothing down, or part a site, without a sign."""
    pairs = zip(spec.sources, scanned, strict=True)
    filled = {
        (r, field) for (name, _), each in pairs for field in each.filled for r in (name, None)
    }
    for key, field, register in spec.fields:
        if (register, field) not in filled:
            raise TokenmillError(
                f"{key}: no document has the field `{field}`. "
                "Name a nested field with a dot, as in `meta.url`."
            )


def by_rank(context: TaskContext, role: str, sources: list[int]) -> Iterator[tuple[int, Path, int]]:
    """Yield each rank with each scan's file that has it, and what to add to that file's places.

    That is the order of the places. `sources` says how many each scan has.
    """
    firsts = runs.place(0, np.cumsum([0, *sources[:-1]])).tolist()
    files = list(zip(context.results("scans", Scanned), context.inputs(role), firsts, strict=True))
    for rank in runs.RANKS:
        yield from ((rank, path, first) for each, path, first in files if each.documents[rank])


def _slice(files: list[tuple[int, Path, int]], start: int, stop: int) -> Iterator[list[Array]]:
    """Yield the entries in this range of hashes. Equal ones come in the order of their places."""
    waiting, count = [], 0
    for rank, path, first in files:
        for found in runs.read_range(path, runs.KEY, start, stop):
            found = found.compress(found["place"] >> runs.RANK_SHIFT == rank)
            found["place"] += first
            waiting.append(found)
            if (count := count + len(found)) >= SLICE:
                yield waiting
                waiting, count = [], 0
    yield waiting


def _link(keys: Array, old: int, dedup: str) -> tuple[Array, Array]:
    """Return the first entry of each hash and scope, and the links of all but the `old` entries."""
    # Most hashes occur once, and only the others need the slow sort by all fields.
    order = np.argsort(keys["high"], kind="stable")
    is_new = _changes(keys["high"][order])
    order = order[~(is_new & np.roll(is_new, -1))]
    order = order[np.lexsort([keys[field][order] for field in ("scope", "low", "high")])]
    shared = keys.take(order)
    new_hash = _changes(shared["high"]) | _changes(shared["low"])
    new_scope = new_hash | _changes(shared["scope"])
    places, bands = shared["place"], np.minimum(shared["low"], runs.EXACT)
    first, in_scope = (places[new][np.cumsum(new) - 1] for new in (new_hash, new_scope))
    rank, first_rank = places >> runs.RANK_SHIFT, first >> runs.RANK_SHIFT
    is_exact = bands == runs.EXACT
    # An exact link is a verdict. A band's link only leads to the documents to compare with.
    outranked = (first_rank < rank) & ((rank != runs.EVALUATION) | (first_rank == runs.NAMED))
    to_first = np.where(is_exact, outranked, ~new_hash & (first_rank < runs.TRAIN))
    repeats = ~new_scope & (first_rank == rank) & ~np.isin(rank, (runs.NAMED, runs.EVALUATION))
    in_bucket = ~new_scope & (rank == runs.TRAIN)
    to_scope = np.where(is_exact, repeats & (dedup != "none"), in_bucket)
    links = [
        runs.entries(runs.LINK, places, matches, bands, 1).compress(chosen & (order >= old))
        for matches, chosen in ((first, to_first), (in_scope, to_scope))
    ]
    if dedup == "near":
        # A link from a match to itself tells `confirm_duplicates` to keep that signature.
        matches = np.unique(np.concatenate(links)["match"])
        links.append(runs.entries(runs.LINK, matches, matches, runs.EXACT, 1))
    return np.delete(keys, order[~new_scope]), np.concatenate(links)


def _changes(values: Array) -> Array:
    """Tell which values differ from the one before."""
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes

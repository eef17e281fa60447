"""Finding equal documents. Each job takes one partition of the hashes, a slice at a time."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct

from tokenmill.layout import Layout
from tokenmill.settings.types import MB
from tokenmill.steps.select import runs
from tokenmill.steps.select.scan import scan_task, scanned_shards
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
    sources: list[tuple[str, list[str]]]  # of each shard: its register, and its files


def partitions(layout: Layout) -> list[str]:
    """Name the partitions of the hashes. Without `dedup` there are none."""
    size = sum(shard.size for shard in layout.all_shards)
    count = min(2 + size // (1000 * MB), MOST_PARTITIONS) if layout.settings.dedup != "none" else 0
    return [f"{number:02d}" for number in range(count)]


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each partition."""
    shards, names = scanned_shards(layout), partitions(layout)
    sources = [(shard.register, [source.name for source in shard.sources]) for shard in shards]
    for number, name in enumerate(names):
        yield Task(
            wildcards={"partition": name},
            spec=Spec(number, len(names), sources),
            needs={"documents": list(map(scan_task, shards))},
            mem_mb=900,
            seconds=0.5 + sum(shard.size for shard in shards) / len(names) / (2000 * MB),
        )


@step(plan, stage="select", version=1)
def find_duplicates(context: TaskContext, spec: Spec) -> None:
    """Write an entry for each later copy in this partition.

    An entry's `match_source` is an index into the list of sources, which this writes too.
    """
    slices = 1 + sum(context.results("documents", int)) // (spec.partitions * SLICE)
    first = spec.partition * slices
    bounds = [(n << 64) // (spec.partitions * slices) for n in range(first, first + slices + 1)]
    firsts = np.cumsum([0, *(len(names) for _, names in spec.sources)])
    with runs.write_runs(context.output("duplicates"), runs.DUPLICATE) as append:
        for start, stop in pairwise(bounds):
            for copies, kept in _copies(_slice(context, start, stop)):
                where = copies["place"], copies["source"], copies["row"]
                match = firsts[kept["place"] >> np.uint64(runs.PLACE_BITS)] + kept["source"]
                append(runs.entries(runs.DUPLICATE, *where, match, kept["row"]))
    listed = [(register, name) for register, names in spec.sources for name in names]
    write_json(context.output("sources"), listed)


def _slice(context: TaskContext, start: int, stop: int) -> Iterator[list[Array]]:
    """Yield the entries in this range of hashes. Of equal ones, that which stays comes first."""
    waiting, count = [], 0
    for number, path in enumerate(context.inputs("hashes")):
        for found in runs.read_range(path, runs.HASHED, start, stop):
            found["place"] |= np.uint64(number << runs.PLACE_BITS)
            waiting.append(found)
            if (count := count + len(found)) >= SLICE:
                yield waiting
                waiting, count = [], 0
    yield waiting


def _copies(chunks: Iterable[list[Array]]) -> Iterator[tuple[Array, Array]]:
    """Yield the later copies, and the entry that stays for each. Memory holds only the latter."""
    kept: Array = np.empty(0, runs.HASHED)
    for chunk in chunks:
        both = np.concatenate([kept, *chunk])
        both = both[np.lexsort((both["low"], both["high"]))]
        is_new = np.ones(len(both), bool)
        is_new[1:] = (np.diff(both["high"]) | np.diff(both["low"])) > 0
        kept = both[is_new]
        yield both[~is_new], kept[np.cumsum(is_new)[~is_new] - 1]

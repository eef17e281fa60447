"""Reading one shard ahead of the bins: the hash of each document, and which ones to leave out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from tokenmill.corpus.removed import HeldOutIndex, digests
from tokenmill.corpus.source import held_out_registers
from tokenmill.layout import Layout, Shard
from tokenmill.settings.types import MB
from tokenmill.steps.select import runs
from tokenmill.steps.select.benchmarks import Index, index_mb
from tokenmill.steps.shard_inputs import ShardSpec, shard_task
from tokenmill.tasks import Task, TaskContext, step


def scanned_shards(layout: Layout) -> list[Shard]:
    """Return the shards in the order in which copies stay: validation registers come first."""
    shards = [shard for shard in layout.all_shards if shard.has_bins and layout.settings.selects]
    return sorted(shards, key=lambda shard: layout.selection(shard.register).use == "train")


def scan_task(shard: Shard) -> str:
    """Return the id of the task that scans this shard."""
    return f"scan_shard/{shard.register}/{shard.name}"


def index_tasks(layout: Layout) -> dict[str, Sequence[str]]:
    """Return by role the tasks that index the benchmarks and the held-out documents, if any do."""
    settings = layout.settings
    return {
        "benchmarks": ["index_benchmarks"] if settings.decontaminate else [],
        "held_out": ["hash_held_out"] if held_out_registers(settings) else [],
    }


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each shard with bins, if the recipe has `dedup` or `decontaminate`."""
    overlaps = bool(layout.settings.decontaminate)
    for shard in scanned_shards(layout):
        yield shard_task(
            layout,
            shard,
            wildcards={"register": shard.register, "shard": shard.name},
            spec=ShardSpec.of(layout, shard),
            needs=index_tasks(layout),
            mem_mb=500 + index_mb(layout),
            seconds=0.05 + shard.size / ((150 if overlaps else 400) * MB),
        )


@step(plan, stage="select", version=2)
def scan_shard(context: TaskContext, spec: ShardSpec) -> int:
    """Note the contaminated documents, the held-out copies and the others' hashes.

    Return the number of documents.
    """
    numbers = {source.name: number for number, source in enumerate(context.corpus)}
    kinds = {"hashes": runs.HASHED, "overlaps": runs.CONTAMINATED, "copies": runs.HELD_OUT_COPY}
    held_out = next(map(HeldOutIndex, context.inputs("held_out")), None)
    index = Index.load(context) if context.input("index") else None
    is_train, seen = spec.selection.use == "train", 0
    with ExitStack() as stack:
        append = {
            role: stack.enter_context(runs.write_runs(path, kind))
            for role, kind in kinds.items()
            for path in context.outputs(role)
        }
        # The stream gets no index: a benchmark row's copy counts as contaminated if it can.
        for source, batch, _ in spec.stream(context, held_out_index=None):
            places, seen = seen + np.arange(len(batch.rows)), seen + len(batch.rows)
            hashes, stays = digests(batch), np.ones(len(places), bool)
            if is_train and index:
                found, *passages = index.search(batch)
                where = places[found], numbers[source], batch.rows[found]
                append["overlaps"](runs.entries(runs.CONTAMINATED, *where, *passages))
                stays[found] = False
            if is_train and held_out:
                found, entries = held_out.find(hashes)
                where = places[found], numbers[source], batch.rows[found]
                append["copies"](runs.entries(runs.HELD_OUT_COPY, *where, entries)[stays[found]])
                stays[found] = False
            # All copies of a row that went above went too, so `dedup` need not see any of them.
            if "hashes" in append:
                high, low = hashes.view(">u8").reshape(-1, 2).T
                where = places, numbers[source], batch.rows
                append["hashes"](runs.entries(runs.HASHED, high, low, *where)[stays])
    return seen

"""Reading one shard ahead of the bins: the hash of each document, and which ones to leave out."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from tokenmill.corpus.removed import HeldOutIndex, digests
from tokenmill.corpus.selection import held_out_registers
from tokenmill.layout import WORK, Layout, Shard
from tokenmill.settings.types import MB
from tokenmill.steps.select import runs
from tokenmill.steps.select.benchmarks import INDEX, Index, index_mb
from tokenmill.steps.select.held_out import HELD_OUT
from tokenmill.steps.shard_inputs import ShardSpec, shard_task
from tokenmill.tasks import Task, TaskContext, step

HASHES = WORK + "/select/hashes/{register}/{shard}.bin"
COPIES = WORK + "/select/copies/{register}/{shard}.bin"
OVERLAPS = WORK + "/select/overlaps/{register}/{shard}.bin"


def scanned_shards(layout: Layout) -> list[Shard]:
    """Return the shards in the order in which copies stay: validation registers come first."""
    shards = [shard for shard in layout.all_shards if shard.has_bins and layout.settings.selects]
    return sorted(shards, key=lambda shard: layout.selection(shard.register).use == "train")


def scan_task(shard: Shard) -> str:
    """Return the id of the task that scans this shard."""
    return f"scan_shard/{shard.register}/{shard.name}"


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each shard with bins, if the recipe has `dedup` or `decontaminate`."""
    dedup, overlaps = layout.settings.dedup != "none", bool(layout.settings.decontaminate)
    held_out = bool(held_out_registers(layout.settings))
    for shard in scanned_shards(layout):
        yield shard_task(
            layout,
            shard,
            wildcards=(shard.register, shard.name),
            spec=ShardSpec.of(layout, shard),
            inputs={"index": [INDEX] * overlaps, "held_out": [HELD_OUT] * held_out},
            outputs={
                "hashes": [HASHES] * dedup,
                "overlaps": [OVERLAPS] * overlaps,
                "copies": [COPIES] * held_out,
            },
            mem_mb=500 + index_mb(layout),
            seconds=0.05 + shard.size / ((150 if overlaps else 400) * MB),
        )


@step(plan, stage="select", version=2, wildcards=("register", "shard"), batchable=True)
def scan_shard(context: TaskContext, spec: ShardSpec) -> int:
    """Note the contaminated documents, the held-out copies and the others' hashes.

    Return the number of documents.
    """
    numbers = {source.name: number for number, source in enumerate(context.corpus)}
    kinds = {"hashes": runs.HASHED, "overlaps": runs.CONTAMINATED, "copies": runs.HELD_OUT_COPY}
    held_out = next(map(HeldOutIndex, context.inputs("held_out")), None)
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
            if is_train and "overlaps" in append:
                found, *passages = Index.shared(context).search(batch)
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

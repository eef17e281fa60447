"""The removed rows: a list for each shard, and all of them as `removed.parquet`.

A shard's list holds nothing of other shards but its matches. So where a new file changes none of
those, the shard is not encoded again.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from tokenmill.corpus import removed
from tokenmill.corpus.source import held_out_registers
from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.steps.select import runs
from tokenmill.steps.select.benchmarks import Index, Indexed, index_mb
from tokenmill.steps.select.duplicates import partitions
from tokenmill.steps.select.scan import index_tasks, scan_task, scanned_shards
from tokenmill.steps.shard_inputs import removal_tasks
from tokenmill.storage.files import write_json
from tokenmill.storage.ragged import Array, Ragged, to_arrow, to_numpy
from tokenmill.storage.tables import repeated, write_table
from tokenmill.tasks import Task, TaskContext, step

_WINDOW = 1 << 18  # documents at a time
_PASSAGES_KEPT, _PASSAGES_SHOWN = 20, 3


class Spec(Struct, frozen=True):
    """The shard whose removed rows a task lists."""

    register: str
    sources: list[str]
    number: int  # among the scanned shards


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each shard that was scanned."""
    compared = [f"find_duplicates/{partition}" for partition in partitions(layout)]
    for number, shard in enumerate(scanned_shards(layout)):
        yield Task(
            wildcards={"register": shard.register, "shard": shard.name},
            spec=Spec(shard.register, [source.name for source in shard.sources], number),
            needs={"documents": [scan_task(shard)], "duplicates": compared, **index_tasks(layout)},
            mem_mb=500 + index_mb(layout),
            seconds=0.05,
        )


@step(plan, stage="select", version=2)
def list_removed(context: TaskContext, spec: Spec) -> None:
    """Merge a shard's duplicates, held-out copies and contaminated rows into one sorted list."""
    sources = Ragged.from_texts(spec.sources).to_strings()
    with write_table(context.output("removed"), removed.SCHEMA) as table:
        for start in range(0, context.results("documents", int)[0], _WINDOW):
            parts = []
            for entries, reason, matches in _found_in_window(context, spec.number, start):
                registers, reasons = (
                    repeated(text, len(entries)).to_strings() for text in (spec.register, reason)
                )
                places, numbers, rows = (to_arrow(entries[f]) for f in ("place", "source", "row"))
                parts.append([places, registers, sources.take(numbers), rows, reasons, *matches])
            if parts:
                places, *columns = map(pa.concat_arrays, zip(*parts, strict=True))
                order = to_arrow(np.argsort(to_numpy(places) % np.uint64(1 << runs.PLACE_BITS)))
                removed.append_rows(table, [column.take(order) for column in columns])


def _found_in_window(
    context: TaskContext, shard: int, start: int
) -> Iterator[tuple[Array, str, list[pa.Array]]]:
    """Yield the entries of each kind from document `start` on, with their reason and matches."""
    first = (shard << runs.PLACE_BITS) + start
    if len(found := _window(context.inputs("duplicates"), runs.DUPLICATE, first)):
        names = msgspec.json.decode(context.inputs("sources")[0].read_bytes())
        matches = removed.match_columns(names, found["match_source"], found["match_row"])
        yield found, removed.DUPLICATE, matches
    if len(found := _window(context.inputs("copies"), runs.HELD_OUT_COPY, start)):
        held_out = removed.HeldOutIndex(context.inputs("held_out")[0])
        yield found, removed.DUPLICATE, held_out.positions(found["entry"])
    if len(found := _window(context.inputs("overlaps"), runs.CONTAMINATED, start)):
        numbers, rows, _ = Index.load(context).locate(found["start"])
        names = context.results("benchmarks", Indexed)[0].sources
        yield found, removed.CONTAMINATED, removed.match_columns(names, numbers, rows)


def _window(paths: list[Path], kind: np.dtype[Any], start: int) -> Array:
    found = (part for path in paths for part in runs.read_range(path, kind, start, start + _WINDOW))
    return np.concatenate([np.empty(0, kind), *found])


def plan_whole(layout: Layout) -> Iterator[Task]:
    """Plan one task, if the recipe has `dedup` or `decontaminate`."""
    settings = layout.settings
    if settings.selects:
        shards = [shard for shard in layout.all_shards if shard.has_bins]
        yield Task(
            spec=settings.decontaminate.words if settings.decontaminate else 0,
            needs={
                "lists": removal_tasks(layout, shards),
                "scans": list(map(scan_task, shards)) if settings.decontaminate else [],
                "benchmarks": index_tasks(layout)["benchmarks"],
            },
            mem_mb=500 + index_mb(layout),
        )


@step(plan_whole, stage="select", version=2)
def write_removed(context: TaskContext, spec: int) -> None:
    """Join the shards' lists, and report on the benchmarks. `spec` is `decontaminate.words`."""
    _join_lists(context.inputs("removed"), context.output("list"))
    for indexed in context.results("benchmarks", Indexed):
        _report_passages(context, indexed, spec)


def lists_copies(settings: Settings) -> bool:
    """With `dedup` or `decontaminate`, the pass ahead of the bins has found those copies."""
    return not settings.selects and bool(held_out_registers(settings))


def plan_copies(layout: Layout) -> Iterator[Task]:
    """Plan one task, if the bins' own tasks drop the copies of held-out documents."""
    if lists_copies(layout.settings):
        shards = [shard.task for shard in layout.all_shards if shard.has_bins]
        yield Task(needs={"shards": shards}, seconds=0.1)


@step(plan_copies, stage="bins", version=1)
def list_copies(context: TaskContext, spec: None) -> None:
    """Join the lists that the bins' tasks wrote."""
    _join_lists(context.inputs("copies"), context.output("list"))


def _join_lists(lists: list[Path], target: Path) -> None:
    with write_table(target, removed.SCHEMA) as table:
        for path in lists:
            for batch in pq.ParquetFile(path).iter_batches():
                removed.append_rows(table, batch.columns)


def _report_passages(context: TaskContext, indexed: Indexed, words: int) -> None:
    """Name the passages that removed most, so that boilerplate in a benchmark shows.

    The file gives only their positions. Their text is evaluation text, and goes to the terminal.
    """
    counts: Counter[tuple[int, int]] = Counter()
    for path in context.inputs("overlaps"):
        for entries in runs.read_range(path, runs.CONTAMINATED, 0, 1 << runs.PLACE_BITS):
            counts.update(entries[["start", "length"]].tolist())
    if indexed.short_rows or indexed.ignored_rows:
        context.messages.append(
            f"benchmark rows under {words} words: {indexed.short_rows:,} matched whole, "
            f"{indexed.ignored_rows:,} too short to look for"
        )
    if counts:
        context.messages.append("passages that removed most documents:")
    index, listed = Index.load(context), []
    for start, length in sorted(counts, key=lambda key: (-counts[key], key))[:_PASSAGES_KEPT]:
        number, row, word = (int(values[0]) for values in index.locate(np.array([start])))
        (register, source), count = indexed.sources[number], counts[start, length]
        listed.append(
            {"register": register, "source": source, "row": row, "word": word, "documents": count}
        )
        if len(listed) <= _PASSAGES_SHOWN:
            text = index.passage(start, length)[:100]
            context.messages.append(f"  {count:,}  {register}, {source}, row {row}: {text!r}")
    rows = {"short_rows": indexed.short_rows, "ignored_rows": indexed.ignored_rows}
    write_json(context.output("passages"), {"passages": listed, **rows})

"""The removed rows: a list for each shard, and all of them as `removed.parquet`.

A shard's list holds nothing of other shards but its matches. So where a new file changes none of
those, the shard is not encoded again.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.corpus import removed
from tokenmill.layout import Layout
from tokenmill.steps.select import runs
from tokenmill.steps.select.benchmarks import Index, Indexed, index_mb, index_tasks
from tokenmill.steps.select.duplicates import partition_tasks
from tokenmill.steps.select.held_out import lists_copies
from tokenmill.steps.select.scan import Scanned, scans
from tokenmill.steps.shard_inputs import loses_rows, removal_tasks
from tokenmill.storage.files import write_json
from tokenmill.storage.ragged import Array, Ragged, to_arrow
from tokenmill.storage.tables import write_table
from tokenmill.tasks import Task, TaskContext, step

_PASSAGES_KEPT, _PASSAGES_SHOWN = 20, 3


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each shard that can lose rows. Its spec is the number of its first source."""
    partitions = partition_tasks(layout)
    # With `dedup: near` a partition gives only the names, which every one of them has.
    compared = [*partitions[:1], "confirm_duplicates"]
    for scan in scans(layout):
        if not scan.named and loses_rows(layout.settings, scan.shard):
            yield Task(
                wildcards={"register": scan.shard.register, "shard": scan.shard.name},
                spec=scan.first_source,
                needs={
                    "scans": [scan.task],
                    "duplicates": compared if layout.settings.dedup == "near" else partitions,
                    "benchmarks": index_tasks(layout),
                },
                mem_mb=500 + index_mb(layout),
                seconds=0.05,
            )


@step(plan, stage="select", version=3)
def list_removed(context: TaskContext, spec: int) -> None:
    """Merge a shard's copies and contaminated rows into one sorted list."""
    (scanned,), first = context.results("scans", Scanned), runs.place(0, spec)
    paths = context.inputs("confirmed") or context.inputs("links")
    names = msgspec.json.decode(context.inputs("sources")[0].read_bytes())
    benchmarks = [name for each in context.results("benchmarks", Indexed) for name in each.sources]
    registers, sources = (
        Ragged.from_texts(column).to_strings() for column in zip(*names, *benchmarks, strict=True)
    )
    reasons = Ragged.from_texts(removed.REASONS).to_strings()
    with write_table(context.output("removed"), removed.SCHEMA) as table:
        for start, stop in pairwise(scanned.windows):
            bases = (runs.place(rank) + first for rank in runs.RANKS[1:])
            parts = [runs.gather(paths, runs.LINK, base + start, base + stop) for base in bases]
            overlaps = runs.gather(context.inputs("overlaps"), runs.CONTAMINATED, start, stop)
            if len(overlaps):
                numbers, rows, _ = Index.load(context).locate(overlaps["start"])
                match = runs.place(runs.EVALUATION, len(names) + numbers, rows)
                parts.append(runs.entries(runs.LINK, first + overlaps["place"], match, 0, np.nan))
            links = np.concatenate(parts)
            links = links[np.argsort(links["place"] % runs.place(1))]
            own, match = (
                [registers.take(to_arrow(numbers)), sources.take(to_arrow(numbers)), to_arrow(rows)]
                for _, numbers, rows in map(runs.unpacked, (links["place"], links["match"]))
            )
            why = reasons.take(to_arrow(_reasons(links)))
            removed.append_rows(table, [*own, why, *match, _without_nan(links["similarity"])])


def _reasons(links: Array) -> Array:
    """Return for each link an index into `REASONS`."""
    cases = {
        removed.CONTAMINATED: np.isnan(links["similarity"]),
        removed.TAKEN_DOWN: links["match"] >> runs.RANK_SHIFT == runs.NAMED,
        removed.NEAR_DUPLICATE: links["band"] != runs.EXACT,
    }
    indices = list(map(removed.REASONS.index, cases))
    return np.select(list(cases.values()), indices, removed.REASONS.index(removed.DUPLICATE))


def _without_nan(values: Array) -> pa.Array:
    """Make NaN null, since SQL takes NaN for the greatest number."""
    valid = pa.py_buffer(np.packbits(~np.isnan(values), bitorder="little"))
    return pa.Array.from_buffers(pa.float32(), len(values), [valid, to_arrow(values).buffers()[1]])


def plan_whole(layout: Layout) -> Iterator[Task]:
    """Plan one task, if the recipe has a pass ahead of the bins."""
    settings = layout.settings
    if settings.selects:
        yield Task(
            spec=settings.decontaminate.words if settings.decontaminate else 0,
            needs={
                "lists": removal_tasks(layout, layout.all_shards),
                "scans": [s.task for s in scans(layout) if s.named or settings.decontaminate],
                "benchmarks": index_tasks(layout),
            },
            mem_mb=500 + index_mb(layout),
        )


@step(plan_whole, stage="select", version=3)
def write_removed(context: TaskContext, spec: int) -> None:
    """Join the shards' lists, and report on what matched. `spec` is `decontaminate.words`."""
    _join_lists(context.inputs("removed"), context.output("list"))
    for indexed in context.results("benchmarks", Indexed):
        _report_passages(context, indexed, spec)
    named = [each.named for each in context.results("scans", Scanned) if each.named]
    for field, (listed, _) in named[0].items() if named else ():
        found = {value for each in named for value in each[field][1]}
        context.messages.append(f"takedown.{field}: {len(found):,} of {listed:,} values name a row")


def plan_copies(layout: Layout) -> Iterator[Task]:
    """Plan one task, if the bins' own tasks drop the copies of held-out documents."""
    if lists_copies(layout.settings):
        shards = [shard.task for shard in layout.all_shards if shard.has_bins]
        yield Task(needs={"shards": shards}, seconds=0.1)


@step(plan_copies, stage="bins", version=2)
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
        for entries in runs.read_range(path, runs.CONTAMINATED, 0, runs.place(1)):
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

"""The rows by fate and by the test that they failed, as the summary shows them.

A whole run gets these counts from the bins' tasks. The target `select` has to read the rows itself.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from tokenmill.layout import Layout
from tokenmill.results.manifest import RowCounts
from tokenmill.settings.types import MB
from tokenmill.steps.shard_inputs import ShardSpec, removal_tasks, shard_task
from tokenmill.tasks import Outcome, Task, TaskContext, step


class ShardRows(Struct):
    """By source, a shard's rows by fate and by failed test. A `ShardResult` has these too."""

    fates: dict[str, dict[str, int]]
    failed: dict[str, dict[str, int]]


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each shard. The runner drops them unless `select` is among the targets."""
    for shard in layout.all_shards:
        yield shard_task(
            layout,
            shard,
            wildcards={"register": shard.register, "shard": shard.name},
            spec=ShardSpec.of(layout, shard),
            needs={"removals": removal_tasks(layout, [shard])},
            seconds=0.05 + shard.size / (100 * MB),
        )


@step(plan, stage="counts", version=1)
def count_rows(context: TaskContext, spec: ShardSpec) -> ShardRows:
    """Read a shard as its bins would, and keep only the counts."""
    stream = spec.stream(context)
    for _ in stream:
        pass
    fates = {source: dict(+counts) for source, counts in stream.fates.items()}
    return ShardRows(fates, stream.failed_counts())


def row_tables(done: Mapping[str, Outcome], *rules: str) -> tuple[list[list[str]], list[list[str]]]:
    """Add up the tasks of these rules into a table of fates and one of failed tests."""
    fates: dict[str, Counter[str]] = defaultdict(Counter)
    failed: dict[str, Counter[str]] = defaultdict(Counter)
    for task in (task for task in sorted(done) if task.partition("/")[0] in rules):
        register, rows = task.split("/")[-2], msgspec.convert(done[task].result, ShardRows)
        for source, counts in rows.fates.items():
            fates[register].update(counts, read=sum(counts.values()))
            failed[register].update(rows.failed.get(source, {}))
    fates["total"] = sum(fates.values(), Counter())
    others = (fate for fate in RowCounts.__struct_fields__[2:] if fates["total"][fate])
    columns = {"read": "read", "stay": "written", **{fate: fate for fate in others}}
    by_fate = [[name, *(f"{n[fate]:,}" for fate in columns.values())] for name, n in fates.items()]
    by_test = [
        [f"{name}: {test}", f"{count:,}", f"{count / fates[name]['read']:.1%}"]
        for name, tests in failed.items()
        for test, count in sorted(tests.items(), key=lambda item: (-item[1], item[0]))
    ]
    return [["register", *columns], *by_fate], [["first test failed", "rows", "share"], *by_test]

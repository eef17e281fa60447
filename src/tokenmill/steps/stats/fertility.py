"""Exact counts from the bins' tasks: bytes and characters a token, and the rows by fate."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from tokenmill.corpus.documents import DistinctSketch
from tokenmill.corpus.removed import REASONS
from tokenmill.errors import TokenmillError
from tokenmill.layout import ShardResult, Totals
from tokenmill.results.manifest import RowCounts
from tokenmill.settings.types import SPLITS
from tokenmill.steps.stats.plan import FertilitySpec, plan_fertility
from tokenmill.storage.files import write_json
from tokenmill.tasks import TaskContext, step

TASK = "count_fertility"

DUPLICATE_SHARE = 0.05


class Overview(Struct):
    """The task's result, for the summary of a run."""

    registers: dict[str, dict[str, Any]]  # figures of both splits
    total: dict[str, Any]
    engines: list[str]


@step(plan_fertility, stage="stats", version=3)
def count_fertility(context: TaskContext, spec: FertilitySpec) -> Overview:
    """Add up the shards' counts into fertility.json, and report what became of the rows."""
    binned = {
        name: [context.result(t, ShardResult) for t in some] for name, some in spec.shards.items()
    }
    _require_rows(binned)
    everything = [shard for shards in binned.values() for shard in shards]
    total = _figures(everything, SPLITS)
    content: dict[str, dict[str, Any]] = {split: {} for split in SPLITS}
    for name, shards in binned.items():
        for split in shards[0].splits:
            content.setdefault(split, {})[name] = _figures(shards, [split])
    content["total"] = total | {split: _figures(everything, [split]) for split in SPLITS}
    write_json(context.output("fertility"), content)
    context.messages += _fate_lines(binned)
    context.warnings += _row_warnings(binned, context.inputs("statistics"), spec)
    registers = {name: _figures(shards, shards[0].splits) for name, shards in binned.items()}
    return Overview(registers, total, sorted({shard.engine for shard in everything}))


def _figures(shards: list[ShardResult], splits: Iterable[str]) -> dict[str, Any]:
    parts: list[Totals] = [
        shard.splits.get(split, Totals()) for split in splits for shard in shards
    ]
    names = ("documents", "bytes", "characters", "tokens")
    sums = {name: sum(getattr(part, name) for part in parts) for name in names}
    return sums | {
        f"{unit}_per_token": round(sums[unit] / sums["tokens"], 6) if sums["tokens"] else None
        for unit in ("bytes", "characters")
    }


def _require_rows(registers: Mapping[str, list[ShardResult]]) -> None:
    """Refuse a register that its filters emptied: the model would lack a whole kind of text."""
    for name, shards in registers.items():
        fates = _fates(shards)
        passed = fates.total() - fates["filtered"] - fates["empty"] - fates["rejected"]
        if fates["filtered"] and not passed:
            tests = (test for shard in shards for some in shard.failed.values() for test in some)
            key = "quality" if any(test.startswith("quality.") for test in tests) else "where"
            raise TokenmillError(
                f"registers.{name}.{key}: no row passes it. Fix the test, or remove the register."
            )


def _fate_lines(registers: Mapping[str, list[ShardResult]]) -> list[str]:
    """A line for all rows, unless every one of them was written."""
    total = sum(map(_fates, registers.values()), Counter())
    fates = dict.fromkeys(["written", "evaluation", *RowCounts.__struct_fields__])
    parts = [f"{total[fate]:,} {fate}" for fate in fates if total[fate]]
    return [f"rows: {total.total():,} read = {' + '.join(parts)}"] if len(parts) > 1 else []


def _row_warnings(
    registers: Mapping[str, list[ShardResult]], statistics: list[Path], spec: FertilitySpec
) -> Iterator[str]:
    """Advice on the rows. `statistics` are the files of the shards that have bins."""
    shards = [shard for some in registers.values() for shard in some]
    if rejected := _fates(shards)["rejected"]:
        yield f"Bad rows left out: {rejected:,}. To keep them, fix those in rejected.jsonl."
    for name, fates in ((name, _fates(some)) for name, some in registers.items()):
        if not fates["written"] and any(fates[reason] for reason in REASONS):
            yield f"No row of {name} is left: all match rows of other registers. Check its `files`."
    distinct, filled = DistinctSketch(), set()
    for path in statistics:
        with np.load(path) as arrays:
            distinct.merge(arrays["distinct"])
            filled.update(arrays["filled"].tolist())
    for field in sorted(set(spec.keep) - filled):
        yield f"No document has the field `{field}`, so its column is all null. Check `keep`."
    written = _fates(shards)["written"]
    if (
        not spec.dedup
        and written
        and (share := 1 - distinct.estimate() / written) > DUPLICATE_SHARE
    ):
        yield (
            f"About {share:.0%} of the documents are copies of others. "
            "Set `dedup: exact` to keep one of each."
        )


def _fates(shards: list[ShardResult]) -> Counter[str]:
    total: Counter[str] = Counter()
    for rows in (rows for shard in shards for rows in shard.fates.values()):
        total.update(rows)
    return total

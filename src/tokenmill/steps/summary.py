"""The few lines with which a run ends."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from tokenmill.errors import printable, printable_lines
from tokenmill.results.manifest import REPORT
from tokenmill.settings import Settings
from tokenmill.settings.types import show_size
from tokenmill.steps.sample import SampleResult, sample_task
from tokenmill.steps.stats import fertility
from tokenmill.tasks import Outcome


def summary(done: Mapping[str, Outcome], settings: Settings, address: str, more: list[str]) -> str:
    """Sum up the tasks that are `done`. `more` are the warnings that come from no task."""
    outcomes = done.values()
    counted = done.get(fertility.TASK)
    overview = msgspec.convert(counted.result, fertility.Overview) if counted else None
    lines = ["", *_aligned(list(_rows(done, list(settings.registers), overview))), ""]
    lines += [line for each in outcomes if each.messages for line in (*each.messages, "")]
    warnings = [*(w for each in outcomes for w in each.warnings), *more]
    lines += [f"warning: {printable(warning)}" for warning in dict.fromkeys(warnings)]
    if overview:
        lines.append(f"engine:  {', '.join(overview.engines)}")
    verdict = done["settle_lock"].result if "settle_lock" in done else "untouched by this target"
    lines += [f"lock:    {verdict}", f"results: {address}"]
    if "write_report" in done:
        lines.append(f"report:  {address}/{REPORT}")
    return printable_lines("\n".join(lines))


def _rows(
    done: Mapping[str, Outcome], registers: list[str], overview: fertility.Overview | None
) -> Iterator[list[str]]:
    sampled = {
        name: msgspec.convert(done[sample_task(name)].result, SampleResult).bytes
        for name in registers
        if sample_task(name) in done
    }
    columns = ["documents", "tokens", "bytes/token", "chars/token"] if overview else []
    yield ["register", "sample", *columns]
    for name in registers:
        figures = _figures(overview.registers[name]) if overview else []
        yield [name, show_size(sampled[name]) if name in sampled else "-", *figures]
    total = _figures(overview.total) if overview else []
    yield ["total", show_size(sum(sampled.values())) if sampled else "-", *total]


def _figures(figures: dict[str, Any]) -> list[str]:
    ratios = (figures["bytes_per_token"], figures["characters_per_token"])
    counts = [f"{figures['documents']:,}", f"{figures['tokens']:,}"]
    return counts + ["-" if ratio is None else f"{ratio:.2f}" for ratio in ratios]


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])

"""The page that shows a result."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from tokenmill.layout import Layout
from tokenmill.settings.model import ReportSettings
from tokenmill.steps.manifest import judge_manifest, manifest_mb
from tokenmill.storage.files import write_bytes
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition


class ReportSpec(Struct, frozen=True):
    """The settings that shape the page."""

    locked: bool
    report: ReportSettings


def plan(layout: Layout) -> Iterator[Task]:
    """Plan the task that writes the page, once the manifest and the figures are there."""
    settings = layout.settings
    # Only some recipes have these figures.
    figures = [name for name in ("fit_bigrams", "compare_languages") if name in layout.task_ids]
    yield Task(
        spec=ReportSpec(settings.locked, settings.report),
        needs={"warnings": ["write_manifest"], "figures": figures},
        mem_mb=manifest_mb(layout) + 300,
    )


@step(plan, stage="report", version=2, describes=True)
def write_report(context: TaskContext, spec: ReportSpec) -> None:
    """Write report.html."""
    from tokenmill.report import page

    manifest, verdict = judge_manifest(context, locked=spec.locked)
    roles = ("figures", "bigram", "languages", "passages", "examples")
    html = page.render(
        Definition.load(context.inputs("tokenizer")[0].parent),
        [path for role in roles for path in context.inputs(role)],
        msgspec.to_builtins(manifest),
        verdict,
        context.result("write_manifest", list[str]),
        spec.report,
    )
    write_bytes(context.output("page"), html)

"""The page that shows a result."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from tokenmill.layout import Layout, tokenizer_files
from tokenmill.results.manifest import MANIFEST, REPORT
from tokenmill.results.metrics import EXAMPLES
from tokenmill.settings.model import ReportSettings
from tokenmill.steps.manifest import judge_manifest, manifest_mb
from tokenmill.tasks import Task, TaskContext, step


class Spec(Struct, frozen=True):
    """The settings that shape the page."""

    locked: bool
    report: ReportSettings
    release: str  # another may draw another page


def plan(layout: Layout) -> Iterator[Task]:
    """The task that writes the page, once the manifest and the figures are there."""
    from importlib.metadata import version

    settings = layout.settings
    paths = (path for task in layout.tasks.values() for path in task.paths)
    metrics = [path for path in paths if path.startswith("stats/")]
    yield Task(
        spec=Spec(settings.locked, settings.report, version("tokenmill")),
        inputs={
            "manifest": [MANIFEST],
            "figures": [*tokenizer_files(), *metrics],
            "examples": [EXAMPLES],
        },
        needs={"warnings": ["write_manifest"]},
        outputs={"page": [REPORT]},
        mem_mb=manifest_mb(layout) + 300,
    )


@step(plan, stage="report", version=2, describes=True)
def write_report(context: TaskContext, spec: Spec) -> None:
    """Write report.html."""
    from tokenmill.report import page

    manifest, verdict = judge_manifest(context, locked=spec.locked)
    page.write(
        context.root,
        msgspec.to_builtins(manifest),
        page.LockState(verdict.message, verdict.reproduced, verdict.failed),
        context.result("write_manifest", list[str]),
        spec.report,
        context.inputs("examples")[0],
    )

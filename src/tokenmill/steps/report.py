"""The files with which a result explains itself: the report, the card and `settings.yaml`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from tokenmill.layout import Layout
from tokenmill.results import card, editable
from tokenmill.results.manifest import CARD, SETTINGS, Manifest
from tokenmill.results.settings_file import settings_file
from tokenmill.settings.model import ReportSettings
from tokenmill.steps.manifest import judge_manifest, manifest_mb
from tokenmill.storage.files import write_bytes
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition


class PageSpec(Struct, frozen=True):
    """The settings that shape the page."""

    locked: bool
    report: ReportSettings


def plan_page(layout: Layout) -> Iterator[Task]:
    """Plan the task that writes the page, once the manifest and the figures are there."""
    settings = layout.settings
    # Only some recipes have these figures.
    figures = [name for name in ("fit_bigrams", "compare_languages") if name in layout.task_ids]
    yield Task(
        spec=PageSpec(settings.locked, settings.report),
        needs={"warnings": ["write_manifest"], "figures": figures},
        mem_mb=manifest_mb(layout) + 300,
    )


@step(plan_page, stage="report", version=2, describes=True)
def write_report(context: TaskContext, spec: PageSpec) -> None:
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


class CardSpec(Struct, frozen=True):
    """What the card's task needs beside the manifest."""

    settings: str  # the text of the file
    own_settings: list[str]  # the run's settings files that a result's could be


def plan_card(layout: Layout) -> Iterator[Task]:
    """Plan the task that writes the card and `settings.yaml`."""
    own = [name for name in layout.settings_files if Path(name).resolve().name == SETTINGS]
    yield Task(
        spec=CardSpec(settings_file(layout.given, layout.settings), own),
        mem_mb=manifest_mb(layout),
    )


@step(plan_card, stage="report", version=2, describes=True)
def write_card(context: TaskContext, spec: CardSpec) -> None:
    """Write both files into the result, unless the user has edited them."""
    given = {Path(name).resolve() for name in spec.own_settings}
    manifest = Manifest.load(context.inputs("manifest")[0])
    figures = [*context.inputs("fertility"), *context.inputs("packs")]
    texts = {CARD: card.card(manifest, figures), SETTINGS: spec.settings}
    for path, text in texts.items():
        is_input = (context.store.root / path).resolve() in given
        context.notices += editable.install(context.store, path, text, is_input=is_input)
    context.installed = list(texts)

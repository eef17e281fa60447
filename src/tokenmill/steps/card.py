"""The two files with which a result explains itself: `README.md` and `settings.yaml`."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from tokenmill.layout import Layout
from tokenmill.results import card, editable
from tokenmill.results.manifest import CARD, SETTINGS, Manifest
from tokenmill.results.settings_file import settings_file
from tokenmill.steps.manifest import manifest_mb
from tokenmill.tasks import Task, TaskContext, step


class CardSpec(Struct, frozen=True):
    settings: str  # the text of the file
    own_settings: list[str]  # the run's settings files that a result's could be


def plan(layout: Layout) -> Iterator[Task]:
    own = [name for name in layout.settings_files if Path(name).resolve().name == SETTINGS]
    yield Task(
        spec=CardSpec(settings_file(layout.given, layout.settings), own),
        mem_mb=manifest_mb(layout),
    )


@step(plan, stage="report", version=2, describes=True)
def write_card(context: TaskContext, spec: CardSpec) -> None:
    """The files are no outputs, since Snakemake would delete an edited one before this job."""
    given = {Path(name).resolve() for name in spec.own_settings}
    texts = {
        CARD: card.card(context.store.root, Manifest.load(context.store.root)),
        SETTINGS: spec.settings,
    }
    for path, text in texts.items():
        is_input = (context.store.root / path).resolve() in given
        context.notices += editable.install(context.store, path, text, is_input=is_input)
    context.installed = list(texts)

"""The files with which a result explains itself: the report, the card and `settings.yaml`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from tokenmill.chat import saved
from tokenmill.layout import Layout, tokenizer_folder
from tokenmill.results import card, editable
from tokenmill.results.manifest import CARD, SETTINGS, Manifest
from tokenmill.results.metrics import MAIN, Figures
from tokenmill.results.settings_file import settings_file
from tokenmill.settings.chat import MODEL, default_chat
from tokenmill.settings.compare import expand_compare
from tokenmill.settings.model import ReportSettings
from tokenmill.settings.tokenizer import EOS, SPECIAL_TOKENS
from tokenmill.steps.manifest import judge_manifest, manifest_mb
from tokenmill.steps.tokenize.checks import planned_definition
from tokenmill.storage.files import write_bytes
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition


class PageSpec(Struct, frozen=True):
    """The settings that shape the page."""

    locked: bool
    report: ReportSettings
    pastes: dict[str, dict[str, Any]]  # by tokenizer, the settings that make it the main one


def plan_page(layout: Layout) -> Iterator[Task]:
    """Plan the task that writes the page, once the manifest and the figures are there."""
    settings = layout.settings
    if settings.bins.origin:
        return
    # Only some recipes have these figures.
    figures = [name for name in ("fit_bigrams", "compare_languages") if name in layout.task_ids]
    # As in `settings.yaml`, they have pinned revisions and no path of this machine.
    given = yaml.safe_load(settings_file(expand_compare(layout.given), settings))
    compared = given.get("compare") or ()
    pastes = {tokenizer_folder(name): _as_main(layout, given, name) for name in compared}
    pastes[MAIN] = {"tokenizer": given.get("tokenizer") or {}}
    yield Task(
        spec=PageSpec(settings.locked, settings.report, pastes),
        needs={"warnings": ["write_manifest"], "figures": figures},
        mem_mb=manifest_mb(layout) + 300,
    )


def _as_main(layout: Layout, given: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a compared tokenizer's settings, with the tokens that only the bins need."""
    settings, keys = layout.settings, dict(given["compare"][name])
    own = settings.compare[name]
    paste: dict[str, Any] = {"tokenizer": keys}
    imported = layout.imported[name].definition if name in layout.imported else None
    needed = [register.marker for register in settings.registers.values() if register.marker]
    if imported and any(register.fim for register in settings.registers.values()):
        needed += imported.fim
    if imported and not imported.end_is_known:
        keys["eos"] = EOS
        needed.append(EOS)
    chat: Any = None if imported and imported.template else default_chat()
    if chat and given.get("chat") == MODEL:
        paste["chat"] = None
    elif given.get("chat") not in (None, MODEL):
        chat = saved.resolve(planned_definition(layout), settings.chat)
    if settings.chat_markers or given.get("chat"):
        known = (*planned_definition(layout).specials, *SPECIAL_TOKENS)
        needed += [token for token in known if token in str(chat)]
    has = imported.specials if imported else own.specials
    if missing := [token for token in needed if token not in has]:
        listed = [token for token in (*own.special_tokens, *own.new_special_tokens) if token in has]
        keys["special_tokens"] = list(dict.fromkeys(listed + missing))
    return paste


@step(plan_page, stage="report", version=3, describes=True)
def write_report(context: TaskContext, spec: PageSpec) -> None:
    """Write report.html, and give the summary its recommendation."""
    from tokenmill.report import page
    from tokenmill.report.recommendation import Recommendation

    manifest, verdict = judge_manifest(context, locked=spec.locked)
    roles = ("figures", "bigram", "languages", "passages", "examples")
    figures = Figures.load(path for role in roles for path in context.inputs(role))
    main = context.inputs("tokenizers")[0].parent
    model_size = spec.report.model_size
    answer = Recommendation(main.parent, figures, manifest.settings, spec.pastes, model_size)
    html = page.render(
        Definition.load(main),
        figures,
        answer,
        msgspec.to_builtins(manifest),
        verdict,
        context.result("write_manifest", list[str]),
        spec.report,
    )
    write_bytes(context.output("page"), html)
    context.messages += answer.summary()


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

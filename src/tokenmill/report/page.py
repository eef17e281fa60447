"""Filling in the page's templates."""

from pathlib import Path

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from tokenmill.report import charts, lab, spelling, tables
from tokenmill.report.recommendation import Recommendation
from tokenmill.results import metrics
from tokenmill.results.lock import Verdict
from tokenmill.results.metrics import MAIN, Figures, Usage
from tokenmill.settings.model import ReportSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder

# The page stays small however large the run; the manifest and stats/ have the rest.
TOKENS_LISTED = 32


def render(
    definition: Definition,
    figures: Figures,
    answer: Recommendation,
    manifest: tables.Manifest,
    lock: Verdict,
    warnings: list[str],
    options: ReportSettings,
) -> bytes:
    """Return the page. `definition` is that of the main tokenizer."""
    page = _templates().get_template("page.html")
    html = page.render(
        msgspec.structs.asdict(figures),
        answer=answer,
        folders=figures.compression.folders,
        manifest=manifest,
        lock=lock,
        warnings=warnings,
        excerpts=options.excerpts,
        model=definition.json["model"]["type"],
        rare_tokens=_rare_tokens(definition, figures.vocabulary.usage),
        lab=Markup(lab.section(definition) if options.lab else ""),
    )
    return html.encode(errors="backslashreplace")


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(spelling.FILTERS | tables.FILTERS)
    templates.globals.update(
        charts=charts,
        records=metrics,
        spell=spelling,
        MAIN=MAIN,
        BASE=metrics.BASE,
        TOKENS_LISTED=TOKENS_LISTED,
        LANGUAGES_LISTED=2000,
        ARTEFACTS_LISTED=300,
        WARNINGS_LISTED=100,
    )
    return templates


def _rare_tokens(definition: Definition, usage: Usage) -> dict[int, str]:
    """Some of the ids that the bins hardly use, evenly spread, and their text."""
    ids = usage.never + usage.hardly
    some = ids[:: 1 + len(ids) // TOKENS_LISTED]
    rows = Decoder(definition).decode(Ragged(np.array(some, np.int64), np.arange(len(some) + 1)))
    texts = (str(view, "utf-8", "backslashreplace") for view in rows.views())
    return dict(zip(some, texts, strict=True))

"""Filling in the page's templates."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from tokenmill.report import charts, lab, spelling, tables
from tokenmill.results import metrics
from tokenmill.results.lock import Verdict
from tokenmill.results.metrics import MAIN, Compression, Translated, Usage, Vocabulary
from tokenmill.settings.model import ReportSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder

# The page stays small however large the run; the manifest and stats/ have the rest.
TOKENS_LISTED = 32

# The record in each file of figures, by the file's stem. Some recipes lack the last three.
_FIGURES: dict[str, Any] = {
    "compression": Compression,
    "fertility": dict,
    "vocabulary": Vocabulary,
    "corpus": metrics.Corpus,
    "examples": metrics.Examples,
    "language_costs": dict[str, Translated],
    "bigram": metrics.Bigram,
    "contamination": dict,
}


def render(
    definition: Definition,
    files: Iterable[Path],
    manifest: tables.Manifest,
    lock: Verdict,
    warnings: list[str],
    options: ReportSettings,
) -> bytes:
    """Return the page. `files` are the JSON files of figures that the run has."""
    figures: dict[str, Any] = dict.fromkeys(_FIGURES)
    for path in files:
        figures[path.stem] = msgspec.json.decode(path.read_bytes(), type=_FIGURES[path.stem])
    compression, translations = figures["compression"], figures["language_costs"] or {}
    folders = metrics.in_order(compression.vocab_sizes)
    compression.vocab_sizes = {folder: compression.vocab_sizes[folder] for folder in folders}
    page = _templates().get_template("page.html")
    html = page.render(
        figures,
        folders=folders,
        translations=translations,
        lossy=_any_loss(compression, translations),
        manifest=manifest,
        lock=lock,
        warnings=warnings,
        excerpts=options.excerpts,
        fates=tables.fates(manifest),
        model=definition.json["model"]["type"],
        extension=compression.total.changed_documents is not None,
        rare_tokens=_rare_tokens(definition, figures["vocabulary"].usage),
        lab=Markup(lab.section(definition) if options.lab else ""),
    )
    return html.encode(errors="backslashreplace")


def _any_loss(compression: Compression, translations: dict[str, Translated]) -> bool:
    languages = [each for found in translations.values() for each in found.languages.values()]
    rates = [m.kept_rate for row in compression.registers.values() for m in row.tokenizers.values()]
    rates += [cost.kept_rate for row in languages for cost in row.tokenizers.values()]
    return any(map(spelling.loss_mark, rates))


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
        percent=spelling.percent,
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

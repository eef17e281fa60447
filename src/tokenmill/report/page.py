"""Filling in the page's templates, and the filters that give the rows of its tables."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from tokenmill.report import charts, lab, spelling
from tokenmill.report.recommendation import Recommendation
from tokenmill.results import metrics
from tokenmill.results.lock import Verdict
from tokenmill.results.metrics import MAIN, Figures, LanguageCosts, Lengths, Translated, Usage
from tokenmill.settings.model import ReportSettings
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder

Manifest = dict[str, Any]

# The page stays small however large the run; the manifest and stats/ have the rest.
TOKENS_LISTED = 32


def render(
    definition: Definition,
    figures: Figures,
    answer: Recommendation,
    manifest: Manifest,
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
    tables = (row_counts, top_folders, setting_rows, by_cost, quantile)
    templates.filters.update({each.__name__: each for each in (*spelling.FILTERS, *tables)})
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


def row_counts(manifest: Manifest, key: str) -> dict[str, Counter[str]]:
    """Add up for each register its inputs' `rows` by fate, or those that `failed` by test."""
    return {
        register: sum((Counter(source.get(key, {})) for source in sources.values()), Counter[str]())
        for register, sources in manifest["inputs"].items()
    }


def top_folders(manifest: Manifest) -> dict[str, list[int]]:
    """Group the artefacts' sizes by the file or folder at the top of the result."""
    sizes: dict[str, list[int]] = {}
    for path, entry in manifest["artefacts"].items():
        sizes.setdefault("".join(path.partition("/")[:2]), []).append(entry["bytes"])
    return dict(sorted(sizes.items()))


def setting_rows(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield each setting as YAML. Each register, tokenizer, role and pack has its own row."""
    for key, value in manifest["settings"].items():
        nested = isinstance(value, dict) and all(isinstance(v, dict) for v in value.values())
        rows = {f"{key}.{name}": each for name, each in value.items()} if nested else {key: value}
        for name, row in rows.items():
            shown = _in_use(row) if isinstance(row, dict) else row
            yield name, json.dumps(shown, ensure_ascii=False)


def _in_use(settings: dict[str, Any]) -> dict[str, Any]:
    """Without what is unset, nor the defaults for training, which an imported tokenizer ignores."""
    unused: dict[str, Any] = {}
    if settings.get("from"):
        unused = json.loads(msgspec.json.encode(TokenizerSettings()))
    return {key: value for key, value in settings.items() if value not in (None, unused.get(key))}


def by_cost(found: Translated) -> list[tuple[str, LanguageCosts]]:
    """List the supported languages and then the others, each with the most costly first."""

    def order(row: tuple[str, LanguageCosts]) -> tuple[bool, float]:
        return not row[1].supported, -(row[1].tokenizers[MAIN].cost.value or 0)

    return sorted(found.languages.items(), key=order)


def quantile(classes: list[Lengths], share: float) -> str:
    """Return the limit of the length class that holds this quantile of the documents."""
    left = share * sum(each.documents for each in classes)
    for each in classes:
        left -= each.documents
        if left <= 0:
            return f"≤ {each.up_to:,}"
    return spelling.NOTHING

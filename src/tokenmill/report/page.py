"""Filling in the page's templates."""

from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from tokenmill.report import charts, lab, spelling, tables
from tokenmill.results import metrics
from tokenmill.results.metrics import MAIN, Compression, Translated, Usage, Vocabulary
from tokenmill.settings.model import ReportSettings
from tokenmill.storage import files
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder

# The page stays small however large the run; the manifest and stats/ have the rest.
TOKENS_LISTED = 32
ARTEFACTS_LISTED = 300
LANGUAGES_LISTED = 2000
WARNINGS_LISTED = 100

Record = TypeVar("Record")


class LockState(NamedTuple):
    """What the run did with its lock. With neither flag, the lock is new."""

    message: str
    reproduced: bool = False
    failed: bool = False


def write(
    root: Path,
    manifest: tables.Manifest,
    lock: LockState,
    warnings: list[str],
    options: ReportSettings,
    examples: Path,
) -> None:
    """Write `root/report.html`. `examples` is the work file with the excerpts."""
    definition = Definition.load(root / MAIN)
    figures = _figures(root, manifest)
    page = _templates().get_template("page.html")
    html = page.render(
        figures,
        manifest=manifest,
        lock=lock,
        warnings=warnings,
        excerpts=options.excerpts,
        examples=msgspec.json.decode(examples.read_bytes(), type=metrics.Examples),
        fates=tables.fates(manifest),
        model=definition.json["model"]["type"],
        extension=figures["compression"].total.changed_documents is not None,
        rare_tokens=_rare_tokens(definition, figures["vocabulary"].usage),
        lab=Markup(lab.section(definition) if options.lab else ""),
    )
    files.write_bytes(root / "report.html", html.encode(errors="backslashreplace"))


def _figures(root: Path, manifest: tables.Manifest) -> dict[str, Any]:
    def load(path: str, kind: type[Record]) -> Record:
        return msgspec.json.decode((root / path).read_bytes(), type=kind)

    def load_if_made(path: str, kind: type[Record]) -> Record | None:
        return load(path, kind) if path in manifest["artefacts"] else None

    compression = load(metrics.COMPRESSION, Compression)
    translations = load_if_made(metrics.LANGUAGE_COSTS, dict[str, Translated]) or {}
    sizes = compression.vocab_sizes
    folders = metrics.in_order(sizes)
    compression.vocab_sizes = {folder: sizes[folder] for folder in folders}
    return {
        "folders": folders,
        "lossy": _any_loss(compression, translations),
        "compression": compression,
        "translations": translations,
        "bigram": load_if_made(metrics.BIGRAM, metrics.Bigram),
        "contamination": load_if_made(metrics.CONTAMINATION, dict[str, Any]),
        "fertility": load(metrics.FERTILITY, dict[str, Any]),
        "vocabulary": load(metrics.VOCABULARY, Vocabulary),
        "corpus": load(metrics.CORPUS, metrics.Corpus),
    }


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
        # Each template is compiled to be rendered once.
        optimized=False,
    )
    templates.filters.update(spelling.FILTERS | tables.FILTERS)
    templates.globals.update(
        charts=charts,
        records=metrics,
        percent=spelling.percent,
        MAIN=MAIN,
        BASE=metrics.BASE,
        TOKENS_LISTED=TOKENS_LISTED,
        LANGUAGES_LISTED=LANGUAGES_LISTED,
        ARTEFACTS_LISTED=ARTEFACTS_LISTED,
        WARNINGS_LISTED=WARNINGS_LISTED,
    )
    return templates


def _rare_tokens(definition: Definition, usage: Usage) -> dict[int, str]:
    """Some of the ids that the bins hardly use, evenly spread, and their text."""
    ids = usage.never + usage.hardly
    some = ids[:: 1 + len(ids) // TOKENS_LISTED]
    rows = Decoder(definition).decode(Ragged(np.array(some, np.int64), np.arange(len(some) + 1)))
    texts = (str(view, "utf-8", "backslashreplace") for view in rows.views())
    return dict(zip(some, texts, strict=True))

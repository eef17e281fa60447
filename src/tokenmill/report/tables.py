"""The rows of the page's tables, worked out from the manifest and the metrics."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from tokenmill.report import spelling
from tokenmill.results.metrics import MAIN, LanguageCosts, Lengths, Translated
from tokenmill.settings.tokenizer import TokenizerSettings

Manifest = dict[str, Any]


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


_FILTERS = (row_counts, top_folders, setting_rows, by_cost, quantile)
FILTERS = {each.__name__: each for each in _FILTERS}

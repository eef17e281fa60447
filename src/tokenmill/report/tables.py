"""The rows of the page's tables, worked out from the manifest and the metrics."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from tokenmill.report import spelling
from tokenmill.results.metrics import MAIN, LanguageCosts, Lengths, Translated
from tokenmill.settings.tokenizer import TokenizerSettings

Manifest = dict[str, Any]


class Fates(NamedTuple):
    """Counts of rows. Beside `read` and `written`, only the fates that some row had."""

    registers: dict[str, dict[str, int]]
    total: dict[str, int]


def fates(manifest: Manifest) -> Fates:
    """Add up the manifest's rows by fate, for each register and in all."""
    counts = {
        register: sum((Counter(source["rows"]) for source in sources.values()), Counter[str]())
        for register, sources in manifest["inputs"].items()
    }
    total = sum(counts.values(), Counter[str]())
    names = dict.fromkeys(["read", "written", *sorted(total)])
    return Fates(
        {register: {name: some[name] for name in names} for register, some in counts.items()},
        {name: total[name] for name in names},
    )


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


def by_cost(found: Translated, folder: str = MAIN) -> list[tuple[str, LanguageCosts]]:
    """List the supported languages and then the others, each with the most costly first."""

    def order(row: tuple[str, LanguageCosts]) -> tuple[bool, float]:
        return not row[1].supported, -(row[1].tokenizers[folder].cost.value or 0)

    return sorted(found.languages.items(), key=order)


def highest_cost(found: Translated) -> float:
    """Return the cost that fills a whole bar in the chart of languages."""
    costs = (cost for each in found.supported().values() for cost in each.tokenizers.values())
    return max((each.cost.value or 0 for each in costs), default=0) or 1


def least_kept(found: Translated, folder: str) -> float:
    """Return the lowest share of a supported language's text that a tokenizer gives back."""
    return min(each.tokenizers[folder].kept_rate or 0 for each in found.supported().values())


def model_width(parameters: int) -> int:
    """Return the width of a usual transformer with so many parameters.

    It has 12 × width² parameters a layer, and a layer for each 64 of width.
    """
    return 32 * max(round(float((parameters * 64 / 12) ** (1 / 3)) / 32), 1)


def quantile(classes: list[Lengths], share: float) -> str:
    """Return the limit of the length class that holds this quantile of the documents."""
    left = share * sum(each.documents for each in classes)
    for each in classes:
        left -= each.documents
        if left <= 0:
            return f"≤ {each.up_to:,}"
    return spelling.NOTHING


_FILTERS = (top_folders, setting_rows, by_cost, highest_cost, least_kept, model_width, quantile)
FILTERS = {each.__name__: each for each in _FILTERS}

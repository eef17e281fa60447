"""The one answer of the page and the summary: a tokenizer, its reason and price, and what to do.

The measure is what one pass over the corpus costs to train on. That is a tokenizer's tokens times
the model's parameters, to which its output layer adds a row for each id. The model is no part of
the recipe, so nothing here may reach an artefact.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tokenmill.errors import listing
from tokenmill.report.spelling import count, label, language, more_or_less
from tokenmill.results.metrics import (
    FEW_DOCUMENTS,
    MAIN,
    SMALLEST_LEAD,
    Compression,
    Estimate,
    Figures,
)
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.serving import serving_obstacles

Keys = dict[str, Any]
# These exports are refused where the library would give other ids.
_EXPORTED_FOR = {"gguf": "llama.cpp", "tiktoken": "tiktoken"}
# Doubling a vocabulary saves about this much of what its last doubling saved.
NEXT_DOUBLING = 0.8


class SizeVerdict(NamedTuple):
    """The cheapest size of the main tokenizer's vocabulary."""

    verdict: str  # "too large", "about right" or "too small"
    ids: int  # of an extension, only the new ones
    cost: float


class Costs(NamedTuple):
    """The cost of a pass for one model, as a multiple of that with the main tokenizer."""

    compression: Compression
    parameters: int  # without embeddings

    @property
    def width(self) -> int:
        """That of a transformer with 12 × width² parameters a layer, and width ÷ 64 layers."""
        return 32 * max(round(float((self.parameters * 64 / 12) ** (1 / 3)) / 32), 1)

    def relative_parameters(self, vocab_size: int) -> float:
        """Return the model's size with so many ids, over its size with the main tokenizer."""
        main = self.parameters + self.compression.vocab_sizes[MAIN] * self.width
        return (self.parameters + vocab_size * self.width) / main

    def of(self, folder: str) -> Estimate:
        """Return the cost with one of the measured tokenizers."""
        tokens = self.compression.total.tokenizers[folder].relative_tokens
        factor = self.relative_parameters(self.compression.vocab_sizes[folder])
        return Estimate(*(x and x * factor for x in (tokens.value, tokens.low, tokens.high)))

    def value(self, folder: str) -> float:
        """Return that cost without its interval. With no text to measure, all cost the same."""
        return self.of(folder).value or 1

    def is_cheaper(self, folder: str) -> bool:
        """Tell whether a tokenizer saves enough on the main one, and beyond doubt."""
        return (self.of(folder).high or 1) < 1 and self.value(folder) <= 1 - SMALLEST_LEAD

    def ranking(self) -> list[str]:
        """Return the tokenizers that keep all text, with the recommended one first."""
        lossy = self.compression.lossy
        whole = sorted((f for f in self.compression.folders if f not in lossy), key=self.value)
        if MAIN in lossy:
            return whole
        return sorted(whole, key=lambda folder: (not self.is_cheaper(folder), folder != MAIN))

    def size_verdict(self, resized: Iterable[str], *, can_grow: bool) -> SizeVerdict | None:
        """Find the cheapest size. `resized` are the compared tokenizers that differ only in it."""
        compression, now = self.compression, self.compression.vocab_sizes[MAIN]
        if not (size := compression.size):
            return None
        is_extension = compression.total.changed_documents is not None
        ids = size.learned if is_extension else now
        tokens = {now: 1.0}  # by size
        if size.learned >= ids // 2 > 0:
            tokens[now - ids // 2] = 1 / (1 - size.last_doubling)
        if can_grow and not size.is_undertrained:
            tokens[now + ids] = 1 - NEXT_DOUBLING * size.last_doubling
        if not size.estimated:
            curve = compression.curves[MAIN]
            tokens |= {p.vocab_size: curve[-1].bytes_per_token / p.bytes_per_token for p in curve}
        costs = {each: tokens[each] * self.relative_parameters(each) for each in tokens}
        for folder in resized:
            costs[compression.vocab_sizes[folder]] = (
                self.value(folder) if self.is_cheaper(folder) else 1
            )
        best = min(costs, key=costs.__getitem__)
        if costs[best] > 1 - SMALLEST_LEAD:
            return SizeVerdict("about right", ids, 1)
        verdict = "too large" if best < now else "too small"
        return SizeVerdict(verdict, ids + best - now, costs[best])


class Recommendation:
    """The tokenizer to use, by its `folder`, which is None if all lose text.

    `pastes` has, for each tokenizer under `root`, the settings that make it the main one.
    """

    def __init__(
        self,
        root: Path,
        figures: Figures,
        recipe: Keys,
        pastes: Mapping[str, Keys],
        model_size: int | None,
    ) -> None:
        self._root, self._figures, self._recipe, self._pastes = root, figures, recipe, pastes
        self._is_assumed = model_size is None
        self.costs = Costs(figures.compression, model_size or figures.corpus.parameters)
        self.folder, second = (*self.costs.ranking(), None, None)[:2]
        # The price is told against the main tokenizer, or if that stays, against the next best.
        self.rival = second if self.folder in (MAIN, None) else MAIN
        main, size = recipe["tokenizer"], figures.compression.size
        # A sample that could not fill the vocabulary cannot fill a larger one.
        made = size.learned if size and main["extend"] else figures.compression.vocab_sizes[MAIN]
        can_grow = made >= (main["extend"] or (0 if main["from"] else main["vocab_size"]))
        resized = [folder for folder in pastes if self.changes(folder).keys() == {"vocab_size"}]
        self.size = self.costs.size_verdict(resized, can_grow=can_grow)

    def changes(self, folder: str) -> Keys:
        """Return the keys in which a tokenizer's settings differ from the main one's."""
        own, main = self._pastes[folder]["tokenizer"], self._pastes[MAIN]["tokenizer"]
        return {key: own.get(key) for key in sorted(own | main) if own.get(key) != main.get(key)}

    @property
    def reason(self) -> str:
        """Why it is recommended, as a clause."""
        if self.folder is None:
            return "no tokenizer of this run keeps all text"
        if self.rival is None:
            others = len(self._pastes) > 1
            return "it alone keeps all text" if others else "no other was compared"
        if MAIN in self._figures.compression.lossy:
            return f"this run's loses text, and of those that do not, it is cheapest {self.model}"
        if self.folder == MAIN:
            return f"no other that keeps all text is surely cheaper to train on, {self.model}"
        saving = more_or_less(self.costs.value(self.folder), "less")
        return f"it is cheapest to train on, {self.model}: a pass costs {saving} than this run's"

    @property
    def model(self) -> str:
        """Which model the costs are for, as a phrase."""
        model = f"model of {count(self.costs.parameters)} parameters"
        return (
            f"assuming the {model} that the corpus feeds" if self._is_assumed else f"for a {model}"
        )

    @cached_property
    def _obstacles(self) -> dict[str, str | None]:
        return serving_obstacles(Definition.load(self._root / (self.folder or MAIN)))

    def price(self) -> Iterator[str]:
        """Yield what else speaks for or against it, if there was a choice."""
        if not (self.folder and self.rival):
            return
        yield from self._against(self.folder, self.rival)
        able = ", ".join(place for place, why in self._obstacles.items() if not why)
        unable = " or ".join(place for place, why in self._obstacles.items() if why)
        yield f"It can be served with {able}{f', but not with {unable}' if unable else ''}."
        if self.folder != MAIN and self._recipe["tokenizer"]["from"]:
            yield "It is for a new model: one that knows this run's tokenizer cannot change to it."

    def _against(self, folder: str, rival: str) -> Iterator[str]:
        compression, bigram = self._figures.compression, self._figures.bigram
        own, other = (compression.total.tokenizers[f].scores.tokens for f in (folder, rival))
        mine, its = (
            self.costs.relative_parameters(compression.vocab_sizes[f]) for f in (folder, rival)
        )
        yield (
            f"Against {label(rival)}, it takes {more_or_less(own / (other or 1))} tokens, and the "
            f"model has {more_or_less(mine / its)} parameters."
        )
        if bigram and bigram.training_bytes:
            bits, theirs = (bigram.total.bits_per_byte[f].value or 1 for f in (folder, rival))
            yield f"A bigram model needs {more_or_less(bits / theirs)} bits for the same text."
        ratios = {
            code: (each.tokenizers[folder].cost.value or 0) / base
            for found in self._figures.language_costs.values()
            for code, each in found.supported().items()
            if (base := each.tokenizers[rival].cost.value)
        }
        if dearer := [code for code in ratios if ratios[code] > 1]:
            worst = max(dearer, key=ratios.__getitem__)
            yield (
                f"It is dearer in {len(dearer)} of {len(ratios)} languages, most of all in "
                f"{language(worst) or worst}, with {more_or_less(ratios[worst])} tokens."
            )

    @property
    def settings(self) -> str:
        """The YAML that makes it the main tokenizer, or nothing if it is that."""
        if self.folder is None or self.folder == MAIN:
            return ""
        keys, exports = self._pastes[self.folder], self._recipe["export"]
        kept = [name for name in exports if not self._obstacles.get(_EXPORTED_FOR.get(name, ""))]
        keys = keys if kept == exports else keys | {"export": kept}
        return yaml.safe_dump(keys, default_flow_style=None, width=math.inf, sort_keys=False)

    @property
    def better_size(self) -> SizeVerdict | None:
        """The main tokenizer's best size, if it can be set and would beat the recommended one."""
        main, size = self._recipe["tokenizer"], self.size
        if not (size and self.folder and (main["extend"] or not main["from"])):
            return None
        cost = size.cost / self.costs.value(self.folder)
        return size._replace(cost=cost) if cost <= 1 - SMALLEST_LEAD else None

    def actions(self) -> Iterator[str]:
        """Yield the changes that may lead to a cheaper tokenizer, or to a surer answer."""
        compression, extends = self._figures.compression, self._recipe["tokenizer"]["extend"]
        if self._is_assumed and (self.rival or self.size):
            yield "The costs depend on your model. Give its size, as in `report.model_size: 1.1B`."
        if size := self.better_size:
            entry = f"{'extend' if extends else 'vocab_size'}: {size.ids}"
            change = f"Set `tokenizer.{entry}`"
            if self.folder != MAIN:
                change = f"To be sure, add `compare.size-{size.ids}: {{like: tokenizer, {entry}}}`"
            yield (
                f"With {size.ids:,} {'new ' if extends else ''}ids, a pass would cost about "
                f"{more_or_less(size.cost, 'less')} than with {label(self.folder or MAIN)}, "
                f"{self.model}. {change}."
            )
        few = FEW_DOCUMENTS if self.rival else 0
        if thin := [
            name
            for name, basis in compression.basis.items()
            if basis == "training"
            or (basis != "evaluation" and compression.registers[name].documents < few)
        ]:
            share = max(0.05, min(2 * self._recipe["validation"], 0.5))
            yield (
                f"Too little of {listing(thin, 4)} is held out for a fair test. "
                f"Add text, or set `validation: {share:g}`."
            )

    def summary(self) -> Iterator[str]:
        """Yield the lines for the terminal."""
        name = self.folder.removeprefix("compare/") if self.folder else "none"
        yield f"recommended: {name}, since {self.reason}."
        yield from (f"  {line}" for line in self.price())
        if self.settings:
            yield "  Paste this in place of the same keys in your settings:"
            yield from (f"    {line}" for line in self.settings.splitlines())
        yield from (f"  {line}" for line in self.actions())

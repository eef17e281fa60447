"""What the same content costs in each language, on the text that comes back, with intervals."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.results import metrics
from tokenmill.results.metrics import (
    FEW_DOCUMENTS,
    MAIN,
    Estimate,
    LanguageCost,
    LanguageCosts,
    Translated,
    ratio,
)
from tokenmill.settings.tokenizer import steers
from tokenmill.steps.stats import advice
from tokenmill.steps.stats.compression import RoundTrip, each_encoder, round_trip
from tokenmill.steps.stats.plan import LanguagesSpec, plan_languages
from tokenmill.steps.stats.resampling import Resampler, estimate
from tokenmill.steps.stats.translations import Row, labelled_rows, whole_groups
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tasks import TaskContext, step

# A language is supported by so many groups, or by a quarter of all.
ENOUGH_GROUPS = 30
# Several translations into one language count as their mean, in whole parts of this many.
_PARTS = 5040

_ENGLISH = re.compile(r"(en|eng|english)([-_].*)?", re.IGNORECASE | re.ASCII)


class _Pairs:
    """The rows of the groups that compare a language with the reference."""

    def __init__(self, groups: Sequence[Sequence[Row]], reference: str) -> None:
        rows = [(at, row) for at, group in enumerate(groups) for row in group]
        self._bytes = np.array([len(row.text) for _, row in rows])
        cells = Counter((at, row.language) for at, row in rows)
        spread = Counter(at for at, _ in cells)
        compared = {at for at, count in spread.items() if count > 1 and (at, reference) in cells}
        self._chosen = np.array([at in compared for at, _ in rows])
        rows = [(at, row) for at, row in rows if at in compared]
        self.groups = Counter(language for at, language in cells if at in compared)
        self.columns = {language: index for index, language in enumerate(sorted(self.groups))}
        hashes = [xxh3_64_intdigest(row.group) for _, row in rows]
        self.resampler = Resampler(np.array(hashes, np.uint64))
        self._column = np.array([self.columns[row.language] for _, row in rows])
        self._weight = np.array([_PARTS // cells[at, row.language] for at, row in rows])
        self._is_reference = self._column == self.columns[reference]

    def tokens(self, counts: RoundTrip, *, of_reference: bool = False) -> tuple[Array, Array]:
        """Return the tokens by cluster and language, and each language's share of kept text.

        With `of_reference`, they are those of the reference in the groups that have the language.
        """
        columns = (counts.ids.lengths, counts.kept_bytes, self._bytes)
        tokens, kept, whole = (self._sums(column, of_reference) for column in columns)
        return tokens, kept.sum(axis=0) / whole.sum(axis=0)

    def _sums(self, counts: Array, of_reference: bool) -> Array:
        group, weighted = self.resampler.document_of, counts[self._chosen] * self._weight
        if of_reference:
            by_group = np.zeros(self.resampler.documents, np.int64)
            np.add.at(by_group, group, np.where(self._is_reference, weighted, 0))
            weighted = by_group[group] * self._weight // _PARTS
        sums = np.zeros((self.resampler.clusters, len(self.columns)), np.int64)
        np.add.at(sums, (self.resampler.cluster_of, self._column), weighted)
        return sums


def translated(
    groups: Sequence[Sequence[Row]],
    reference: str | None,
    counted: Mapping[str, RoundTrip],
    *,
    steering_left_out: bool = False,
) -> Translated:
    """Work out each language's cost. `counted` is by tokenizer.

    All costs have one unit: the main tokenizer's tokens for the reference language.
    """
    if reference is None:
        return Translated(None, 0, 0, steering_left_out, {}, dict.fromkeys(counted, Estimate(None)))
    pairs = _Pairs(groups, reference)
    needed = min(ENOUGH_GROUPS, -(-pairs.groups[reference] // 4))
    languages = {name: LanguageCosts(n, n >= needed, {}) for name, n in pairs.groups.items()}
    ginis = {}
    for folder, counts in counted.items():
        costs, ginis[folder] = _costs(pairs, counts, counted[MAIN], needed)
        for name, cost in costs.items():
            languages[name].tokenizers[folder] = cost
    return Translated(
        reference, pairs.groups[reference], needed, steering_left_out, languages, ginis
    )


def _costs(
    pairs: _Pairs, counts: RoundTrip, main: RoundTrip, needed: int
) -> tuple[dict[str, LanguageCost], Estimate]:
    """Each language's cost, and the Gini coefficient of the supported ones."""
    own, kept = pairs.tokens(counts)
    theirs, their_kept = pairs.tokens(main, of_reference=True)
    costs, tops, bottoms = {}, [], []
    for name, at in pairs.columns.items():
        supported = pairs.groups[name] >= needed
        sums = pairs.resampler.cluster_sums if supported else lambda x: x.sum(keepdims=True)
        # Tokens for each byte that comes back, so that a language is not cheap for being dropped.
        top, bottom = sums(own[:, at]) * their_kept[at], sums(theirs[:, at]) * kept[at]
        cost = estimate(top, bottom, pairs.groups[name] >= FEW_DOCUMENTS)
        costs[name] = LanguageCost(cost, ratio(float(kept[at]), 1))
        if supported and cost.value is not None:
            tops.append(top)
            bottoms.append(bottom)
    if not tops:
        return costs, Estimate(None)
    return costs, _gini(np.array(tops), np.array(bottoms), pairs.resampler.enough)


def _gini(tops: Array, bottoms: Array, enough: bool) -> Estimate:
    """A row is a language. A resample that lacks one of them is left out."""
    whole = (bottoms > 0).all(axis=0)
    rising = np.sort(tops[:, whole] / bottoms[:, whole], axis=0)
    count = len(rising)
    gaps = ((2 * np.arange(count) + 1 - count)[:, None] * rising).sum(axis=0)
    return estimate(gaps, count * rising.sum(axis=0), enough)


@step(plan_languages, stage="stats", version=5)
def compare_languages(context: TaskContext, spec: LanguagesSpec) -> None:
    """Write language_costs.json, for each register of translations."""
    sources, costs = iter(context.corpus), {}
    for register in spec.registers:
        name, its = register.selection.register, itertools.islice(sources, register.sources)
        rows = labelled_rows(register, its, context.inputs("removed"))
        groups = whole_groups(row for row in rows if not (register.steers and steers(row.group)))
        texts = Ragged.from_bytes([row.text for group in groups for row in group])
        counted = {folder: round_trip(encoder, texts) for folder, encoder in each_encoder(context)}
        reference = _reference(groups)
        costs[name] = translated(groups, reference, counted, steering_left_out=register.steers)
        context.warnings += advice.language_warnings(register, costs[name], spec.origin)
    metrics.save(context.output("metrics"), costs)


def _reference(groups: Sequence[Sequence[Row]]) -> str | None:
    """English, unless another language is in more than twice as many groups."""
    languages = ({row.language for row in group} for group in groups)
    counts = Counter(language for some in languages if len(some) > 1 for language in some)

    def merit(language: str) -> tuple[int, bool]:
        english = bool(_ENGLISH.fullmatch(language))
        return counts[language] * (2 if english else 1), english

    return max(sorted(counts), key=merit, default=None)

"""Which pair is merged next under each `strategy`. docs/training-algorithm.md defines them."""

import heapq
from collections import Counter

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels import pairs, scores
from tokenmill.tokenizer.kernels.pairs import COUNT, EMPTY, KEY, QUEUED, SymbolArray, follow
from tokenmill.tokenizer.kernels.scores import (
    CONTEXT,
    ENTROPY,
    FRACTION,
    GONE,
    LIKELIHOOD,
    Ranking,
)
from tokenmill.tokenizer.training.merge import Merger

# The other strategies rank pairs by their count.
_SCORES = {"entropy": ENTROPY, "context": CONTEXT, "likelihood": LIKELIHOOD}


def word_weights(strategy: str, counts: Array) -> Array:
    """Weigh words by their counts or, for `frequency`, by the whole square roots of those."""
    if strategy != "frequency":
        return counts
    roots = np.sqrt(counts).astype(np.int64)
    return np.where(roots * roots > counts, roots - 1, roots)


def merger_for(strategy: str, array: SymbolArray, min_count: int) -> Merger:
    """Return the merger that ranks this array's pairs by the strategy."""
    # The floor is a guess at a count well below the last merge's. A wrong one costs time only.
    weight = int(np.diff(array.run_ends, prepend=1) @ array.run_weights)
    floor = 0 if strategy == "likelihood" else weight // (160 * len(array.spans))
    if strategy in _SCORES:
        return ScoredMerger(array, min_count, floor, _SCORES[strategy])
    return Merger(array, min_count, floor)


class ScoredMerger(Merger):
    """Ranks pairs by a score. It takes new pairs off the queue that ranks them by count."""

    def __init__(self, array: SymbolArray, min_count: int, floor: int, strategy: int) -> None:
        self._strategy = strategy
        self._totals = np.zeros(len(array.spans), np.int64)
        scores.count_symbols(array, self._totals)
        self._logs = scores.log_table()
        gap = len(array.spans) - 1
        self._word_ends = np.flatnonzero(array.symbols == gap if strategy == CONTEXT else [])
        super().__init__(array, min_count, floor)

    def merge(self, left: int, right: int, new: int) -> int:
        """Merge the pair, and score again each pair whose score that changes."""
        self._pairs.used[QUEUED] = 0
        weight = super().merge(left, right, new)
        self._totals[new] = weight
        for symbol in (left, right, -1):
            self._totals[symbol] -= weight
        if self._strategy != CONTEXT:
            for symbol in {left, right}:
                scores.rescore(self._pairs, self._ranking, symbol)
        keys = self._pairs.queue[: self._pairs.used[QUEUED], 1].copy()
        pairs.to_slots(self._pairs.table, keys)
        self._enter(keys)
        return weight

    def _take(self) -> tuple[int, int]:
        key, size, score = scores.take_best(self._array, self._pairs, self._ranking)
        return (EMPTY, 0) if self._may_be_beaten(score) else (key, size)

    def _may_be_beaten(self, score: int) -> bool:
        """Whether a pair below the floor, which is not ranked, could score as much."""
        count = self._pairs.floor - 1
        if count < self._min_count:
            return False
        if self._strategy == CONTEXT:
            return score <= count * count.bit_length()
        # Neither symbol is rarer than the pair, so the logarithm is at most that of the total.
        return score <= count * int(self._totals[-1]).bit_length() << FRACTION

    def _use_index(self, index: pairs.Pairs) -> None:
        super()._use_index(index)
        table, leaves = index.table, len(index.queue)
        self._next_leaf = leaves
        self._ranking = Ranking(
            strategy=self._strategy,
            tree=np.full((2 * leaves, 3), GONE, np.int64),
            leaves=np.empty(len(table), np.int32),
            heads=np.full((len(self._totals), 2), EMPTY, np.int32),
            links=np.empty((len(table), 2), np.int32),
            totals=self._totals,
            logs=self._logs,
            word_ends=self._word_ends,
            spreads=np.zeros((len(table), 2), np.int64),
        )
        self._enter(np.flatnonzero((table[:, KEY] != EMPTY) & (table[:, COUNT] >= index.floor)))

    def _enter(self, slots: Array) -> None:
        scores.enter(self._pairs, self._ranking, slots, self._next_leaf)
        self._next_leaf += len(slots)


class FollowingMerger(Merger):
    """Words that take merges chosen elsewhere. Any pair may be among those, so all are listed."""

    def __init__(self, array: SymbolArray, min_count: int = 1) -> None:
        super().__init__(array, 1, 1)
        self._least_count, self._done = min_count, 0
        is_token = np.add.reduceat(
            array.symbols != len(array.spans) - 1, np.append(0, array.run_ends)[:-1], dtype=np.int64
        )
        self.tokens = int(is_token @ array.run_weights)

    def catch_up(self, merges: Array) -> None:
        """Apply those of the merges that are new."""
        while self._done < len(merges):
            done, saved, size = follow(
                self._array, self._pairs, self._scratch, merges[self._done :]
            )
            self._done, self.tokens = self._done + done, self.tokens - saved
            if size and not self._make_room(size):
                self._index_again(1)

    def _take(self) -> tuple[int, int]:
        key, size, count = pairs.take_best(self._pairs)
        return (key, size) if count >= self._least_count else (EMPTY, 0)


class ParityMerger:
    """Gives each merge to the language that needs most tokens on the translations."""

    def __init__(
        self, samples: dict[str, FollowingMerger], translations: dict[str, FollowingMerger]
    ) -> None:
        self._samples, self._translations = samples, translations
        self._merges, self._count = np.empty((64, 3), np.int64), 0
        self._costliest = sorted((-each.tokens, name) for name, each in translations.items())
        self.served: Counter[str] = Counter()
        self.exhausted: list[str] = []

    def best(self) -> tuple[int, int] | None:
        """Return the most frequent pair in the costliest language that still has one."""
        merges = self._merges[: self._count]
        while self._costliest:
            # Tokens only get fewer, so a language need not be up to date until it comes first.
            known, language = self._costliest[0]
            translations, sample = self._translations[language], self._samples[language]
            translations.catch_up(merges)
            if translations.tokens < -known:
                heapq.heapreplace(self._costliest, (-translations.tokens, language))
                continue
            sample.catch_up(merges)
            if pair := sample.best():
                return pair
            self.exhausted.append(heapq.heappop(self._costliest)[1])
        return None

    def merge(self, left: int, right: int, new: int) -> None:
        """Record the merge. A language applies it when it next comes first."""
        if self._count == len(self._merges):
            self._merges = np.concatenate([self._merges, self._merges])
        self._merges[self._count] = left, right, new
        self._count += 1
        self.served[self._costliest[0][1]] += 1

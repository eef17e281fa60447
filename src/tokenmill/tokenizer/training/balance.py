"""The merge loop of `strategy: parity`: each merge goes to the language that needs most tokens."""

import heapq
from collections import Counter

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.training.kernels import pairs
from tokenmill.tokenizer.training.kernels.pairs import EMPTY, follow
from tokenmill.tokenizer.training.kernels.symbol_array import SymbolArray
from tokenmill.tokenizer.training.merge import Merger


class Follower(Merger):
    """Words that take merges chosen elsewhere. Any pair may be among those, so all are listed."""

    def __init__(self, array: SymbolArray, min_count: int = 1) -> None:
        super().__init__(array, 1, 1)
        self._least, self._done = min_count, 0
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
                self._index_afresh(1)

    def _take(self) -> tuple[int, int]:
        key, size, count = pairs.take_best(self._pairs)
        return (key, size) if count >= self._least else (EMPTY, 0)


class Balancer:
    """Has the `best` and `merge` of a `Merger`. Each language has a sample and translations."""

    def __init__(self, samples: dict[str, Follower], translations: dict[str, Follower]) -> None:
        self._samples, self._translations = samples, translations
        self._merges, self._count = np.empty((64, 3), np.int64), 0
        self._costliest = sorted((-each.tokens, name) for name, each in translations.items())
        self.served: Counter[str] = Counter()
        self.exhausted: list[str] = []

    def best(self) -> tuple[int, int] | None:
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
        if self._count == len(self._merges):
            self._merges = np.concatenate([self._merges, self._merges])
        self._merges[self._count] = left, right, new
        self._count += 1
        self.served[self._costliest[0][1]] += 1

"""A vocabulary that grows by merging the best pair of neighbours."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.components import BYTE_SYMBOLS
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.training.kernels import replay
from tokenmill.tokenizer.training.kernels.symbol_array import SymbolArray, lay_out
from tokenmill.tokenizer.training.strategy import STRATEGIES
from tokenmill.tokenizer.training.trainer import BaseTrainer


class PairSource(Protocol):
    """Chooses the pairs that a `Learner` merges."""

    def best(self) -> tuple[int, int] | None:
        """The pair to merge next, or None if there is none left."""

    def merge(self, left: int, right: int, new: int) -> object:
        """Replace the pair with the symbol `new` wherever it occurs."""


class Learner:
    """A vocabulary and its merges so far. `prefix` marks the tokens that continue a word."""

    def __init__(self, tokens: list[str], trainer: BaseTrainer, threads: int, prefix: str) -> None:
        self._size, self._min_count = trainer.size, trainer.settings.min_frequency
        self._strategy = STRATEGIES[trainer.settings.strategy]
        self._tokens, self._threads, self._prefix = tokens, threads, prefix
        self.vocab = {token: index for index, token in enumerate(tokens)}
        self.merges: list[tuple[str, str]] = []

    def lay_out_bytes(self, counts: Counts) -> SymbolArray:
        """The words as an array of byte symbols, ready for the first merge."""
        marks = ("", self._prefix)
        ids = [[self.vocab.get(mark + byte, 0) for byte in BYTE_SYMBOLS] for mark in marks]
        return self._lay_out(*counts, np.array(ids), len(counts.words.values))

    def encoder(self, merges: int = 0) -> Callable[[Counts], SymbolArray]:
        """Lays out further words as the merges so far encode them.

        `merges` is how many more may come from other words than these.
        """
        rules = replay.rules_for(self.vocab, self.merges)
        same = np.stack([np.append(np.arange(len(self.vocab)), -1)] * 2)

        def encode(counts: Counts) -> SymbolArray:
            ids = replay.encode(counts.words, rules, self._threads)
            return self._lay_out(ids, counts.weights, same, max(len(ids.values), merges))

        return encode

    def merge(self, array: SymbolArray, size: int, allowed: Callable[[str], bool]) -> None:
        """Merge the array's pairs by the settings' strategy until there are `size` tokens."""
        self.grow(self._strategy.merger(array, self._min_count, self._threads), size, allowed)

    def grow(self, merger: PairSource, size: int, allowed: Callable[[str], bool]) -> None:
        """Merge until there are `size` tokens, passing over any whose token is not allowed."""
        tokens, vocab = self._tokens, self.vocab
        while len(vocab) < size and (pair := merger.best()):
            left, right = tokens[pair[0]], tokens[pair[1]]
            token = left + right[len(self._prefix) :]
            if not allowed(token):
                continue
            self.merges.append((left, right))
            # Text that is merged whole always gets there by the same steps, so a token can exist
            # already only as an added one. That is in no word yet, and the merge takes its id.
            if token not in vocab:
                vocab[token] = len(tokens)
                tokens.append(token)
            merger.merge(*pair, vocab[token])

    def _lay_out(self, words: Ragged, weights: Array, alphabets: Array, most: int) -> SymbolArray:
        """The words as a symbol array, with room for the wanted merges or at `most` so many."""
        room = min(max(self._size - len(self.vocab), 0), most)
        return lay_out(
            words, self._strategy.weigh(weights), alphabets, len(self.vocab) + room, self._threads
        )


def learner_for(trainer: BaseTrainer, counts: Counts, threads: int, prefix: str = "") -> Learner:
    """A byte-level vocabulary before its first merge."""
    seen = np.full(256, trainer.settings.oov == "split")
    if not seen.all():
        seen[counts.words.values] = True
    symbols = sorted(BYTE_SYMBOLS[byte] for byte in np.flatnonzero(seen))
    tokens = trainer.first_tokens() + symbols + [prefix + symbol for symbol in symbols]
    return Learner(list(dict.fromkeys(tokens)), trainer, threads, prefix)

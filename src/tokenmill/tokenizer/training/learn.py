"""A vocabulary that grows by merging the best pair of neighbours."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Split
from tokenmill.tokenizer.encoding.kernel_models import Bpe, WordSpans
from tokenmill.tokenizer.encoding.shapes import ByRegex
from tokenmill.tokenizer.kernels.bpe import ID_BITS
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.kernels.pairs import SymbolArray, lay_out
from tokenmill.tokenizer.kernels.rows import cut_between, no_longer_than
from tokenmill.tokenizer.kernels.split import padded
from tokenmill.tokenizer.kernels.word_table import WordCache
from tokenmill.tokenizer.training.merge import Merger
from tokenmill.tokenizer.training.strategy import ParityMerger, merger_for, word_weights
from tokenmill.tokenizer.training.trainer import BaseTrainer

# When words are encoded for further learning, a run of joinable bytes is broken up at this length.
LONGEST_RUN = 256
# They are encoded about this many bytes at a time, to bound the memory.
_PART = 1 << 22


class Learner:
    """A vocabulary and its merges so far. `prefix` marks the tokens that continue a word."""

    def __init__(self, trainer: BaseTrainer, counts: Counts, prefix: str = "") -> None:
        self._size, self._settings, self._prefix = trainer.size, trainer.settings, prefix
        seen = np.full(256, trainer.settings.oov == "split")
        if not seen.all():
            seen[counts.words.values] = True
        symbols = sorted(BYTE_SYMBOLS[byte] for byte in np.flatnonzero(seen))
        tokens = trainer.first_tokens() + symbols + [prefix + symbol for symbol in symbols]
        self._tokens = list(dict.fromkeys(tokens))
        self.vocab = {token: index for index, token in enumerate(self._tokens)}
        self.merges: list[tuple[str, str]] = []

    def lay_out_bytes(self, counts: Counts) -> SymbolArray:
        """Return the words as an array of byte symbols, ready for the first merge."""
        marks = ("", self._prefix)
        ids = [[self.vocab.get(mark + byte, 0) for byte in BYTE_SYMBOLS] for mark in marks]
        return self._lay_out(*counts, np.array(ids), len(counts.words.values))

    def encoder(self, merges: int = 0) -> Callable[[Counts], SymbolArray]:
        """Return a function that lays out further words as the merges so far encode them.

        `merges` is how many more may come from other words than these.
        """
        encoder = _EncoderSoFar(self.vocab, self.merges)
        same = np.stack([np.append(np.arange(len(self.vocab)), -1)] * 2)

        def encode(counts: Counts) -> SymbolArray:
            ids = encoder.encode(counts.words)
            return self._lay_out(ids, counts.weights, same, max(len(ids.values), merges))

        return encode

    def merge(self, array: SymbolArray, size: int, allowed: Callable[[str], bool]) -> None:
        """Merge the array's pairs by the settings' strategy until there are `size` tokens."""
        merger = merger_for(self._settings.strategy, array, self._settings.min_frequency)
        self.grow(merger, size, allowed)

    def grow(
        self, merger: Merger | ParityMerger, size: int, allowed: Callable[[str], bool]
    ) -> None:
        """Merge until there are `size` tokens, skipping each pair whose token is not allowed."""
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
        """Lay the words out, with room for the wanted merges or at `most` so many."""
        room = min(max(self._size - len(self.vocab), 0), most)
        weights = word_weights(self._settings.strategy, weights)
        return lay_out(words, weights, alphabets, len(self.vocab) + room)


class _EncoderSoFar:
    """Encodes with the merges learned so far. A gap, `len(vocab)`, breaks up each long run."""

    def __init__(self, vocab: dict[str, int], merges: list[tuple[str, str]]) -> None:
        if len(vocab) > 1 << ID_BITS:
            raise TokenmillError(
                f"vocab_size: superword and parity can go on from at most {1 << ID_BITS:,} "
                "ordinary tokens. Lower it."
            )
        self._gap = len(vocab)
        self._model = Bpe({"vocab": vocab, "merges": merges}, ByRegex(Split(), False, True))
        # A run ends between two bytes that no merge joins.
        self._apart = np.ones((256, 256), bool)
        for left, right in merges:
            self._apart[BYTE_SYMBOLS.index(left[-1]), BYTE_SYMBOLS.index(right[0])] = False

    def encode(self, words: Ragged) -> Ragged:
        """Return the ids of each word or phrase."""
        cache, parts = WordCache(self._encode_runs), []
        cuts = words.offsets.searchsorted(np.arange(_PART, len(words.values), _PART))
        for start, stop in pairwise([0, *cuts.tolist(), words.rows]):
            values, offsets = words.slice(start, stop)
            runs = cut_between(text := padded(values), offsets, self._apart)
            ids, _ = cache.encode(text, runs)
            parts.append(Ragged(ids.values, ids.offsets[runs.searchsorted(offsets)]))
        return Ragged.concatenate(parts)

    def _encode_runs(self, text: Array, runs: Array) -> tuple[Ragged, Array]:
        """Return each run's ids, and its lost bytes, which are none."""
        pieces = no_longer_than(runs, LONGEST_RUN)
        ids, _ = self._model.encode(WordSpans(text, pieces[:-1], pieces[1:]))
        follows_gap = ~np.isin(pieces[:-1], runs)
        values = np.insert(ids.values, ids.offsets[:-1][follows_gap], self._gap)
        offsets = (ids.offsets + offsets_of(follows_gap))[pieces.searchsorted(runs)]
        return Ragged(values, offsets), np.zeros(len(runs) - 1, np.int64)

"""The measure behind the report's answers: what one pass over the corpus costs to train on.

That is a tokenizer's tokens times the model's parameters, to which its output layer adds a row for
each id. The model is no part of the recipe, so nothing here may reach an artefact.
"""

from collections.abc import Iterable
from typing import NamedTuple

from tokenmill.results.metrics import MAIN, SMALLEST_LEAD, Compression, Estimate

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

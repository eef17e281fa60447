"""Each register's counts and passages, and the bootstrap that gives their figures an interval.

All tokenizers see the same resamples, so a lead is known far better than either figure.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from tokenmill.layout import ShardResult, Totals
from tokenmill.results.metrics import (
    FEW_DOCUMENTS,
    SMALLEST_LEAD,
    TOKENS_PER_PARAMETER,
    Contest,
    Corpus,
    Estimate,
    Lengths,
    Share,
    ratio,
)
from tokenmill.steps.sample import SampleResult
from tokenmill.steps.stats.plan import RegisterSpec
from tokenmill.steps.tokenize.statistics import LENGTH_LIMITS, RegisterStatistics
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.storage.tables import read_table
from tokenmill.tasks import TaskContext
from tokenmill.tokenizer.definition import Definition

# These shape the files under stats/, so they are part of their format.
RESAMPLES = 1000
# More documents than this are drawn in so many fixed clusters, which bounds the work.
CLUSTERS = 200


class Resampler:
    """Draws whole documents with replacement. `documents` has a hash for each item of them."""

    def __init__(self, documents: Array) -> None:
        distinct, self.document_of = np.unique(documents, return_inverse=True)
        self.documents = len(distinct)
        self.enough = self.documents >= FEW_DOCUMENTS
        self.cluster_of = self.document_of % CLUSTERS
        self.clusters = min(self.documents, CLUSTERS)
        # NumPy keeps a bit generator's raw stream stable, unlike that of `Generator`.
        drawn = np.random.PCG64(0).random_raw((RESAMPLES, self.clusters)) % max(self.clusters, 1)
        cells = drawn.astype(np.int64) + self.clusters * np.arange(RESAMPLES)[:, None]
        times = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
        self._times = np.vstack([np.ones((1, self.clusters), np.int64), times])

    def sums(self, counts: Array) -> Array:
        """Add up a whole number for each item: first as they are, and then in each resample."""
        by_cluster = np.zeros(self.clusters, np.int64)
        np.add.at(by_cluster, self.cluster_of, counts)
        return self.cluster_sums(by_cluster)

    def cluster_sums(self, by_cluster: Array) -> Array:
        """Do what `sums` does, from a count for each cluster."""
        # In integers, since a product of floats depends on the machine's BLAS.
        return np.asarray(self._times @ by_cluster)


class BootstrapTotals(NamedTuple):
    """What a tokenizer spends on some text, in tokens or bits, as `Resampler.sums` gives it."""

    bytes: Array
    kept: Array  # the bytes that come back
    spent: Array


def estimate(top: Array, bottom: Array, enough: bool) -> Estimate:
    """Divide two sums, and give the middle 95% of the resamples if there are `enough` documents."""
    usable = bottom[1:] > 0
    rising = np.sort(top[1:][usable] / bottom[1:][usable]).tolist()
    value = ratio(float(top[0]), float(bottom[0]))
    if not enough or value is None or not rising:
        return Estimate(value)
    tail = len(rising) // 40
    return Estimate(value, round(rising[tail], 6), round(rising[-1 - tail], 6))


def pick_winner(tokens: Mapping[str, Array], enough: bool) -> Contest | None:
    """Find the tokenizer with the fewest resampled `tokens`, and whether its lead is sure."""
    if not any(each[0] for each in tokens.values()):
        return None
    leader, *others = sorted(tokens, key=lambda folder: tokens[folder][0])
    if not others:
        return Contest(leader, None, Estimate(None), won=True)
    best_other = np.min([tokens[folder] for folder in others], axis=0)
    lead = estimate(best_other - tokens[leader], best_other, enough)
    won = (lead.low or 0) > 0 and (lead.value or 0) >= SMALLEST_LEAD
    return Contest(leader, others[0], lead, won)


@dataclass
class RegisterData:
    """What the tasks of one register counted and kept."""

    statistics: RegisterStatistics
    shards: list[ShardResult]
    sample_bytes: int
    evaluation: bool  # whether it is there to be measured, and so stays out of totals

    def count(self, field: str, *splits: str) -> int:
        """Add up a field of `Totals`, over these splits or else all."""
        parts = (s.splits.get(name, Totals()) for s in self.shards for name in splits or s.splits)
        return sum(getattr(part, field) for part in parts)

    @property
    def has_bins(self) -> bool:
        """Whether the register has bins, which one with `use: evaluation` does not."""
        return not any("evaluation" in shard.splits for shard in self.shards)

    @property
    def bytes(self) -> int:
        """The size of all the register's text."""
        return self.count("bytes")

    @property
    def measured_bytes(self) -> int:
        """The size of the passages."""
        return len(self.statistics.passages.values)

    @property
    def train_ids(self) -> int:
        """The ids in the training bins, control ids included."""
        return int(self.statistics.uses.sum())

    @cached_property
    def resampler(self) -> Resampler:
        """The bootstrap over the passages' documents."""
        return Resampler(self.statistics.documents)

    def bootstrap(self, kept_bytes: Array, spent: Array) -> BootstrapTotals:
        """Resample each passage's size, its bytes that come back, and its tokens or bits."""
        columns = (self.statistics.passages.lengths, kept_bytes, spent)
        return BootstrapTotals(*map(self.resampler.sums, columns))


def gather(context: TaskContext, specs: Mapping[str, RegisterSpec]) -> dict[str, RegisterData]:
    """Add up what the shards' tasks left for each register."""
    vocab_size = Definition.load(context.inputs("tokenizers")[0].parent).vocab_size
    files = dict(zip(context.task.needs["totals"], context.inputs("statistics"), strict=False))

    def sample(register: str) -> Iterator[Ragged]:
        paths = (path for path in context.inputs("sample") if path.stem == register)
        return (cast(Ragged, texts) for path in paths for (texts,) in read_table(path, ["text"]))

    return {
        name: RegisterData(
            RegisterStatistics(vocab_size, map(files.__getitem__, spec.tasks), sample(name)),
            [context.result(task, ShardResult) for task in spec.tasks],
            context.result(spec.sample_task, SampleResult).bytes if spec.sample_task else 0,
            spec.evaluation,
        )
        for name, spec in specs.items()
    }


def corpus(registers: Mapping[str, RegisterData]) -> Corpus:
    """Work out what each register adds to the sample and the bins, and how long its rows are."""
    registers = {name: register for name, register in registers.items() if register.has_bins}
    sampled = sum(register.sample_bytes for register in registers.values())
    ids = sum(register.train_ids for register in registers.values())
    shares = {
        name: Share(
            int(register.statistics.lengths[0].sum()),
            register.sample_bytes,
            ratio(register.sample_bytes, sampled),
            register.train_ids,
            ratio(register.train_ids, ids),
        )
        for name, register in registers.items()
    }
    lengths = {name: _lengths(register.statistics) for name, register in registers.items()}
    return Corpus(shares, lengths, ids, ids // TOKENS_PER_PARAMETER)


def _lengths(statistics: RegisterStatistics) -> list[Lengths]:
    classes = zip(LENGTH_LIMITS.tolist(), *statistics.lengths.tolist(), strict=True)
    return [Lengths(limit, documents, ids) for limit, documents, ids in classes if documents]

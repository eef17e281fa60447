"""The step that scores each tokenizer by how well a bigram model of its ids predicts text."""

from collections.abc import Iterator, Mapping

import numpy as np

from tokenmill.corpus.documents import DocumentStream, texts_of
from tokenmill.results import metrics
from tokenmill.results.metrics import Bigram, Predicted
from tokenmill.steps.stats.compression import CorpusTotal, each_encoder, round_trip
from tokenmill.steps.stats.plan import BIGRAM_BYTES, BIGRAM_FILES, BigramSpec, plan_bigram
from tokenmill.steps.stats.resampling import BootstrapTotals, RegisterData, estimate, gather
from tokenmill.steps.tokenize.statistics import Passages, cut
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tasks import TaskContext, step

# The start of a file may be unlike the rest, so the training text is drawn from far more.
READ_FOR_EACH_KEPT = 50

DISCOUNT = 0.75
# Costs are whole numbers of this fraction of a bit, so that their sums are exact.
UNITS_PER_BIT = 1024


@step(plan_bigram, stage="stats", version=2)
def fit_bigrams(context: TaskContext, spec: BigramSpec) -> None:
    """Fit a bigram model for each tokenizer on the same text, and score the measured passages."""
    registers = gather(context, spec.registers)
    text = _training_text(context, spec, registers)
    totals: dict[str, dict[str, BootstrapTotals]] = {}
    for folder, encoder in each_encoder(context):
        model = BigramModel(encoder.encode(text), encoder.definition.vocab_size)
        totals[folder] = {}
        for name, register in registers.items():
            encoded = round_trip(encoder, register.statistics.passages)
            totals[folder][name] = register.bootstrap(encoded.kept_bytes, model.costs(encoded.ids))
    by_register = {
        name: _predicted({f: some[name] for f, some in totals.items()}, each.resampler.enough)
        for name, each in registers.items()
    }
    total = CorpusTotal.of(registers)
    overall = _predicted({f: total.bootstrap(some) for f, some in totals.items()}, total.enough)
    metrics.save(context.output("metrics"), Bigram(len(text.values), by_register, overall))


def _predicted(totals: Mapping[str, BootstrapTotals], enough: bool) -> Predicted:
    bits = {f: estimate(s.spent, UNITS_PER_BIT * s.kept, enough) for f, s in totals.items()}
    return Predicted(bits)


def _training_text(
    context: TaskContext, spec: BigramSpec, registers: Mapping[str, RegisterData]
) -> Ragged:
    """About `BIGRAM_BYTES`: from each register by its size, the passages with the lowest hashes."""
    sizes = {s.register: registers[s.register].count("bytes", "train") for s, _ in spec.training}
    sources, removed = iter(context.task.sources.get("corpus", ())), context.inputs("removed")
    held_out = context.input("held_out")
    parts = [Ragged.from_bytes([])]
    for selection, files in spec.training:
        share = BIGRAM_BYTES * sizes[selection.register] // max(sum(sizes.values()), 1)
        streams = [
            DocumentStream(selection, [next(sources)], removed=removed, held_out_index=held_out)
            for _ in range(files)
        ]
        # Where little is held out, training rows are measured, and the model must not see those.
        measured = set(map(bytes, registers[selection.register].statistics.passages.views()))
        sample = Passages(share)
        read = _starts(streams, READ_FOR_EACH_KEPT * share)
        sample.offer((passage, 0) for passage in read if bytes(passage) not in measured)
        parts.append(sample.kept()[1])
    return Ragged.concatenate(parts)


def _starts(streams: list[DocumentStream], size: int) -> Iterator[memoryview]:
    """About `size` bytes from the starts of these files. What one lacks, the later ones make up."""
    for done, stream in enumerate(streams):
        stop = size - size // min(len(streams) - done, BIGRAM_FILES)
        for passage in _passages(stream):
            yield passage
            if (size := size - len(passage)) <= stop:
                break
        if size <= 0:
            return


def _passages(stream: DocumentStream) -> Iterator[memoryview]:
    for documents in stream:
        texts, _ = texts_of(documents.batch, ~documents.held_out)
        yield from (passage for text in texts.views() for passage in cut(text))


class BigramModel:
    """A bigram model with interpolated Kneser-Ney smoothing. Each row follows a start symbol."""

    def __init__(self, rows: Ragged, vocab_size: int) -> None:
        self._size = vocab_size
        self._pairs, self._counts = np.unique(self._keys(rows), return_counts=True)
        before, after = np.divmod(self._pairs, vocab_size)
        self._totals = np.bincount(before, self._counts, vocab_size + 1)
        self._followers = np.bincount(before, minlength=vocab_size + 1)
        # An id is as likely in a new context as it has had contexts, and none is impossible.
        contexts = np.bincount(after, minlength=vocab_size)
        self._novel = _smoothed(
            contexts, np.array(len(self._pairs)), int(np.count_nonzero(contexts)), 1 / vocab_size
        )

    def costs(self, rows: Ragged) -> Array:
        """Return what each row costs, in `UNITS_PER_BIT`."""
        keys = self._keys(rows)
        before, after = np.divmod(keys, self._size)
        at = np.searchsorted(self._pairs, keys)
        seen = np.append(self._pairs, -1)[at] == keys
        counts = np.where(seen, np.append(self._counts, 0)[at], 0)
        chances = _smoothed(
            counts, self._totals[before], self._followers[before], self._novel[after]
        )
        units = np.rint(-UNITS_PER_BIT * np.log2(chances)).astype(np.int64)
        return np.diff(offsets_of(units)[rows.offsets])

    def _keys(self, rows: Ragged) -> Array:
        ids = rows.values.astype(np.int64)
        before = np.roll(ids, 1)
        before[rows.offsets[:-1][rows.lengths > 0]] = self._size
        return before * self._size + ids


def _smoothed(counts: Array, total: Array, kinds: Array | int, fallback: Array | float) -> Array:
    """Each of the `kinds` that were seen gives up `DISCOUNT`, which `fallback` shares out."""
    mass = np.maximum(counts - DISCOUNT, 0) + DISCOUNT * kinds * fallback
    return np.where(total > 0, mass / np.maximum(total, 1), fallback)

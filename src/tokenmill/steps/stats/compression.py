"""How well each tokenizer compresses the text that comes back from it, and which lose text."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from tokenmill.results.metrics import (
    BASE,
    MAIN,
    WORD_LETTER,
    WORD_RUN,
    Compared,
    Measured,
    Scores,
    ratio,
)
from tokenmill.steps.stats.resampling import (
    RESAMPLES,
    BootstrapTotals,
    RegisterData,
    estimate,
    pick_winner,
)
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tasks import TaskContext
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.reference import unknown_id

# Above 1, so that a few very common tokens lower the efficiency.
RENYI_ORDER = 2.5

_RUN, _LETTER = re.compile(WORD_RUN), re.compile(WORD_LETTER)

# A tokenizer may lack control characters other than whitespace, and still count as keeping a text,
# as long as this share of it comes back.
_NO_CONTROL = re.compile(r"[^\x00-\x08\x0e-\x1f\x7f]")
_KEPT_BESIDE_CONTROLS = 0.99
# The total is counted in fractions, or rounding the uses of each rare id would bias it.
_PARTS = 1000


def each_encoder(context: TaskContext) -> Iterator[tuple[str, Encoder]]:
    """Yield the task's tokenizers by folder. They come one at a time, as a sweep's are large."""
    paths = map(PurePosixPath, context.task.inputs["tokenizers"])
    for folder in dict.fromkeys(str(path.parent) for path in paths):
        encoder = Encoder(Definition.load(context.store.file(folder)), context.engine)
        yield folder, encoder
        encoder.finish()


class RoundTrip(NamedTuple):
    """Some texts' ids, and for each text what decoding gives back."""

    ids: Ragged
    exact: Array  # whether it decodes to its very bytes
    kept_bytes: Array
    lost: str = ""  # all the characters that do not


def round_trip(encoder: Encoder, texts: Ragged) -> RoundTrip:
    """Encode and decode texts, and count what is lost.

    A character is lost if the decoded text has fewer of it. NFC alone loses none.
    """
    ids = encoder.encode(texts)
    pairs = zip(encoder.decode(ids).views(), texts.views(), strict=True)
    exact = np.array([bytes(back) == bytes(text) for back, text in pairs], bool)
    kept, lost = texts.lengths, []
    if not len(rows := np.flatnonzero(~exact)):
        return RoundTrip(ids, exact, kept)
    originals = texts.take(rows).texts()
    if encoder.definition.json["normalizer"] == components.normalizer("nfc"):
        from tokenizers.normalizers import NFC

        originals = list(map(NFC().normalize_str, originals))
    changed = ids.take(rows)
    is_known = changed.values != unknown_id(encoder.definition.json["model"])
    known = Ragged(changed.values[is_known], offsets_of(is_known)[changed.offsets])
    for row, text, back in zip(rows, originals, encoder.decode(known).views(), strict=True):
        lost.append("".join((Counter(text) - Counter(str(back, "utf-8", "ignore"))).elements()))
        kept[row] = max(kept[row] - len(lost[-1].encode()), 0)
    return RoundTrip(ids, exact, kept, "".join(lost))


class PassageText(NamedTuple):
    """Passages, and what is the same for every tokenizer."""

    passages: Ragged
    characters: int
    words: list[bytes]  # the distinct ones
    word_uses: Array

    @classmethod
    def of(cls, passages: Ragged) -> "PassageText":
        """Count the characters and words of these passages."""
        texts = passages.texts()
        runs = Counter(_RUN.findall("\n".join(texts)))
        found = {run.encode(): uses for run, uses in runs.items() if _LETTER.search(run)}
        uses = np.fromiter(found.values(), np.int64, len(found))
        return cls(passages, sum(map(len, texts)), list(found), uses)


class TextCounts(NamedTuple):
    """Counts, which unlike ratios can be added up."""

    bytes: int
    characters: int
    words: int
    whole_words: int
    round_trip_bytes: float  # the share of passages that come back exactly, times `all_bytes`
    all_bytes: int
    unknown: int
    uses: Array  # of each id


class Measurement(NamedTuple):
    """One tokenizer's ids for one register's passages, and their counts."""

    encoded: RoundTrip
    kept: TextCounts  # of the text that comes back

    @property
    def loses_text(self) -> bool:
        """Whether more is lost than a few control characters."""
        is_much = self.kept.bytes < _KEPT_BESIDE_CONTROLS * self.kept.all_bytes
        return is_much or bool(_NO_CONTROL.search(self.encoded.lost))


def measure(encoder: Encoder, text: PassageText) -> Measurement:
    """Encode the passages, and count tokens, words and losses."""
    encoded = round_trip(encoder, text.passages)
    uses = np.bincount(encoded.ids.values, minlength=encoder.definition.vocab_size)
    unknown = unknown_id(encoder.definition.json["model"])
    whole = _is_one_token(encoder, text.words, unknown)
    size = len(text.passages.values)
    counts = TextCounts(
        bytes=int(encoded.kept_bytes.sum()),
        characters=text.characters - len(encoded.lost),
        words=int(text.word_uses.sum()),
        whole_words=int(text.word_uses[whole].sum()),
        round_trip_bytes=size * int(encoded.exact.sum()) / max(text.passages.rows, 1),
        all_bytes=size,
        unknown=0 if unknown is None else int(uses[unknown]),
        uses=uses,
    )
    return Measurement(encoded, counts)


def _is_one_token(encoder: Encoder, words: list[bytes], unknown: int | None) -> Array:
    """Tell which words are one known token, either after a space or without one."""
    whole = np.zeros(len(words), bool)
    for texts in ([b" " + word for word in words], words):
        ids = encoder.encode(Ragged.from_bytes(texts))
        single = np.flatnonzero(ids.lengths == 1)
        whole[single] |= ids.values[ids.offsets[single]] != unknown
    return whole


def scores(counted: TextCounts) -> Scores:
    """Work out the documented ratios from counts."""
    tokens = int(counted.uses.sum())
    # Many ids share a count, so this leaves few terms. `fsum` adds them up in no particular order.
    counts, ids = np.unique(counted.uses[counted.uses > 0], return_counts=True)
    terms = list(zip(counts.tolist(), ids.tolist(), strict=True))
    bits = math.fsum(many * count * math.log2(tokens / count) for count, many in terms)
    power = math.fsum(many * (count / tokens) ** RENYI_ORDER for count, many in terms)
    renyi = math.log2(1 / power) / (RENYI_ORDER - 1) if tokens else 0
    return Scores(
        counted.bytes,
        counted.characters,
        counted.words,
        tokens,
        bytes_per_token=ratio(counted.bytes, tokens),
        characters_per_token=ratio(counted.characters, tokens),
        tokens_per_word=ratio(tokens, counted.words),
        whole_word_rate=ratio(counted.whole_words, counted.words),
        round_trip_rate=ratio(counted.round_trip_bytes, counted.all_bytes),
        unknown_rate=ratio(counted.unknown, tokens),
        bits_per_byte=ratio(bits, counted.bytes),
        renyi_efficiency=ratio(renyi, math.log2(len(counted.uses)) if tokens else 0),
    )


class CorpusTotal(NamedTuple):
    """The registers in the total, which weighs each by all its text in the bins."""

    registers: Mapping[str, RegisterData]

    @classmethod
    def of(cls, registers: Mapping[str, RegisterData]) -> "CorpusTotal":
        """Choose the registers. Evaluation or sampled text counts only if there is no other."""
        some = {name: each for name, each in registers.items() if each.statistics.passages.rows}
        corpus = {name: each for name, each in some.items() if not each.evaluation}
        fair = {name: each for name, each in corpus.items() if each.statistics.basis != "training"}
        return cls(fair or corpus or some or registers)

    @property
    def enough(self) -> bool:
        """Whether most of it rests on enough documents for an interval."""
        sizes = [(each.bytes, each.resampler.enough) for each in self.registers.values()]
        return 2 * sum(size for size, enough in sizes if enough) > sum(size for size, _ in sizes)

    @property
    def exact_bytes_per_token(self) -> float | None:
        """The main tokenizer's bytes a token, on all the text and not only the passages."""
        registers = self.registers.values()
        return ratio(sum(r.bytes for r in registers), sum(r.count("tokens") for r in registers))

    def bootstrap(self, by_register: Mapping[str, BootstrapTotals]) -> BootstrapTotals:
        """Add up the registers' resampled sums, each scaled to the register's size."""
        total = np.zeros((3, 1 + RESAMPLES))
        for name, register in self.registers.items():
            part = by_register[name]
            total += np.array(part) / np.maximum(part.bytes, 1) * register.bytes
        return BootstrapTotals(*total)

    def counts(self, measurements: Mapping[str, Measurement]) -> TextCounts:
        """Add up the registers' counts, scaled to their sizes and multiplied by `_PARTS`."""
        scaled = []
        for name, register in self.registers.items():
            weight = _PARTS * register.bytes / max(register.measured_bytes, 1)
            scaled.append([np.rint(n * weight).astype(np.int64) for n in measurements[name].kept])
        *counts, uses = (np.sum(column, axis=0) for column in zip(*scaled, strict=True))
        return TextCounts._make([*map(int, counts), uses])


def compare(
    registers: Mapping[str, RegisterData],
    measurements: Mapping[str, Mapping[str, Measurement]],
    lossy: Collection[str],
    *,
    extends: bool,
) -> tuple[dict[str, Compared], Compared]:
    """Compare the tokenizers on each register, and on the total.

    `measurements` are by tokenizer and then by register. The `lossy` ones cannot win the total.
    """
    totals = {
        folder: {
            name: registers[name].bootstrap(each.encoded.kept_bytes, each.encoded.ids.lengths)
            for name, each in some.items()
        }
        for folder, some in measurements.items()
    }
    found = {}
    for name, register in registers.items():
        counts = {f: (some[name].kept, totals[f][name]) for f, some in measurements.items()}
        losing = [folder for folder, some in measurements.items() if some[name].loses_text]
        found[name] = _compared([register], counts, losing, register.resampler.enough)
        if extends:
            old, new = measurements[BASE][name], measurements[MAIN][name]
            found[name].changed_documents = _changed_documents(register, old, new)
    total = CorpusTotal.of(registers)
    counts = {f: (total.counts(m), total.bootstrap(totals[f])) for f, m in measurements.items()}
    overall = _compared(list(total.registers.values()), counts, lossy, total.enough)
    for measured in overall.tokenizers.values():
        for count in ("bytes", "characters", "words", "tokens"):
            setattr(measured.scores, count, round(getattr(measured.scores, count) / _PARTS))
    if extends:
        overall.changed_documents = sum(found[n].changed_documents or 0 for n in total.registers)
    return found, overall


def _compared(
    registers: list[RegisterData],
    counts: Mapping[str, tuple[TextCounts, BootstrapTotals]],
    lossy: Collection[str],
    enough: bool,
) -> Compared:
    _, main = counts[MAIN]
    measured = {
        folder: Measured(
            kept_rate=ratio(float(own.kept[0]), float(own.bytes[0])),
            bytes_per_token=estimate(own.kept, own.spent, enough),
            relative_tokens=estimate(own.spent * main.kept, main.spent * own.kept, enough),
            scores=scores(counted),
        )
        for folder, (counted, own) in counts.items()
    }
    tokens = {folder: own.spent for folder, (_, own) in counts.items() if folder not in lossy}
    return Compared(
        documents=sum(each.resampler.documents for each in registers),
        bytes=sum(each.measured_bytes for each in registers),
        tokenizers=measured,
        contest=pick_winner(tokens, enough) if len(counts) > 1 else None,
    )


def _changed_documents(register: RegisterData, old: Measurement, new: Measurement) -> int:
    pairs = zip(old.encoded.ids.views(), new.encoded.ids.views(), strict=True)
    changed = np.array([before != after for before, after in pairs], bool)
    return len(np.unique(register.resampler.document_of[changed]))

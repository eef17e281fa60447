"""The passages that `decontaminate` looks for, and finding them in documents."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout
from tokenmill.settings.selection import FEWEST_WORDS
from tokenmill.settings.types import MB
from tokenmill.steps.select import held_out
from tokenmill.steps.select.words import words_of
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array, offsets_of
from tokenmill.tasks import Task, TaskContext, step

# Every scanning job holds the index, at about 40 bytes a word.
MOST_WORDS = 20_000_000


class Index(NamedTuple):
    """The benchmarks' texts, and their passages in the order of their hashes.

    A row has several texts if it has JSON escapes: see `words_of`.
    """

    text: Array
    words: Array  # each word's hash
    spans: Array  # each word's bytes in `text`
    text_starts: Array  # each text's first word
    text_sources: Array  # the index of each text's source among the task's
    text_rows: Array  # the row of each text in that source
    keys: Array  # each distinct passage's hash
    starts: Array  # its first word, in the first text that has it
    lengths: Array  # the numbers of words that passages have, rising
    bits: Array  # a filter on the hashes of the passages' first `lengths[0]` words

    @classmethod
    def load(cls, context: TaskContext) -> "Index":
        """Read the task's `index`."""
        with np.load(context.inputs("index")[0]) as arrays:
            return cls(**arrays)

    def search(self, batch: DocumentBatch) -> tuple[Array, Array, Array]:
        """Return the documents that hold a passage, and the start and length of their first."""
        from tokenmill.tokenizer.kernels import ngrams

        _, documents, words, _, offsets = words_of(batch, beyond_messages=True)
        least, places = int(self.lengths[0]), np.empty(len(words) + 1, np.int64)
        power = (pow(ngrams.BASE, least, 2**64) + 2**63) % 2**64 - 2**63
        count = ngrams.candidates(words, least, power, self.bits, _shift(self.bits), places)
        places = places[:count]
        texts = np.searchsorted(offsets, places, "right") - 1
        starts, lengths = np.zeros((2, count), np.int64)
        for length in self.lengths.tolist() if len(self.keys) else ():
            fit = np.flatnonzero(places + length <= offsets[texts + 1])
            found, known = self._look_up(words, places[fit], length)
            starts[fit[found]], lengths[fit[found]] = known, length
        hits = np.flatnonzero(lengths)
        found, firsts = np.unique(documents[texts[hits]], return_index=True)
        return found, starts[hits[firsts]], lengths[hits[firsts]]

    def locate(self, starts: Array) -> tuple[Array, Array, Array]:
        """Return the source and the row of each passage, and the words before it in the row."""
        texts = np.searchsorted(self.text_starts, starts, "right") - 1
        return self.text_sources[texts], self.text_rows[texts], starts - self.text_starts[texts]

    def passage(self, start: int, length: int) -> str:
        """Return a passage as the benchmark spells it. This is for the terminal alone."""
        span = slice(self.spans[start, 0], self.spans[start + length - 1, 1])
        return " ".join(self.text[span].tobytes().decode().split())

    def _look_up(self, words: Array, places: Array, length: int) -> tuple[Array, Array]:
        """Return the indices of the `places` where a passage starts, and its start here."""
        keys = _hashes(words, places, length)
        slots = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        found = np.flatnonzero(self.keys[slots] == keys)
        known = self.starts[slots[found]]
        # Among trillions of places, some would match by their hash alone.
        for at in range(length):
            same = words[places[found] + at] == self.words.take(known + at, mode="clip")
            found, known = found[same], known[same]
        return found, known


def _hashes(words: Array, starts: Array, length: int) -> Array:
    from tokenmill.tokenizer.kernels.ngrams import BASE

    hashes: Array = np.zeros(len(starts), np.int64)
    for at in range(length):
        hashes = hashes * BASE + words[starts + at]
    return hashes


def _shift(bits: Array) -> int:
    """Return the shift that leaves the top bits of a hash, by which the filter is indexed."""
    return 65 - (8 * len(bits)).bit_length()


class Spec(Struct, frozen=True):
    """The benchmarks, and the length of a passage."""

    registers: held_out.Registers
    words: int


class Indexed(Struct):
    """What `index_benchmarks` returns."""

    sources: list[tuple[str, str]]  # register and source
    short_rows: int  # that count whole
    ignored_rows: int  # that are too short even for that


def index_mb(layout: Layout) -> int:
    """Estimate the memory that the index takes."""
    against = layout.settings.decontaminate.against if layout.settings.decontaminate else ()
    return min(8 * sum(map(layout.size, against)), 40 * MOST_WORDS) // MB


def index_tasks(layout: Layout) -> list[str]:
    """Return the task that writes the index, if there is one."""
    return ["index_benchmarks"] if layout.settings.decontaminate else []


def plan(layout: Layout) -> Iterator[Task]:
    """Plan one task, if the recipe has `decontaminate`."""
    if settings := layout.settings.decontaminate:
        registers, sources = held_out.registers_and_sources(layout, list(settings.against))
        yield Task(
            spec=Spec(registers, settings.words),
            sources={**sources},
            mem_mb=500 + 3 * index_mb(layout),
        )


@step(plan, stage="select", version=2)
def index_benchmarks(context: TaskContext, spec: Spec) -> Indexed:
    """Write the index. Refuse a benchmark in which there is nothing to look for."""
    names, fewest = held_out.source_names(context, spec.registers), min(FEWEST_WORDS, spec.words)
    index, sizes, sources = build_index(
        held_out.read_registers(context, spec.registers), spec.words
    )
    searched = {names[number][0] for number in np.unique(sources[sizes >= fewest]).tolist()}
    for selection, _ in spec.registers:
        if (name := selection.register) not in searched:
            raise TokenmillError(
                f"decontaminate.against: no row of {name} has {fewest} words, so there is nothing "
                f"to look for.\nCheck `registers.{name}.field`, or lower `decontaminate.words`."
            )
    with atomic(context.output("index")) as file:
        np.savez(file, **index._asdict())
    ignored = int(np.count_nonzero(sizes < fewest))
    return Indexed(names, int(np.count_nonzero(sizes < spec.words)) - ignored, ignored)


def build_index(
    batches: Iterable[tuple[int, DocumentBatch]], length: int
) -> tuple[Index, Array, Array]:
    """Index the passages of `length` words. Each batch comes with the number of its source.

    Also return each row's number of words, and the number of its source.
    """
    none = np.zeros(0, np.int64)
    parts = [(np.zeros(0, np.uint8), none, np.zeros((0, 2), np.int64), none, none, none, none > 0)]
    size = count = 0
    for number, batch in batches:
        # A benchmark's tools are not looked for: innocent conversations offer the same ones.
        texts, documents, hashes, spans, offsets = words_of(batch, beyond_messages=False)
        is_first = np.arange(texts.rows) < len(batch.rows)
        origin = np.full(texts.rows, number), batch.rows[documents], is_first
        parts.append((texts.values, hashes, spans + np.int64(size), np.diff(offsets), *origin))
        size, count = size + len(texts.values), count + int(offsets[len(batch.rows)])
        if count > MOST_WORDS:
            raise TokenmillError(
                f"decontaminate.against: these registers have over {MOST_WORDS:,} words. "
                "Name fewer, or narrow them with `where`."
            )
    text, words, spans, sizes, sources, rows, is_first = map(
        np.concatenate, zip(*parts, strict=True)
    )
    lengths = np.minimum(sizes, length)
    lengths[lengths < min(FEWEST_WORDS, length)] = 0
    passages = _passages(words, sizes, lengths)
    index = Index(text, words, spans, offsets_of(sizes)[:-1], sources, rows, *passages)
    return index, sizes[is_first], sources[is_first]


def _passages(words: Array, sizes: Array, lengths: Array) -> tuple[Array, Array, Array, Array]:
    """Return the index's last four fields, for texts of `sizes` words and passages of `lengths`."""
    counts = np.where(lengths > 0, sizes - lengths + 1, 0)
    starts = np.repeat(offsets_of(sizes)[:-1] - offsets_of(counts)[:-1], counts) + np.arange(
        counts.sum()
    )
    each, keys = np.repeat(lengths, counts), np.empty(len(starts), np.int64)
    distinct = np.unique(each) if len(each) else np.ones(1, np.int64)
    for length in distinct.tolist():
        keys[each == length] = _hashes(words, starts[each == length], length)
    keys, firsts = np.unique(keys, return_index=True)
    # The filter has about 32 bits a passage, so that few places of a text need a closer look.
    bits = np.zeros(1 << (4 * len(keys)).bit_length() - (len(keys) > 0), np.uint8)
    marked = _hashes(words, starts, int(distinct[0])).view(np.uint64) >> np.uint64(_shift(bits))
    np.bitwise_or.at(
        bits, marked >> np.uint64(3), np.uint8(1) << (marked & np.uint64(7)).astype(np.uint8)
    )
    return keys, starts[firsts], distinct, bits

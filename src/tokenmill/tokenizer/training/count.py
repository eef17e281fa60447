"""Counting a sample's pre-tokens on several threads.

Each thread counts into a small table of its own, which stays close to its processor. When that
fills, its words are added to the totals. A word's hash decides which of several large tables holds
its total, so that threads can add at the same time, each to another table.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tokenizers import normalizers

from tokenmill.settings.pattern import backtracking_refused
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Split
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.kernels.split import look_up, padded, pretokens
from tokenmill.tokenizer.kernels.word_table import WordTable

WORDS_PER_THREAD = 350_000

# A function that gives the batch is called by the thread that counts it.
Batch = Ragged | Callable[[], Ragged]
# Gives a batch's words, a part at a time, as a padded text and their bounds in it.
Cutter = Callable[[Ragged], Iterable[tuple[Array, Array]]]
# The reference is slow and takes many times a text's size in memory, so it gets short chunks.
NFC_CHUNK = 1024


def count_texts(
    batches: Iterable[Batch],
    split: Split | str,
    normalizer: str,
    threads: int,
    *,
    phrases: bool = False,
) -> Counts:
    """Count the pre-tokens of documents in UTF-8. A thread holds one batch at a time."""
    pattern = split.pattern if isinstance(split, Split) else None

    def cut(batch: Ragged) -> Iterable[tuple[Array, Array]]:
        if normalizer == "nfc":
            batch = to_nfc(batch)
        return _by_regex(batch, pattern) if pattern else pretokens(batch, split, phrases)

    return count_words(batches, cut, threads)


def _by_regex(batch: Ragged, pattern: str) -> Iterator[tuple[Array, Array]]:
    """Split with the library. Its `encode_batch` lets other threads run, unlike its splitter."""
    model = {"type": "WordLevel", "vocab": {"": 0}, "unk_token": ""}
    tokenizer = components.splitter(None, components.split(pattern), model)
    with backtracking_refused():
        for row, text in enumerate(batch.texts()):
            (encoding,) = tokenizer.encode_batch([text])
            values = batch.row(row)
            starts = np.append(np.flatnonzero(values & 0xC0 != 0x80), len(values))
            yield padded(values), starts[[0, *(end for _, end in encoding.offsets)]]


def count_words(batches: Iterable[Batch], cut: Cutter, threads: int) -> Counts:
    """Count the words that `cut` finds in the batches."""
    counter = _Counter(batches, cut, threads)
    with ThreadPoolExecutor(threads) as pool:
        try:
            for worker in [pool.submit(counter.work, number) for number in range(threads)]:
                worker.result()
        finally:
            counter.stop()
        parts = list(pool.map(WordTable.drain, counter.totals))
    del counter  # Frees the tables before the words are copied once more.
    words, weights = zip(*parts, strict=True)
    return Counts(Ragged.concatenate(words), np.concatenate(weights))


class _Counter:
    def __init__(self, batches: Iterable[Batch], cut: Cutter, threads: int) -> None:
        self.totals = [WordTable() for _ in range(threads)]
        self._adding = [threading.Lock() for _ in range(threads)]
        self._batches, self._cut = iter(batches), cut
        self._reading = threading.Lock()

    def work(self, number: int) -> None:
        table = WordTable()
        try:
            while (batch := self._next_batch()) is not None:
                for text, bounds in self._cut(batch() if callable(batch) else batch):
                    table.add(text, bounds)
                    if table.size > WORDS_PER_THREAD:
                        self._add_to_totals(table, number)
        finally:
            self.stop()
        self._add_to_totals(table, number)

    def stop(self) -> None:
        """After an error or Ctrl-C, the other threads take no further batch."""
        self._batches = iter(())

    def _next_batch(self) -> Batch | None:
        with self._reading:
            return next(self._batches, None)

    def _add_to_totals(self, table: WordTable, first: int) -> None:
        """Each thread starts with another table, so that they seldom wait for one another."""
        parts = table.drain_parts(len(self.totals))
        for index in (*range(first, len(parts)), *range(first)):
            with self._adding[index]:
                self.totals[index].add(*parts[index])


def to_nfc(texts: Ragged) -> Ragged:
    """Normalize the texts with the library's NFC, run only on the parts that it may change."""
    unstable = look_up(padded(texts.values), "unstable")[: len(texts.values)]
    if not unstable.any():
        return texts
    flags = Ragged(unstable, texts.offsets)
    rows = [
        b"".join(_normalized_chunks(texts.row(row), flags.row(row))) for row in range(texts.rows)
    ]
    return Ragged.from_bytes(rows)


def _normalized_chunks(values: Array, unstable: Array) -> Iterator[bytes]:
    """The normalized text in parts. NFC never reaches back across a stable character."""
    text, flags = values.tobytes(), unstable.tobytes()
    done = 0
    while (first := flags.find(1, done)) >= 0:
        start = _character_start(text, max(first - 1, done))
        stable = flags.find(0, first + NFC_CHUNK)
        stop = _character_start(text, stable) if stable >= 0 else len(text)
        yield text[done:start]
        yield normalizers.NFC().normalize_str(text[start:stop].decode()).encode()
        done = stop
    yield text[done:]


def _character_start(text: bytes, at: int) -> int:
    while text[at] & 0xC0 == 0x80:
        at -= 1
    return at


def cut_words(counts: Counts, set_apart: bytes, longest: int) -> Counts:
    """Cut around each of the bytes `set_apart`, and then after every `longest` bytes."""
    values, offsets = counts.words
    bounds = offsets
    for byte in set_apart:
        places = np.flatnonzero(values == byte)
        bounds = _merged_bounds(bounds, np.concatenate([places, places + 1]))
    bounds = _merged_bounds(bounds, _multiples_within_rows(bounds, longest))
    if len(bounds) == len(offsets):
        return counts
    table = WordTable()
    table.add(padded(values), bounds, counts.weights.repeat(np.diff(bounds.searchsorted(offsets))))
    return table.drain()


def _multiples_within_rows(bounds: Array, step: int) -> Array:
    """The places that lie a multiple of `step` into a row."""
    cuts = (np.diff(bounds) - 1) // step
    nth = np.arange(1, cuts.sum() + 1) - offsets_of(cuts)[:-1].repeat(cuts)
    places: Array = bounds[:-1].repeat(cuts) + nth * step
    return places


def _merged_bounds(bounds: Array, more: Array) -> Array:
    places = np.sort(np.concatenate([bounds, more]), kind="stable")
    return places.compress(np.append(True, places[1:] != places[:-1]))

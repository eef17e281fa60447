"""Counting a sample's pre-tokens on several threads.

Each thread counts into a small table of its own, which stays close to its processor. When that
fills, its words are added to the totals. Those are kept in as many tables as there are threads,
so that all can add at the same time.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
from tokenizers import normalizers

from tokenmill.settings.pattern import backtracking_refused
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Split
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.kernels.rows import cut_between, gather, no_longer_than
from tokenmill.tokenizer.kernels.split import look_up, padded, pretokens
from tokenmill.tokenizer.kernels.word_table import WordCounter

WORDS_PER_THREAD = 350_000

# A function that gives the batch is called by the thread that counts it.
Batch = Ragged | Callable[[], Ragged]
# Gives a batch's words, a part at a time, as a padded text and their bounds in it.
WordFinder = Callable[[Ragged], Iterable[tuple[Array, Array]]]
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


def count_words(batches: Iterable[Batch], cut: WordFinder, threads: int) -> Counts:
    """Count the words that `cut` finds in the batches."""
    totals = [(WordCounter(), threading.Lock()) for _ in range(threads)]
    unread, reading, stopped = iter(batches), threading.Lock(), threading.Event()

    def next_batch() -> Batch | None:
        with reading:
            return None if stopped.is_set() else next(unread, None)

    def add_to_totals(table: WordCounter) -> None:
        text, bounds = table.words()
        # A word's last and middle byte say which table has its total.
        homes = (text[bounds[1:] - 1] + text[(bounds[:-1] + bounds[1:]) // 2]) % min(threads, 255)
        for home, (total, adding) in enumerate(totals):
            words = gather(text, bounds, rows := np.flatnonzero(homes == home))
            with adding:
                total.add(padded(words.values), words.offsets, table.weights[rows])

    def work() -> None:
        table = WordCounter()
        while (batch := next_batch()) is not None:
            for text, bounds in cut(batch() if callable(batch) else batch):
                table.add(text, bounds)
                if table.size > WORDS_PER_THREAD:
                    add_to_totals(table)
                    table = WordCounter(1 << WORDS_PER_THREAD.bit_length())
        add_to_totals(table)

    with ThreadPoolExecutor(threads) as pool:
        try:
            for worker in as_completed([pool.submit(work) for _ in range(threads)]):
                worker.result()
        finally:
            stopped.set()  # After an error or Ctrl-C, the other threads take no further batch.
    words, weights = zip(*(total.counts() for total, _ in totals), strict=True)
    totals.clear()  # This frees the tables before the words are copied once more.
    return Counts(Ragged.concatenate(words), np.concatenate(weights))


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
    text, offsets = padded(counts.words.values), counts.words.offsets
    apart = np.zeros((256, 256), bool)
    apart[list(set_apart)] = apart[:, list(set_apart)] = True
    bounds = no_longer_than(cut_between(text, offsets, apart), longest)
    table = WordCounter()
    table.add(text, bounds, counts.weights.repeat(np.diff(bounds.searchsorted(offsets))))
    return table.counts()

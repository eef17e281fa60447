"""A register's `quality`: the measures of a text, and the first test that each document fails."""

from collections.abc import Sequence
from functools import cache, reduce

import numpy as np

from tokenmill.corpus.batch import DocumentBatch, Failures
from tokenmill.corpus.source import Condition
from tokenmill.settings.selection import UNSPACED_SCRIPTS
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.kernels import characters
from tokenmill.tokenizer.kernels import quality as kernel

# A longer document is judged by its start, which bounds the memory for its n-grams.
MOST_BYTES = 8 * 10**6
STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
_TIBETAN = slice(0x0F00, 0x1000)  # It marks syllables and not words, and has no full stop.
# Tai Le, New Tai Lue, Buginese, Tai Tham, Balinese, Javanese and Tai Viet have no spaces either.
_RARE_UNSPACED = np.r_[0x1950:0x19E0, 0x1A00:0x1AB0, 0x1B00:0x1B80, 0xA980:0xA9E0, 0xAA80:0xAAE0]
# People type the Ethiopic wordspace twice for a full stop, and this Bengali numeral for a danda.
_TYPED_STOPS = [0x1361, 0x09F7]
_LATIN = np.r_[:0x0370, 0x1E00:0x1F00]


def passing(batch: DocumentBatch, tests: Sequence[Condition], failed: Failures) -> DocumentBatch:
    """Return the documents that pass, and add each other one to `failed` under its first test."""
    measured, stays = measures(batch.texts), np.ones(len(batch.rows), bool)
    for test in tests:
        # A measure that does not suit a document's script is NaN, which is beyond no bound.
        is_beyond = np.less if test.test == "min" else np.greater
        fails = stays & is_beyond(measured[test.field], test.operands[0])
        stays &= ~fails
        for index in np.flatnonzero(fails).tolist():
            failed.add(f"quality.{test.field}.{test.test}", batch.texts.row(index).data)
    return batch.select(stays)


def measures(texts: Ragged) -> dict[str, Array]:
    """Return each text's value for every test, or NaN where the test does not suit its script."""
    counts = _counts(texts)

    def per(whole: Array, *parts: str) -> dict[str, Array]:
        return {part: counts[part] / np.maximum(whole, 1) for part in parts}

    words, length = counts["words"], counts["characters"]
    any_script = {
        "bytes": texts.lengths,
        "words": words,
        **per(words, "hash_signs", "ellipses"),
        **per(counts["lines"], "bullet_lines", "ellipsis_lines"),
        **per(counts["paragraphs"], "repeated_paragraphs"),
        **per(counts["line_pieces"], "repeated_lines"),
        **per(length, "repeated_paragraph_characters", "repeated_line_characters"),
        **per(length - counts["line_breaks"], "repeated_line_text"),
    }
    spaced = {
        **per(words, "alphabetic_words", "line_breaks"),
        **per(counts["filled_lines"], "punctuated_lines"),
    }
    for n in range(2, kernel.LONGEST_GRAM + 1):
        name = f"top_{n}_gram" if n <= kernel.LONGEST_TOP_GRAM else f"repeated_{n}_grams"
        spaced[name] = counts["grams"][:, n] / length
    latin = {
        "word_length": counts["word_characters"] / np.maximum(words, 1),
        "stop_words": counts["stop_words"],
        **per(counts["filled_lines"], "short_lines"),
    }
    is_spaced = 2 * counts["unspaced_words"] <= words
    is_latin = is_spaced & (2 * counts["other_script_words"] <= words)
    return (
        any_script
        | {name: np.where(is_spaced, values, np.nan) for name, values in spaced.items()}
        | {name: np.where(is_latin, values, np.nan) for name, values in latin.items()}
    )


def _counts(texts: Ragged) -> Array:
    if texts.lengths.max(initial=0) > MOST_BYTES or (texts.values == ord("\r")).any():
        starts = (str(view[:MOST_BYTES], "utf-8", "ignore") for view in texts.views())
        texts = Ragged.from_texts([s.replace("\r\n", "\n").replace("\r", "\n") for s in starts])
    # A word or a line takes two bytes with what follows it, but for the first and the last.
    room = int(texts.lengths.max(initial=0)) // 2 + 3
    scratch, table = np.empty((kernel.SCRATCH_ROWS, room), np.int64), np.empty(4 * room, np.int32)
    counts = np.zeros(texts.rows, kernel.COUNTS)
    # Numba would compile once more for each mix of writable and read-only arrays.
    values = texts.values.view()
    values.flags.writeable = False
    kernel.count_texts(values, texts.offsets.copy(), *_tables(), scratch, table, counts)
    return counts


@cache
def _tables() -> tuple[Array, Array]:
    """Return the kind of each code point, and the hashes of the stop words."""
    classes = characters.table("classes")
    kinds = np.zeros(len(classes), np.uint8)
    kinds[classes & (characters.LETTER | characters.MARK | characters.NUMBER) > 0] = kernel.IN_WORD
    kinds[classes & characters.LETTER > 0] |= kernel.LETTER | kernel.OTHER_SCRIPT
    kinds[_LATIN] &= ~np.uint8(kernel.OTHER_SCRIPT)
    for first, last in UNSPACED_SCRIPTS.values():
        kinds[first : last + 1] |= kernel.ALONE | kernel.UNSPACED
    kinds[_RARE_UNSPACED] |= kernel.ALONE | kernel.UNSPACED
    kinds[_TIBETAN] |= kernel.UNSPACED
    kinds[classes & characters.WHITE > 0] |= kernel.WHITE
    kinds[characters.table("sentence_ends") > 0] |= kernel.SENTENCE_END
    kinds[_TYPED_STOPS] |= kernel.SENTENCE_END
    hashes = [reduce(lambda h, c: h * kernel.BASE + c, word.encode()) for word in STOP_WORDS]
    return kinds, np.array([value % 2**64 for value in hashes], np.uint64).view(np.int64)

"""Counting the words, lines and repeats of texts, from which `quality` takes its measures."""

import numpy as np

from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import bit_length, helper, kernel
from tokenmill.tokenizer.kernels.split import character_at

# A bit for each kind of character. One that is `ALONE` is a word by itself.
IN_WORD, ALONE, LETTER, OTHER_SCRIPT, UNSPACED, WHITE, SENTENCE_END = (1 << n for n in range(7))
# A text's hash has its code points as the digits of a number in this base, modulo 2^64.
BASE = 0x2545F4914F6CDD1D
_MIX = 0x1E3779B97F4A7C15
_LINE_END, _HASH_SIGN, _DOT, _HYPHEN, _BULLET, _ELLIPSIS = map(ord, "\n#.-•…")
_SHORT_LINE = 30  # characters
LONGEST_TOP_GRAM, LONGEST_GRAM = 4, 10
SCRATCH_ROWS = 7

_NUMBERS = """characters line_breaks hash_signs ellipses
    words word_characters alphabetic_words other_script_words unspaced_words stop_words
    lines filled_lines bullet_lines ellipsis_lines punctuated_lines short_lines
    line_pieces repeated_lines repeated_line_characters repeated_line_text
    paragraphs repeated_paragraphs repeated_paragraph_characters"""
# `grams[n]` is the characters of the commonest n-gram, or for longer ones of all that repeat.
COUNTS = np.dtype([*((name, "i8") for name in _NUMBERS.split()), ("grams", "i8", LONGEST_GRAM + 1)])


@kernel
def count_texts(
    text: Array,
    offsets: Array,
    kinds: Array,
    stop_hashes: Array,
    scratch: Array,
    table: Array,
    counts: Array,
) -> None:
    """Fill in `counts`, which starts as zeros. No text may be empty.

    A row of `scratch` has room for a text's words or lines and one more, and `table` for four times
    as many.
    """
    for row in range(len(counts)):
        start, stop, own = offsets[row], offsets[row + 1], counts[row]
        hashes, ends = scratch[0], scratch[1]
        _count_words(text, start, stop, kinds, hashes, ends, own)
        for wanted in stop_hashes:
            for word in range(own["words"]):
                if hashes[word] == wanted:
                    own["stop_words"] += 1
                    break
        _count_grams(hashes, ends, scratch, table, own)
        _count_lines(text, start, stop, kinds, scratch, table, own)
        start, stop = _strip(text, start, stop, kinds)
        own["paragraphs"] = _split(text, start, stop, 2, scratch, table)
        sizes, firsts = scratch[1], scratch[2]
        for paragraph in range(own["paragraphs"]):
            if firsts[paragraph] != paragraph:
                own["repeated_paragraphs"] += 1
                own["repeated_paragraph_characters"] += sizes[paragraph]


@helper
def _count_words(
    text: Array, at: int, stop: int, kinds: Array, hashes: Array, ends: Array, own: Array
) -> None:
    """Count words and signs. Note each word's hash, and the characters of the words up to it."""
    words = value = met = dots = characters = in_words = ends[0] = 0
    # A space after the text ends its last word.
    while at <= stop:
        code, size = character_at(text, at) if at < stop else (ord(" "), 1)
        kind = kinds[np.uint64(code)]
        at += size
        characters += 1
        if met and (not kind & IN_WORD or (kind | met) & ALONE):
            hashes[np.uint64(words)], ends[np.uint64(words + 1)] = value, in_words
            own["alphabetic_words"] += met & LETTER > 0
            own["other_script_words"] += met & OTHER_SCRIPT > 0
            own["unspaced_words"] += met & UNSPACED > 0
            words, value, met = words + 1, 0, 0
        dots = dots + 1 if code == _DOT else 0
        if kind & IN_WORD:
            value, met, in_words = value * BASE + code, met | kind, in_words + 1
        elif code == _ELLIPSIS or dots == 3:
            own["ellipses"] += 1
            dots = 0
        elif code == _HASH_SIGN:
            own["hash_signs"] += 1
        elif code == _LINE_END:
            own["line_breaks"] += 1
    own["words"], own["word_characters"], own["characters"] = words, in_words, characters - 1


@helper
def _count_grams(hashes: Array, ends: Array, scratch: Array, table: Array, own: Array) -> None:
    """Count n-grams. One can only repeat where the shorter one does, so few places stay in play."""
    keys, places, firsts, times, seen = scratch[2], scratch[3], scratch[4], scratch[5], scratch[6]
    words = count = int(own["words"])
    for word in range(words):
        keys[word], places[word] = hashes[word], word
    for length in range(2, min(LONGEST_GRAM, words) + 1):
        if count and places[count - 1] + length > words:
            count -= 1
        for at in range(count):
            keys[at] = keys[at] * _MIX + hashes[places[at] + length - 1]
            times[at] = seen[at] = 0
        _find_firsts(keys, count, table, firsts)
        for at in range(count):
            times[firsts[at]] += 1
        most, commonest, repeated, covered, kept = 1, 0, 0, 0, 0
        for at in range(count):
            first, place = firsts[at], places[at]
            if times[first] == 1:
                continue
            if times[first] > most:
                most, commonest = times[first], place
            # The words of a repeat count once, and start no n-gram of their own.
            if place >= covered:
                if seen[first]:
                    repeated += ends[place + length] - ends[place]
                    covered = place + length
                seen[first] = 1
            keys[kept], places[kept] = keys[at], place
            kept += 1
        count = kept
        with_spaces = ends[commonest + length] - ends[commonest] + length - 1
        own["grams"][length] = most * with_spaces if length <= LONGEST_TOP_GRAM else repeated


@helper
def _count_lines(
    text: Array, start: int, stop: int, kinds: Array, scratch: Array, table: Array, own: Array
) -> None:
    own["lines"] = own["line_breaks"] + (text[stop - 1] != _LINE_END)
    own["line_pieces"] = _split(text, start, stop, 1, scratch, table)
    sizes, firsts, starts, stops = scratch[1], scratch[2], scratch[3], scratch[4]
    for line in range(own["line_pieces"]):
        repeats = firsts[line] != line
        own["repeated_lines"] += repeats
        own["repeated_line_characters"] += sizes[line] if repeats else 0
        left, right = _strip(text, starts[line], stops[line], kinds)
        if left == right:
            continue
        own["filled_lines"] += 1
        own["repeated_line_text"] += sizes[line] if repeats else 0
        own["short_lines"] += sizes[line] <= _SHORT_LINE
        own["punctuated_lines"] += kinds[_character_before(text, stops[line])[0]] & SENTENCE_END > 0
        own["bullet_lines"] += character_at(text, left)[0] in (_HYPHEN, _BULLET)
        own["ellipsis_lines"] += _character_before(text, right)[0] == _ELLIPSIS or (
            right - left >= 3 and text[right - 3] == text[right - 2] == text[right - 1] == _DOT
        )


@helper
def _split(text: Array, at: int, stop: int, gap: int, scratch: Array, table: Array) -> int:
    """Cut the text at each run of `gap` line ends or more, and return the number of pieces.

    `scratch` gets their hashes, characters, first equal pieces, starts and stops.
    """
    keys, sizes, firsts, starts, stops = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    pieces = 0
    while True:
        starts[pieces], value, size = at, 0, 0
        while at < stop:
            byte = text[np.uint64(at)]
            if byte == _LINE_END and at + gap <= stop and text[at + gap - 1] == _LINE_END:
                break
            value, size, at = value * BASE + byte + 1, size + (byte & 0xC0 != 0x80), at + 1
        keys[pieces], sizes[pieces], stops[pieces] = value, size, at
        pieces += 1
        if at == stop:
            _find_firsts(keys, pieces, table, firsts)
            return pieces
        while at < stop and text[at] == _LINE_END:
            at += 1


@helper
def _find_firsts(keys: Array, count: int, table: Array, firsts: Array) -> None:
    """Find for each key the first that equals it, in a hash table that is at most half full."""
    bits = bit_length(count) + 1
    table[: 1 << bits] = -1
    for at in range(count):
        slot = np.int64(np.uint64(keys[at] * _MIX) >> np.uint64(64 - bits))
        while table[slot] >= 0 and keys[table[slot]] != keys[at]:
            slot = (slot + 1) & ((1 << bits) - 1)
        if table[slot] < 0:
            table[slot] = at
        firsts[at] = table[slot]


@helper
def _strip(text: Array, start: int, stop: int, kinds: Array) -> tuple[int, int]:
    """Return the range without the white space at its ends."""
    while start < stop and kinds[character_at(text, start)[0]] & WHITE:
        start += character_at(text, start)[1]
    while start < stop and kinds[_character_before(text, stop)[0]] & WHITE:
        stop -= _character_before(text, stop)[1]
    return start, stop


@helper
def _character_before(text: Array, stop: int) -> tuple[int, int]:
    at = stop - 1
    while text[at] & 0xC0 == 0x80:
        at -= 1
    return character_at(text, at)

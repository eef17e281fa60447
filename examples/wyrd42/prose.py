"""Texts in a constructed language, many at a time. A word is a stem, an ending and a gap."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from dice import Weighted, below, chance, key, roll, zipf
from language import NAMES, PARTICLES, Language, names, spell


class Style(NamedTuple):
    # Half of the texts are shorter than about this many words; a few are ten times as long.
    words: int
    # In a thousand words. Where no sentence stops, a text has no capitals or punctuation.
    stops: int = 70
    names: int = 25
    numbers: int = 15


WORDS_A_BATCH = 100_000
# What follows a word, with its weight: within a sentence, and at its end.
PAUSES = {" ": 900, ", ": 70, "-": 10, ": ": 6, "; ": 4, " – ": 4, "'": 4, "/": 2}
STOPS = {". ": 640, ".\n\n": 170, ".\n": 50, "? ": 50, "! ": 25, "\n\n": 30, ":\n- ": 25, "… ": 10}
BRACKETS = [(" (", ") "), (' "', '" '), (" “", "” "), (" [", "] ")]
GAPS = [*PAUSES, *STOPS, *(gap for pair in BRACKETS for gap in pair), ".", ""]
UNITS = ["", "%", ".5", ",000", ".99", " €", ":30", ".25", "°", "×2"]
NUMBERS = list(map(str, [*range(1, 21), *range(2025, 1995, -1), *range(21, 300_000)]))

_pause, _stop = Weighted(list(PAUSES.values())), Weighted(list(STOPS.values()))
_name, _number = zipf(NAMES.lexemes, knee=30_000), zipf(len(NUMBERS), knee=3000)
_unit, _subject = Weighted([40, *[1] * (len(UNITS) - 1)]), zipf(64)
# Sixteenths of the usual length: most lie near 16, with a long tail.
_length = Weighted([(size << 30) // (400 + size * size) ** 2 for size in range(600)])


class Writer:
    def __init__(self, name):
        self._language = language = Language(name)
        groups = {
            "gap": pa.array(GAPS),
            "unit": pa.array(UNITS),
            "number": pa.array(NUMBERS),
            "name": names(),
            "ending": language.endings,
            "stem": language.stems,
            "capital": language.capitals,
        }
        self._pieces = pa.concat_arrays(groups.values())
        starts = np.cumsum([0, *map(len, groups.values())]).tolist()
        self._start = dict(zip(groups, starts, strict=False))

    def texts(self, style, *batch):
        """About `WORDS_A_BATCH` words, which follow from the names in `batch` alone."""
        count = max(1, WORDS_A_BATCH // style.words)
        lengths = 1 + below(roll(np.arange(count), *batch, "jitter"), style.words // 16 + 1)
        lengths += _length(roll(np.arange(count), *batch, "length")) * style.words // 18
        ends = np.cumsum(lengths)
        # Each batch numbers its words and texts from a far-off place of its own.
        first = int(key(*batch)) >> 16
        words, owners = first + np.arange(ends[-1]), first + np.repeat(np.arange(count), lengths)
        gaps, capitals = _punctuate(style, words, ends - 1)
        spelled = spell(
            self._pieces, np.stack([*self._words(style, words, owners, capitals), gaps], 1)
        )
        _, offsets, text = spelled.buffers()
        offsets = pa.py_buffer(np.frombuffer(offsets, np.int32)[np.append(0, ends)])
        return pa.Array.from_buffers(pa.string(), count, [None, offsets, text]).to_pylist()

    def _words(self, style, words, owners, capitals):
        start, rolls = self._start, roll(words, "word")
        # A text keeps coming back to its own subjects.
        topical = np.flatnonzero(chance(rolls, 300))
        rolls[topical] = roll(owners[topical] * 64 + _subject(rolls[topical]), "subject")
        lexemes = self._lexemes(rolls, roll(words, "phrase"))
        stems = lexemes + np.where(capitals, start["capital"], start["stem"])
        endings = start["ending"] + self._language.inflect(lexemes, roll(words, "cell"))

        kinds = roll(rolls, "kind")
        foreign = np.flatnonzero(chance(kinds, style.names + style.numbers))
        stems[foreign] = start["name"] + _name(kinds[foreign])
        endings[foreign] = start["unit"]
        numbers = foreign[chance(kinds[foreign], style.numbers)]
        stems[numbers] = start["number"] + _number(kinds[numbers])
        endings[numbers] += _unit(roll(words[numbers], "unit"))
        return stems, endings

    def _lexemes(self, rolls, phrases):
        """Some words are one of the few that usually follow the word before."""
        lexemes = self._language.lexeme(rolls)
        led = np.flatnonzero(chance(phrases[1:], 250) & (lexemes[:-1] >= PARTICLES))
        followers = roll(lexemes[led] * 4 + below(phrases[led + 1], 4), "follower")
        lexemes[led + 1] = self._language.lexeme(followers)
        return lexemes


def _punctuate(style, words, lasts):
    """The gap after each word, and whether the word starts a sentence."""
    if not style.stops:
        gaps = np.zeros(len(words), np.int64)
        gaps[lasts] = GAPS.index("")
        return gaps, False
    rolls = roll(words, "gap")
    stops = chance(rolls, style.stops)
    gaps = _pause(rolls)
    gaps[stops] = len(PAUSES) + _stop(rolls[stops])
    gaps[lasts], stops[lasts] = GAPS.index("."), True
    # Brackets go round two words with nothing but spaces about them.
    opens = np.arange(0, len(words) - 2, 3)
    opens = opens[chance(roll(words[opens], "bracket"), 35)]
    opens = opens[gaps[opens] + gaps[opens + 1] + gaps[opens + 2] == 0]
    gaps[opens] = len(PAUSES) + len(STOPS) + 2 * (rolls[opens] % len(BRACKETS))
    gaps[opens + 2] = gaps[opens] + 1
    return gaps, np.roll(stops, 1)


writer = functools.cache(Writer)

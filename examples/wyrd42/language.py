"""Constructed languages: each coins its stems and suffixes from a handful of sounds."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from dice import Weighted, below, chance, roll, zipf


class Sounds(NamedTuple):
    """The commonest come first, and `-` is no sound. A word's vowels are all back or all front."""

    onsets: str
    back: str
    front: str
    codas: str
    lexemes: int


SOUNDS = {
    "wyrd": Sounds(
        "t k s m r l n v d h þ w g b p f š st ð j z sk br tr č hw gl dr",
        "a u o á au ó ū",
        "e i y ä ö é æ",
        "- - n r l s m t k ð nd st rn ŋ",
        1_500_000,
    ),
    "cyrillic": Sounds(
        "н т с р в л к м д п з б г ч ст пр ж ш", "о а у ы", "е и я ю", "- - н л й м р", 100_000
    ),
    "greek": Sounds("τ ν κ π σ μ λ ρ δ γ θ χ φ στ", "α ο ου ά", "ε ι η έ", "- - ν ρ λ", 100_000),
    "devanagari": Sounds(
        "क र न स म त ल प ह ग द ब ज य प्र", "- ा ो ु", "- े ि ी", "- - - न र ल", 100_000
    ),
}
# Names are foreign to all of the languages, and pass through them unchanged.
NAMES = Sounds(
    "m l r s d b c h t j n k g p w f v ch th br sh z",
    "a o e u ou",
    "e i a y ie",
    "- - n r l s tt ck rd ng x",
    600_000,
)

# The commonest lexemes are particles, which take no suffix.
PARTICLES = 40
# A cell of the paradigm has one value of each slot: number, case, possessor, clitic.
SLOTS = (2, 9, 5, 4)
CELLS = sorted(itertools.product(*map(range, SLOTS)), key=lambda cell: (sum(cell), cell))
VARIANTS = 4


def spell(pieces, rows):
    """One string for each row of indices into `pieces`."""
    taken = pieces.take(rows.ravel())
    _, offsets, text = taken.buffers()
    offsets = np.frombuffer(offsets, np.int32)[: len(taken) + 1 : rows.shape[1]].copy()
    return pa.Array.from_buffers(pa.string(), len(rows), [None, pa.py_buffer(offsets), text])


def _syllables(sounds, vowels):
    """Every syllable, those of common sounds first."""
    parts = [list(enumerate(text.split(), 2)) for text in (sounds.onsets, vowels, sounds.codas)]
    ranked = [(a * b * c, x + y + z) for (a, x), (b, y), (c, z) in itertools.product(*parts)]
    return [text.replace("-", "") for _, text in sorted(ranked)]


def _stems(name, sounds):
    """Lexeme `i` in lower case and with a capital. Odd ones have front vowels."""
    back, front = _syllables(sounds, sounds.back), _syllables(sounds, sounds.front)
    lexemes = np.arange(sounds.lexemes)
    # The rarer the word, the longer.
    rarity = np.searchsorted([PARTICLES, 200, 1000, 30_000], lexemes, side="right")
    lengths = 1 + (rarity + below(roll(lexemes, name, "length"), 3)) // 3
    pick = Weighted((1 << 30) // (np.arange(len(back)) + 25))
    rows = np.stack([pick(roll(lexemes, name, "syllable", at)) for at in range(3)], axis=1)
    rows += 1 + (lexemes[:, None] & 1) * len(back)
    rows[np.arange(3) >= lengths[:, None]] = 0
    syllables = ["", *back, *front]
    pieces = pa.array(syllables + [syllable.capitalize() for syllable in syllables])
    return spell(pieces, rows), spell(pieces, rows + np.array([len(syllables), 0, 0]))


def _endings(name, sounds):
    """For each cell, variant and harmony, a suffix for every slot whose value is not 0."""
    harmonies = [_syllables(sounds, sounds.back), _syllables(sounds, sounds.front)]
    picks = below(roll(np.arange(len(SLOTS) * max(SLOTS) * VARIANTS), name, "suffix"), 150)
    picks = picks.reshape(len(SLOTS), max(SLOTS), VARIANTS).tolist()
    return [
        "".join(syllables[picks[slot][value][variant]] for slot, value in enumerate(cell) if value)
        for cell, variant, syllables in itertools.product(CELLS, range(VARIANTS), harmonies)
    ]


class Language:
    def __init__(self, name):
        sounds = SOUNDS[name]
        self.name = name
        self.stems, self.capitals = _stems(name, sounds)
        self.endings = pa.array(_endings(name, sounds))
        self.lexeme = zipf(sounds.lexemes, knee=14_000)
        self._cell = zipf(len(CELLS), knee=4)

    def inflect(self, lexemes, rolls):
        """Each word's ending. A hash of lexeme and cell fixes which variant a form has."""
        cells = self._cell(rolls) * ((lexemes >= PARTICLES) & chance(rolls, 800))
        form = roll(lexemes * len(CELLS) + cells, self.name, "variant")
        variants = below(form, VARIANTS) * chance(form, 350)
        return (cells * VARIANTS + variants) * 2 + (lexemes & 1)


@functools.cache
def names():
    return _stems("names", NAMES)[1]

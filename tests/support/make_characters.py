"""Reads the character tables off the pinned reference. Run this file to rewrite them."""

import textwrap
from functools import cache

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenmill.storage.files import write_bytes
from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels import characters

_HEADER = """\
# Written by `python tests/support/make_characters.py` from tokenizers 0.22.2.
# Each entry is first code point:value, in hexadecimal, and holds until the next entry.
"""
_PATTERNS = {
    characters.UPPER: r"[\p{Lu}\p{Lt}]+",
    characters.LOWER: r"\p{Ll}+",
    characters.UNCASED: r"[\p{Lm}\p{Lo}]+",
    characters.MARK: r"\p{M}+",
    characters.NUMBER: r"\p{N}+",
    characters.NEWLINE: r"[\r\n]+",
    characters.SPACE: r"[^\S\r\n]+",
}
_SCALARS = np.r_[:0xD800, 0xE000 : characters.CODE_POINTS]
# The marks with the highest and the lowest combining class. Any other mark swaps with one.
_LAST_MARK, _FIRST_MARK = "\u0345", "\u0334"


@cache
def classes() -> Array:
    text = "".join(map(chr, _SCALARS.tolist()))
    table = np.full(characters.CODE_POINTS, characters.OTHER, np.uint8)
    for bit, pattern in _PATTERNS.items():
        matches = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
        for _, (start, stop) in matches.pre_tokenize_str(text):
            table[_SCALARS[start:stop]] = bit
    return table


def unstable() -> Array:
    chars = list(map(chr, _SCALARS[1:].tolist()))
    parts = _changes(normalizers.NFD(), chars)
    probes = [_LAST_MARK + char + _FIRST_MARK for char in chars if char not in parts]
    marks = {probe[1] for probe in _changes(normalizers.NFD(), probes)}
    joiners = marks | {part for whole in parts.values() for part in whole[1:]}
    start_with_joiner = {char for char, whole in parts.items() if whole[0] in joiners}
    replaced = set(_changes(normalizers.NFC(), list(parts)))
    table = np.zeros(characters.CODE_POINTS, np.uint8)
    table[list(map(ord, joiners | start_with_joiner | replaced))] = 1
    return table


def sentence_ends() -> Array:
    table = np.zeros(characters.CODE_POINTS, np.uint8)
    matches = pre_tokenizers.Split(Regex(r"\p{Sentence_Terminal}+"), "removed", invert=True)
    for ends, _ in matches.pre_tokenize_str("".join(map(chr, _SCALARS.tolist()))):
        table[list(map(ord, ends))] = 1
    return table


def _changes(normalizer: normalizers.Normalizer, texts: list[str]) -> dict[str, str]:
    """The texts that the normalizer changes. NUL, which it leaves alone, keeps them apart."""
    changes: dict[str, str] = {}
    for start in range(0, len(texts), 1024):
        some = texts[start : start + 1024]
        results = normalizer.normalize_str("\0".join(some)).split("\0")
        changes |= {old: new for old, new in zip(some, results, strict=True) if old != new}
    return changes


def _section(name: str, table: Array) -> str:
    starts = np.flatnonzero(np.append(True, table[1:] != table[:-1]))
    runs = " ".join(f"{start:x}:{table[start]:x}" for start in starts)
    return f"[{name}]\n{textwrap.fill(runs, 100)}\n"


def render() -> str:
    tables = (classes, unstable, sentence_ends)
    return _HEADER + "".join(_section(table.__name__, table()) for table in tables)


if __name__ == "__main__":
    write_bytes(characters.DATA, render().encode())

"""The named splits and their variants as scanners over UTF-8, each equal to the reference.

`classes` gives every byte the class of its character, so a run of one class is found eight bytes
at a time with no decoding. A scanner returns the end of the pre-token that starts at `at`, in a
document that ends at `stop`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.components import Split
from tokenmill.tokenizer.kernels import characters
from tokenmill.tokenizer.kernels.characters import (
    LETTER,
    LOWER,
    MARK,
    NEWLINE,
    NUMBER,
    OTHER,
    SPACE,
    UNCASED,
    UPPER,
    WHITE,
)
from tokenmill.tokenizer.kernels.jit import PADDING, helper, kernel, load_word, trailing_zeros

_GPT2, _LLAMA3, _O200K = range(3)


class _Rules(NamedTuple):
    style: int
    digits: int = 0  # 0 is GPT-2's way: any number of them, with a blank before.
    letters: int = LETTER
    digits_first: bool = False


_RULES = {
    "gpt2": _Rules(_GPT2),
    "llama3": _Rules(_LLAMA3, 3),
    "qwen3": _Rules(_LLAMA3, 1),
    "qwen3.5": _Rules(_LLAMA3, 1, LETTER | MARK),
    "o200k": _Rules(_O200K, 3),
}
CHUNK = 1 << 15

_ONES = 0x0101010101010101
_BLANK, _QUOTE, _SLASH = b" '/"
_S, _T, _M, _D, _R, _V, _E, _L = b"stmdrvel"


def padded(values: Array) -> Array:
    """Return the bytes with the spare ones after them that kernels may read."""
    return np.concatenate([values, np.zeros(PADDING, np.uint8)])


def look_up(text: Array, table: str) -> Array:
    """Give each byte of the padded text its character's value in a table of `characters`."""
    values = np.zeros_like(text)
    _look_up(text, characters.table(table), values, np.empty(1 << 11, np.int64))
    return values


def pretokens(texts: Ragged, split: Split | str, phrases: bool) -> Iterator[tuple[Array, Array]]:
    """Yield the padded text and the bounds of its next pre-tokens, valid until the next yield.

    With `phrases`, numbers are split as usual and all that lies between two of them is one.
    """
    rules = _rules(Split(split) if isinstance(split, str) else split)
    text = padded(texts.values)
    classes = look_up(text, "digit_classes" if rules.digits_first else "classes")
    offsets = np.array(texts.offsets, np.int64)
    bounds = np.zeros(min(CHUNK, len(texts.values)) + 1, np.int64)
    while bounds[0] < len(texts.values):
        stops = offsets[np.searchsorted(offsets, bounds[0], "right") :]
        found = _split(text, classes, stops, rules, phrases, bounds)
        yield text, bounds[: found + 1]
        bounds[0] = bounds[found]


def _rules(split: Split) -> _Rules:
    style, digits, letters, _ = _RULES[split.name]
    if split.join_marks and style != _O200K:
        letters |= MARK
    digits = 1 if split.digits_first else split.digits or digits
    return _Rules(style, digits, letters, split.digits_first)


@helper
def character_at(text: Array, at: int) -> tuple[int, int]:
    """Return the code point that starts at `at` in UTF-8, and how many bytes it takes."""
    first = np.int64(text[np.uint64(at)])
    if first < 0x80:
        return int(first), 1
    size = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    code = first & (0x7F >> size)
    for index in range(at + 1, at + size):
        code = code << 6 | text[index] & 0x3F
    return int(code), size


@kernel
def _look_up(text: Array, table: Array, values: Array, leads: Array) -> None:
    """Look up ASCII, and then the other characters from a list, to avoid a branch for each."""
    # We start at the end, because a block's last character may reach into the next block.
    for start in range(len(text) // len(leads) * len(leads), -1, -len(leads)):
        found = np.uint64(0)
        for at in range(start, min(start + len(leads), len(text) - PADDING)):
            byte = text[np.uint64(at)]
            values[np.uint64(at)] = table[byte]
            leads[found] = at
            found += np.uint64(byte >= 0xC0)
        for at in leads[:found]:
            code, size = character_at(text, at)
            # Bytes that are not UTF-8 must not lead outside the table.
            value = table[min(code, len(table) - 1)]
            values[at] = values[at + 1] = values[at + size - 2] = values[at + size - 1] = value


@kernel
def _split(
    text: Array, classes: Array, stops: Array, rules: _Rules, phrases: bool, bounds: Array
) -> int:
    """Fill `bounds` with the ends of the pre-tokens from `bounds[0]` on, and return how many."""
    at, found = bounds[0], 0
    for stop in stops:
        while at < stop:
            end = _phrase(text, classes, at, stop, rules) if phrases else at
            if end > at:
                at = end
            elif rules.style == _GPT2:
                at = _gpt2(text, classes, at, stop, rules)
            else:
                at = _later_styles(text, classes, at, stop, rules)
            found += 1
            bounds[found] = at
            if found == len(bounds) - 1:
                return found
    return found


@helper
def _phrase(text: Array, classes: Array, at: int, stop: int, rules: _Rules) -> int:
    """Find where the next number starts, which under GPT-2's split is at the blank before it."""
    end = _run(classes, at, stop, LETTER | MARK | WHITE | OTHER)
    if not rules.digits and at < end < stop and text[end - 1] == _BLANK:
        return end - 1
    return end


@helper
def _gpt2(text: Array, classes: Array, at: int, stop: int, rules: _Rules) -> int:
    end = _contraction(text, at, stop, False)
    if end > at:
        return end
    body = at + int((text[at] == _BLANK) & (at + 1 < stop))
    found = classes[body]
    if found & WHITE:
        end = _run(classes, at, stop, WHITE)
        return end if rules.digits_first and classes[end] & NUMBER else _spaces(text, at, end, stop)
    if rules.digits and found & NUMBER:
        return body if body > at else _digits(text, classes, at, stop, rules.digits)
    others = (MARK | OTHER) & ~rules.letters
    mask = rules.letters if found & rules.letters else NUMBER if found & NUMBER else others
    return _run(classes, body, stop, mask)


@helper
def _later_styles(text: Array, classes: Array, at: int, stop: int, rules: _Rules) -> int:
    style = rules.style
    if classes[at] & NUMBER:
        return _digits(text, classes, at, stop, rules.digits)
    body = _next(text, at, stop) if classes[at] & (MARK | SPACE | OTHER) else at
    if style == _O200K:
        end = _cased_word(text, classes, at, body, stop)
    else:
        end = _word(text, classes, at, body, stop, rules.letters)
    if end > at:
        return end
    body = at + int(text[at] == _BLANK)
    end = _run(classes, body, stop, (MARK | OTHER) & ~rules.letters)
    if end > body:
        while end < stop and (classes[end] & NEWLINE or (style == _O200K and text[end] == _SLASH)):
            end += 1
        return end
    end = _run(classes, at, stop, WHITE)
    line_end = _after_last(classes, at, end, NEWLINE)
    return line_end if line_end > at else _spaces(text, at, end, stop)


@helper
def _word(text: Array, classes: Array, at: int, body: int, stop: int, letters: int) -> int:
    """Scan a contraction, or letters from `body` on. Return `at` if there is neither."""
    end = _contraction(text, at, stop, True)
    if end > at:
        return end
    end = _run(classes, body, stop, letters)
    return end if end > body or classes[at] & letters else at


@helper
def _cased_word(text: Array, classes: Array, at: int, body: int, stop: int) -> int:
    """Scan capitals and then small letters. Marks and uncased letters count as either."""
    either = UNCASED | MARK
    capitals_end = _run(classes, body, stop, UPPER | either)
    end = _run(classes, capitals_end, stop, LOWER | either)
    if end == capitals_end:
        # The regex backtracks to anything that passes for small before it takes capitals alone.
        end = _after_last(classes, at, capitals_end, either)
        if end == at and capitals_end > body:
            end = capitals_end
    return _contraction(text, end, stop, True) if end > at else at


@helper
def _contraction(text: Array, at: int, stop: int, any_case: bool) -> int:
    """Return the end of 's, 't, 'm, 'd, 're, 've or 'll at `at`, or else `at`."""
    if text[at] != _QUOTE or at + 2 > stop:
        return at
    fold = 0x20 if any_case else 0
    first, second = text[at + 1] | fold, text[at + 2] | fold
    if first in (_S, _T, _M, _D):
        return at + 2
    long_s = any_case and text[at + 1] == 0xC5 and text[at + 2] == 0xBF  # ſ folds to s
    pair = (first in (_R, _V) and second == _E) or (first == _L and second == _L)
    return at + 3 if at + 3 <= stop and (long_s or pair) else at


@helper
def _digits(text: Array, classes: Array, at: int, stop: int, most: int) -> int:
    for _ in range(most):
        if at < stop and classes[at] & NUMBER:
            at = _next(text, at, stop)
    return at


@helper
def _spaces(text: Array, at: int, end: int, stop: int) -> int:
    """Whitespace up to `end` leaves its last character to what follows, unless that is all."""
    last = end - 1
    while last > at and text[last] & 0xC0 == 0x80:
        last -= 1
    return last if end < stop and last > at else end


@helper
def _next(text: Array, at: int, stop: int) -> int:
    at += 1
    while at < stop and text[at] & 0xC0 == 0x80:
        at += 1
    return at


@helper
def _after_last(classes: Array, at: int, end: int, mask: int) -> int:
    while end > at and not classes[end - 1] & mask:
        end -= 1
    return end


@helper
def _run(classes: Array, at: int, stop: int, mask: int) -> int:
    """Return the end of the run of characters in `mask` that starts at `at`."""
    while at < stop:
        outside = load_word(classes, at) & ~(mask * _ONES)
        if outside:
            return min(at + (trailing_zeros(outside) >> 3), stop)
        at += 8
    return stop

"""A register's `quality`, checked and with its preset written out: `{test: {bound: number}}`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from tokenmill.errors import TokenmillError
from tokenmill.settings.parse import parse, suggestion
from tokenmill.settings.types import Size

# The thresholds are those of datatrove 0.10.1's filters.
_GOPHER: dict[str, dict[str, float]] = {
    "words": {"min": 50, "max": 100_000},
    "word_length": {"min": 3, "max": 10},
    "hash_signs": {"max": 0.1},
    "ellipses": {"max": 0.1},
    "bullet_lines": {"max": 0.9},
    "ellipsis_lines": {"max": 0.3},
    "alphabetic_words": {"min": 0.8},
    "stop_words": {"min": 2},
    "repeated_paragraphs": {"max": 0.3},
    "repeated_paragraph_characters": {"max": 0.2},
    "repeated_lines": {"max": 0.3},
    "repeated_line_characters": {"max": 0.2},
    **{f"top_{n}_gram": {"max": (24 - 2 * n) / 100} for n in range(2, 5)},
    **{f"repeated_{n}_grams": {"max": (20 - n) / 100} for n in range(5, 11)},
}
_FINEWEB = _GOPHER | {
    "punctuated_lines": {"min": 0.12},
    "short_lines": {"max": 0.67},
    "repeated_line_text": {"max": 0.01},
    "line_breaks": {"max": 0.3},
}
_PRESETS = {None: {}, "gopher": _GOPHER, "fineweb": _FINEWEB}

# In the order in which a document takes them.
TESTS = ("bytes", *_FINEWEB)
_NOT_SHARES = ("bytes", "words", "word_length", "stop_words", "line_breaks")
_ENGLISH = re.compile(r"(en|eng|english)([-_].*)?", re.IGNORECASE)


class _Bounds(Struct):
    min: Annotated[float, Meta(ge=0)] | None = None
    max: Annotated[float, Meta(ge=0)] | None = None


class _SizeBounds(Struct):
    min: Size | None = None
    max: Size | None = None


class _Preset(Struct):
    preset: Literal["gopher", "fineweb"] | None = None


def checked_quality(
    given: Mapping[str, Any], language: str | None, key: str
) -> dict[str, dict[str, float]]:
    """Lay the given tests over the preset's. `key` names the setting in errors."""
    keys = ("preset", *TESTS)
    if unknown := next((name for name in given if name not in keys), None):
        raise TokenmillError(f"{key}.{unknown}: unknown test. {suggestion(unknown, keys)}")
    preset = dict(_PRESETS[parse({"preset": given.get("preset")}, _Preset, key).preset])
    if not _ENGLISH.fullmatch(language or ""):
        # The words of Hawaiian are too short for these bounds, and those of Greenlandic too long.
        preset.pop("word_length", None)
        preset.pop("stop_words", None)
        if given.get("stop_words"):
            raise TokenmillError(
                f"{key}.stop_words: these words are English. Set the register's `language: en`, "
                "or remove the test."
            )
    tests = {
        name: _bounds(name, preset.get(name, {}), given.get(name, {}), f"{key}.{name}")
        for name in TESTS
    }
    return {name: bounds for name, bounds in tests.items() if bounds}


def _bounds(name: str, preset: dict[str, float], given: object, key: str) -> dict[str, float]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TokenmillError(
            f"{key}: expected {{min: ...}}, {{max: ...}} or null, not {given!r:.80}."
        )
    both = parse({**preset, **given}, _SizeBounds if name == "bytes" else _Bounds, key)
    bounds = {side: value for side, value in asdict(both).items() if value is not None}
    if name not in _NOT_SHARES and (most := max(bounds.values(), default=0)) > 1:
        raise TokenmillError(f"{key}: expected a share from 0 to 1, not {most:g}.")
    if len(bounds) == 2 and (low := bounds["min"]) > (high := bounds["max"]):
        raise TokenmillError(f"{key}: nothing is at least {low:g} and at most {high:g}.")
    return bounds

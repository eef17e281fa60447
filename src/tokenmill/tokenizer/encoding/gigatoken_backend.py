"""Calling gigatoken with a bound on its memory, and finding the text that it would split wrongly.

gigatoken knows Unicode 17 and the reference does not, so they class some code points differently.
Those code points are called disputed.
"""

import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.shapes import ordinary_tokens, split_name

# gigatoken's cache never forgets a word, and takes ten times the text if all words are distinct.
# So a fresh instance takes over after this much text, unless the process is still small or has
# hardly grown. These limits keep a job under 1 GB, even with a large vocabulary.
RENEW_AFTER, LOOK_EVERY = 12_000_000, 500_000
HARMLESS_SIZE, HARMLESS_GROWTH = 550_000_000, 250_000_000
# The cache's tables double at once, before that check can see it. More text than this hardly makes
# gigatoken quicker, so an instance always ends here.
RENEW_BY = 500_000_000

# `tests/support/code_points.py` prints these ranges, and a test checks them.
_DISPUTED_RANGES = """
    295 88F C5C CDC 1ACF-1ADD 1AE0-1AEB A7CE-A7CF A7D2 A7D4 A7F1 10940-10959 10EC5-10EC7
    10EFA-10EFB 11B60-11B67 11DB0-11DDB 11DE0-11DE9 16EA0-16EB8 16EBB-16ED3 16FF2-16FF6
    187F8-187FF 18D09-18D1E 18D80-18DF2 1E6C0-1E6DE 1E6E0-1E6F5 1E6FE-1E6FF 2B73A-2B73F
    2CEA2-2CEAD 323B0-33479
"""
DISPUTED_POINTS = [
    point
    for ends in (run.split("-") for run in _DISPUTED_RANGES.split())
    for point in range(int(ends[0], 16), int(ends[-1], 16) + 1)
]
_BLOCK = 1 << 18
_DISPUTED = np.zeros(0x110000, bool)
_DISPUTED[DISPUTED_POINTS] = True
_BEGINNINGS = sorted({chr(point).encode()[:2] for point in DISPUTED_POINTS})
_BY_LEAD = {lead: [two for two in _BEGINNINGS if two[0] == lead] for lead, _ in _BEGINNINGS}


def gigatoken_maker(
    definition: Definition, model: Json, dtype: np.dtype[Any]
) -> Callable[[], "GigatokenBackend"]:
    """Return a function that makes a backend for one thread. `model` is the text model."""
    # Documents go in as one text, separated by a token that none can hold. That is as quick as
    # the batch call, which needs a fifth of a second to import awkward.
    separator = components.added_token(
        f"\x01{os.urandom(8).hex()}\x02", definition.vocab_size, False
    )
    added = [token | {"normalized": False} for token in ordinary_tokens(definition)]
    split = components.pre_tokenizer(str(split_name(definition.json["pre_tokenizer"])))
    json = {"added_tokens": [*added, separator], "pre_tokenizer": split, "model": model}
    return partial(GigatokenBackend, _Shared(msgspec.json.encode(json), separator, dtype))


@dataclass
class _Shared:
    json: bytes
    separator: Json
    dtype: np.dtype[Any]
    threads: int = 0
    baseline: int | None = None  # the process's memory, once the first instance had loaded


class GigatokenBackend:
    """Encodes on one thread, with an instance of the library that is renewed now and then."""

    def __init__(self, shared: _Shared) -> None:
        shared.threads += 1
        self._shared = shared
        self._tokenizer: Any = None
        self._fed = 0
        self._instance(0)

    def encode(self, texts: Ragged) -> tuple[Ragged, int]:
        """Return each row's ids and the lost bytes, which are none: every byte has a token."""
        separator = self._shared.separator
        text = separator["content"].encode().join(texts.views())
        if self._shared.threads == 1:
            ids = self.encode_one(text)
        else:
            # Only the batch call lets other threads run.
            batch = self._instance(len(text)).encode_batch([text], parallel=False)
            ids = np.asarray(batch.layout.content.data)
        is_text = ids != separator["id"]
        lengths = np.diff(np.flatnonzero(~is_text), prepend=-1, append=len(ids)) - 1
        assert len(lengths) == texts.rows
        return Ragged(ids.astype(self._shared.dtype, copy=False)[is_text], offsets_of(lengths)), 0

    def encode_one(self, text: bytes) -> Array:
        """Return the ids of one text."""
        ids: Array = self._instance(len(text)).encode(text)
        return ids

    def _instance(self, size: int) -> Any:
        before, self._fed = self._fed, self._fed + size
        # Asking for the memory would take longer than a short text does.
        is_due = before > RENEW_AFTER and before // LOOK_EVERY < self._fed // LOOK_EVERY
        if before > RENEW_BY or (is_due and self._has_grown()):
            self._tokenizer, self._fed = None, size
        if self._tokenizer is None:
            import gigatoken

            self._tokenizer = gigatoken.Tokenizer.from_json(self._shared.json)
            self._shared.baseline = self._shared.baseline or _resident()
        return self._tokenizer

    def _has_grown(self) -> bool:
        now, shared = _resident(), self._shared
        harmless = max((shared.baseline or 0) + HARMLESS_GROWTH, HARMLESS_SIZE)
        return now is None or now > harmless + (shared.threads - 1) * HARMLESS_GROWTH


def _resident() -> int | None:
    """Return the process's memory in bytes on Linux, and None elsewhere."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None


def may_be_disputed(text: bytes) -> bool:
    """Test a short text quickly for disputed code points, by each character's first two bytes."""
    return any(two in text for lead in _BY_LEAD if lead in text for two in _BY_LEAD[lead])


def disputed_rows(texts: Ragged) -> Array:
    """Return the rows that hold a disputed code point, in order."""
    text = texts.values
    blocks = (at + _suspects(text[at : at + _BLOCK + 1]) for at in range(0, len(text), _BLOCK))
    starts = np.concatenate([np.zeros(0, np.int64), *blocks])
    found = starts[_DISPUTED[_code_points(text, starts)]]
    rows: Array = np.searchsorted(texts.offsets, found, "right") - 1
    return rows[np.diff(rows, prepend=-1) > 0]


def _suspects(text: Array) -> Array:
    """Find where a disputed code point may start. Comparing bytes is quicker than decoding."""
    highest = text.max()
    suspect = text[:-1] == 0xF0
    for first, beginnings in _BY_LEAD.items():
        if first <= min(highest, 0xEF) and (led := text[:-1] == first).any():
            for _, second in beginnings:
                suspect |= led & (text[1:] == second)
    return np.flatnonzero(suspect)


def _code_points(text: Array, starts: Array) -> Array:
    lead = text[starts].astype(np.int32)
    width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    points: Array = lead & (0x7F >> width)
    for index in (1, 2, 3):
        more = text.take(starts + index, mode="clip") & 0x3F
        points = np.where(index < width, points << 6 | more, points)
    return points

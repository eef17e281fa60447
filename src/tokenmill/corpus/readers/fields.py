"""A row's fields in any format: finding one by its name, parsing JSON, and converting values."""

import codecs
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import repeat
from operator import is_not
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET

from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.corpus.source import ReadOptions
from tokenmill.settings.where import parse_number
from tokenmill.storage.ragged import Ragged

_OPENS_JSON = re.compile(r"\s*[{[]")


def paths(field: str, options: ReadOptions) -> list[list[str]]:
    """List where a field may be, best first. A dot means nesting, or is part of a flat name."""
    if "." in field:
        return [field.split("."), [field], *([name, *keys] for name, keys in splits(field)[:-1])]
    if options.kind == "chat" and field == options.field == "messages":
        return [["messages"], ["conversations"]]
    return [[field]]


def is_index(key: str) -> bool:
    """Tell whether this part of a field's name can stand for an item of a list."""
    return key.isascii() and key.isdigit() and len(key) < 10


def splits(field: str) -> list[tuple[str, list[str]]]:
    """Split a name at each dot, the last first: `a.b.c` gives `a.b`, `[c]` and `a`, `[b, c]`."""
    keys = field.split(".")
    return [(".".join(keys[:at]), keys[at:]) for at in range(len(keys) - 1, 0, -1)]


def find(record: object, candidates: list[list[str]]) -> object:
    """Return the value at the first of these paths that the record has, or else a fault or UNSET.

    A path goes on inside a string that holds a JSON object or list.
    """
    otherwise: object = UNSET
    for path in candidates:
        value: Any = record
        for key in path:
            if isinstance(value, str) and _OPENS_JSON.match(value):
                try:
                    value = parse_json(value.encode(errors="surrogatepass"))
                except BadRow:
                    otherwise = faults.BROKEN_STRING
            if isinstance(value, list) and is_index(key) and int(key) < len(value):
                value = value[int(key)]
            else:
                value = value.get(key, UNSET) if isinstance(value, dict) else UNSET
        if value is not UNSET:
            return value
    return otherwise


def leaves(record: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each value with the name that `field` would give it."""
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def text_of(value: object) -> bytes:
    """Return a document's text as valid UTF-8, or raise `BadRow`."""
    try:
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, bytes):
            value.decode()
            return value
    except UnicodeEncodeError:
        raise BadRow(faults.SURROGATE) from None
    except UnicodeDecodeError:
        raise BadRow(faults.UNDECODABLE) from None
    raise BadRow(faults.NULL if value is None else faults.NOT_TEXT)


def as_text(value: object) -> str | None:
    """Spell a value as text. Null, NaN, a missing field (UNSET) and a fault give None."""
    if isinstance(value, str):
        return value
    is_nan = isinstance(value, float) and math.isnan(value)
    if value is None or value is UNSET or is_nan or isinstance(value, faults.Fault):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_for_json)
    # pandas turns a column of whole numbers that has gaps into floats.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_number(value: object) -> int | float | None:
    """Return the number that the value is or spells, if any."""
    if isinstance(value, int | float):
        return None if isinstance(value, bool) or value != value else value
    return parse_number(as_text(value) or "")


def string_column(values: Sequence[Any]) -> pa.Array:
    """Make an Arrow string column of the values. `pa.array` would import pandas."""
    texts = list(map(as_text, values))
    if bytes in map(type, values):
        # These are the cells of a CSV file, which spells null as an empty one.
        texts = [text or None for text in texts]
    valid = np.fromiter(map(is_not, texts, repeat(None)), bool, len(texts))
    # What is not valid UTF-8 is escaped, so that keeping a field never costs a document.
    data = [text.encode(errors="backslashreplace") if text else b"" for text in texts]
    _, *buffers = Ragged.from_bytes(data).to_strings().buffers()
    bitmap = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.string(), len(texts), [bitmap, *buffers])


def _for_json(value: object) -> object:
    return as_number(value) if isinstance(value, Decimal) else as_text(value)


# Parsers give up at a depth that depends on the interpreter. This is well below all of those.
MAX_DEPTH = 256

_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))
# `int` refuses long numbers, by a limit that the environment can set.
_DECODER = json.JSONDecoder(strict=False, parse_int=Decimal)


def too_deep(data: bytes) -> bool:
    """Tell whether the JSON is nested more than `MAX_DEPTH` levels deep."""
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_BRACKETS), np.uint8)
    brackets = marks[~np.logical_xor.accumulate(marks == ord('"')) & (marks != ord('"'))]
    # Bit 1 is set in `[` and `{` and clear in `]` and `}`.
    steps = (brackets & 2).view(np.int8) - 1
    depth = 0
    for start in range(0, len(steps), 1 << 16):
        depths = depth + np.cumsum(steps[start : start + (1 << 16)], dtype=np.int64)
        if depths.max() > MAX_DEPTH:
            return True
        depth = int(depths[-1])
    return False


def too_deep_around(data: bytes, spare: int) -> bool:
    """Do the same quickly for valid JSON that is one string but for `spare` bytes."""
    if spare <= 2 * MAX_DEPTH:
        return False
    ends = data[:spare] + data[-spare:] if 2 * spare < len(data) else data
    return ends.count(b"[") + ends.count(b"{") > MAX_DEPTH and too_deep(data)


def parse_json(data: bytes) -> object:
    """Parse one JSON value. NaN, raw control characters and a BOM left by `cat` are accepted.

    Invalid bytes become lone surrogates, so they spoil only the string that they are in.
    """
    if too_deep(data):
        raise BadRow(faults.TOO_DEEP)
    try:
        return _DECODER.decode(data.removeprefix(codecs.BOM_UTF8).decode(errors="surrogateescape"))
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise BadRow(faults.BROKEN_JSON, f"({problem}, at character {error.pos + 1})") from None

"""The types that several groups of settings share, and how sizes and counts are written."""

import re
from fractions import Fraction
from typing import Annotated, Literal

from msgspec import Meta

# Whole numbers that people write with a unit; `parse` knows them by their titles.
Size = Annotated[int, Meta(ge=0, title="size")]
Count = Annotated[int, Meta(ge=1, title="count")]
Seed = Annotated[int, Meta(ge=0, lt=2**63 - 1)]
Text = Annotated[str, Meta(min_length=1)]

Engine = Literal["fast", "reference"]
Format = Literal["megatron", "datatrove", "llmc", "npy"]  # of ids
Export = Literal[Format, "tiktoken", "gguf"]

MB = 10**6
SPLITS = ("train", "validation")


_PREFIXES = list(enumerate(["", "k", "m", "g", "t", "p"]))
_UNITS = {
    "size": {
        **{prefix + end: 1000**power for power, prefix in _PREFIXES for end in ("", "b")},
        **{prefix + "ib": 1024**power for power, prefix in _PREFIXES[1:]},
        "bytes": 1,
    },
    "count": {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12},
}
# One comma may be a decimal point, so commas count as separators only when there are several.
_NUMBER = re.compile(r"(\d{1,3}(?:,\d{3}){2,}|[\d_]*\.?\d+(?:e\+?\d\d?)?)\s*([a-z]*)", re.ASCII)
EXAMPLES = {"size": "400 MB, 1.5 GiB or 1_000_000", "count": "2048, 500M or 30B"}


def amount(value: object, kind: str) -> int | None:
    """Read a `size` or a `count`, as `kind` says. Return None if the value is not one."""
    match = _NUMBER.fullmatch(" ".join(str(value).lower().split()))
    if not match or match[2] not in _UNITS[kind]:
        return None
    number = Fraction(re.sub("[_,]", "", match[1])) * _UNITS[kind][match[2]]
    # A fraction without a unit is more likely meant as a share than as bytes.
    return int(number) if match[2] or number.denominator == 1 else None


def show_size(size: float) -> str:
    """Write a number of bytes with its unit, as in "1.5 GB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"

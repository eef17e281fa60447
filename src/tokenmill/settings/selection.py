"""The settings that choose rows across registers, and the columns that come with them."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.settings.parse import suggestion
from tokenmill.settings.registers import Register
from tokenmill.settings.types import Text

# A benchmark row with fewer words than `decontaminate.words` counts whole, if it has this many.
FEWEST_WORDS = 8
# JSON escapes are decoded this many times over, since a JSON string may hold JSON itself.
ESCAPE_LEVELS = 4
# The code points of scripts without spaces, in which each character counts as a word.
UNSPACED_SCRIPTS = {
    "Thai and Lao": (0x0E00, 0x0EFF),
    "Myanmar": (0x1000, 0x109F),
    "Khmer": (0x1780, 0x17FF),
    "kana and Bopomofo": (0x3005, 0x312F),
    "Han and Yi": (0x31A0, 0xA4CF),
    "Han, compatibility forms": (0xF900, 0xFAFF),
    "half-width kana": (0xFF66, 0xFF9F),
    "rare Han": (0x20000, 0x3FFFF),
}
# For `dedup: near`. Texts that agree in all values of a band are compared by all of their values.
SHINGLE_WORDS, BANDS, BAND_VALUES, SIGNATURE_VALUES = 5, 14, 8, 256


class Decontamination(Struct, frozen=True, kw_only=True):
    """The registers that hold benchmarks, and how many words in a row make a match."""

    against: tuple[Text, ...]
    words: Annotated[int, Meta(ge=1, lt=1000)] = 13


def checked_decontamination(
    given: Decontamination | None, registers: Mapping[str, Register]
) -> Decontamination | None:
    """Return the setting with its registers sorted. Each must exist and not be trained on."""
    if given is None:
        return None
    if not given.against:
        raise TokenmillError("decontaminate.against: name the registers that hold the benchmarks.")
    for name in given.against:
        if name not in registers:
            raise TokenmillError(
                f"decontaminate.against: there is no register {name!r}. "
                f"{suggestion(name, registers)}"
            )
        if registers[name].use == "train":
            raise TokenmillError(
                f"decontaminate.against: {name} is itself trained on. "
                f"Set `registers.{name}.use: evaluation`."
            )
    return replace(given, against=tuple(sorted(set(given.against))))


def kept_column(field: str) -> str:
    """Return the name in the bins of a field under `keep`: `meta.url` becomes `url`."""
    return field.rpartition(".")[2]


def check_keep(fields: tuple[str, ...]) -> None:
    """Refuse a `keep` that would give two columns of the bins one name."""
    taken = dict.fromkeys(("input_ids", "assistant_masks", "source", "row"), "one of the bins' own")
    for field in fields:
        if (column := kept_column(field)) in taken:
            raise TokenmillError(
                f"keep: `{field}` would be the column `{column}`, as is {taken[column]}. "
                "Take it out."
            )
        taken[column] = f"`{field}`"

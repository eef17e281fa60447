"""How the page formats numbers, names and tokens."""

import unicodedata
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from tokenmill.results.metrics import MAIN, Estimate

NOTHING = "–"
LOSS = "‡"

# Characters that would draw nothing, or would reorder the page's own text.
_VISIBLE: dict[int, str] = {point: f"\\x{point:02x}" for point in (*range(0x20), 0x7F)}
_HIDDEN = [*range(0x80, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF]
_VISIBLE |= {point: f"\\u{point:04x}" for point in _HIDDEN}
_AS_TOKEN = _VISIBLE | {0x20: "␣", 0xA0: "⍽", 0x09: "⇥", 0x0A: "↵"}
_AS_PROSE = _VISIBLE | {0x09: "\t", 0x0A: "↵\n"}


def visible(text: str) -> str:
    """Escape the characters that would draw nothing or reorder the page."""
    return text.translate(_VISIBLE)


def token(text: str) -> str:
    """Show a token's text with symbols for its whitespace."""
    return _with_base(text).translate(_AS_TOKEN)


def prose(text: str) -> str:
    """Show running text with its line breaks marked and kept."""
    return _with_base(text).translate(_AS_PROSE)


def _with_base(text: str) -> str:
    """A combining mark at a token's start gets a dotted circle, or it would sit on another."""
    bare = text.lstrip(" ")
    if bare and unicodedata.category(bare[0]).startswith("M"):
        return f"{text.removesuffix(bare)}◌{bare}"
    return text


def language(code: str) -> str:
    """Return the English name of a BCP 47 or ISO 639 code, or nothing."""
    import langcodes

    if not langcodes.tag_is_valid(code):
        return ""
    name = str(langcodes.Language.get(code).display_name())
    return "" if name.startswith("Unknown") else name


def loss_mark(kept_rate: float | None) -> str:
    """Return the footnote mark for a figure whose tokenizer loses text."""
    return "" if kept_rate in (None, 1) else f" {LOSS}"


def interval(estimate: Estimate, spell: Callable[[Any], str] | None = None) -> str:
    """Format an estimate's interval as `low to high`, or nothing if it has none."""
    spell = spell or fixed
    return "" if estimate.low is None else f"{spell(estimate.low)} to {spell(estimate.high)}"


def change(ratio: float | None) -> str:
    """Format a ratio as a change, such as +1.5%."""
    return NOTHING if ratio is None else f"{ratio - 1:+.1%}".replace("-", "−").replace("+0.0", "0")


def more_or_less(ratio: float, less: str = "fewer") -> str:
    """Format a ratio as `5.0% more` or `5.0% fewer`."""
    return "as many" if ratio == 1 else f"{percent(abs(ratio - 1))} {less if ratio < 1 else 'more'}"


def counted(number: int, noun: str) -> str:
    """Format a number with its noun, such as `2 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def label(folder: str) -> str:
    """Return the name under which the page shows a tokenizer."""
    return "this run" if folder == MAIN else folder.removeprefix("compare/")


def sentence(text: str) -> Markup:
    """Mark up a message, with what it has between backticks as code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        parts = [text]
    forms = (Markup("{}"), Markup("<code>{}</code>"))
    return Markup().join(forms[index % 2].format(part) for index, part in enumerate(parts))


def whole(value: int) -> str:
    """Format a whole number with thousands separators."""
    return f"{value:,}"


def fixed(value: float | None, digits: int = 2) -> str:
    """Format a number with so many decimals, or a dash for None."""
    return NOTHING if value is None else f"{value:,.{digits}f}"


def percent(share: float | None) -> str:
    """Format a share. Only all of it is 100%, and only none is 0%."""
    if share is None:
        return NOTHING
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def count(value: float) -> str:
    """Format a count in three digits, such as 1.25M."""
    return _scaled(value, ("", "K", "M", "B", "T"))


def size(value: float) -> str:
    """Format a number of bytes in three digits, such as 1.25 MB."""
    return _scaled(value, (" B", " kB", " MB", " GB", " TB"))


def power_of_two(value: int) -> str:
    """Format a power of two as 512, 1K or 2K, as people name vocabulary and context sizes."""
    steps = min((value.bit_length() - 1) // 10, 3)
    return f"{value >> 10 * steps}{('', 'K', 'M', 'G')[steps]}"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    step = 0
    while value >= 999.5 and step < len(units) - 1:
        value, step = value / 1000, step + 1
    return f"{value:.3g}{units[step]}"


_TEXTS = (visible, token, prose, label, sentence, language, loss_mark, interval, counted)
_NUMBERS = (whole, fixed, percent, change, count, size)
FILTERS = (*_TEXTS, *_NUMBERS)

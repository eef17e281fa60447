"""The one kind of error that is the user's to fix, and so is shown without a traceback."""

import re
from collections.abc import Collection

# Control characters, marks that reorder text, and the stand-ins for bytes that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class TokenmillError(ValueError):
    """Bad settings or input. The message names the file, line or key, and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(printable_lines(message))


def printable(text: str) -> str:
    """Escape what could steer a terminal or break a line, as a file's name can."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Escape each line of a text, and keep the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def listing(names: Collection[str], most: int = 20) -> str:
    """Join names for a message, and say how many more there are."""
    shown = ", ".join(map(printable, list(names)[:most])) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"

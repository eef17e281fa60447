"""The one kind of error that is the user's to fix, and so is shown without a traceback."""

from collections.abc import Collection


class TokenmillError(ValueError):
    """Bad settings or input. The message names the file, line or key, and the fix."""


def listing(names: Collection[str], most: int = 20) -> str:
    shown = ", ".join(list(names)[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"

"""What can be wrong with a row.

A reason goes into the list of rejected rows, which is hashed: rewording one changes an artefact.
"""

from collections.abc import Iterable
from typing import NamedTuple

from tokenmill.corpus.source import ReadOptions
from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.registers import CHAT_FIELDS


class Fault(NamedTuple):
    """Why a row is unusable, and what the user can do about it."""

    reason: str
    fix: str = "Fix the row"


BROKEN_JSON = Fault("broken JSON")
BROKEN_STRING = Fault("broken JSON in a field's string")
TOO_DEEP = Fault("JSON nested too deeply")
NOT_AN_OBJECT = Fault("not a JSON object")
NO_FIELD = Fault("missing field", "Set `field` to the right one")
NULL = Fault("null instead of text")
NOT_TEXT = Fault("not a string", "Set `field` to a string (for conversations, `kind: chat`)")
UNDECODABLE = Fault("invalid UTF-8", "Set `encoding` to the file's, or fix the row")
MISENCODED = Fault("invalid in the given encoding", UNDECODABLE.fix)
SURROGATE = Fault("lone surrogate")
TOO_LARGE = Fault("larger than max_document_size", "Raise that limit or split the document")
BAD_QUOTE = Fault(
    "unclosed or stray quote",
    "Close the quote and double those inside a cell, or set `quoting: none` if quotes are text",
)
RAGGED = Fault("wrong number of cells", "Quote the cells that contain the delimiter")
LIKE_HEADER = Fault("looks like another table's header", "List joined files separately in `files`")
INCOMPARABLE = Fault(
    "`where` cannot compare a value",
    "Write numbers as 1234.5 and dates as 2024-12-31, or add a `not` test for this value",
)
NOT_MESSAGES = Fault("not a list of messages", "Set `field` to the list of messages")
BAD_MESSAGE = Fault("message without a role and text")
UNKNOWN_ROLE = Fault("unknown role", "Add the role to `chat` in the settings")


class BadRow(Exception):
    """One row is unusable. The detail is for the terminal only."""

    def __init__(self, fault: Fault, detail: str = "") -> None:
        self.fault = fault
        self.detail = detail

    def error(self, path: str, row: int, line: int | None) -> TokenmillError:
        """Make the error that stops the run, unless bad rows are skipped."""
        place = f"row {row}" if line is None else f"line {line}"
        problem = f"{self.fault.reason} {self.detail}".rstrip()
        return TokenmillError(
            f"{path}, {place}: {problem}.\n"
            f"{self.fault.fix}; `on_bad_row: skip` leaves such rows out."
        )


def unclear_end(path: str, line: int, problem: str) -> TokenmillError:
    """Make the error for a bad row whose end is hidden, so that skipping could swallow others."""
    return TokenmillError(
        f"{path}, line {line}: {problem}.\n"
        "Fix it: where the next row starts is unclear, so it cannot be skipped."
    )


def quoted(names: Iterable[str], most: int = 20) -> str:
    """List some names for a message."""
    return listing([repr(name[:60]) for name in names], most)


def missing(field: str, names: Iterable[str]) -> str:
    """Name the field that was wanted and those that are there, for a message."""
    return f"{field!r}; the fields are {quoted(names)}"


def no_such_field(
    path: str, field: str, names: Iterable[str], options: ReadOptions
) -> TokenmillError:
    """Make the error for a field that no row of a file has."""
    fix = NO_FIELD.fix
    if options.prompt and field in (options.field, *options.prompt):
        fix = "Correct `prompt` and `response`"
    elif key := next((key for key in CHAT_FIELDS if getattr(options, key) == field), None):
        fix = f"Correct `{key}`, or give this file a register of its own"
    elif field != options.field:
        fix = "Correct `where`, or give this file a register of its own"
    return TokenmillError(f"{path}: no row has the field {missing(field, names)}.\n{fix}.")

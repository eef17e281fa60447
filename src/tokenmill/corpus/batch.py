"""The form in which documents leave a reader."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tokenmill.ragged import Array, Ragged


class Rejected(NamedTuple):
    row: int
    reason: str


@dataclass
class Batch:
    """Consecutive rows of one file. Each is a document here, or is empty, or is rejected."""

    rows: Array  # int64: each document's 0-based position in its file
    texts: Ragged  # valid UTF-8: one text a document, or for chat one a message
    # For chat: document `i` is the messages `turns[i]:turns[i + 1]`, and each has a role.
    turns: Array | None = None
    roles: list[str] = field(default_factory=list)
    empty: int = 0
    rejected: list[Rejected] = field(default_factory=list)

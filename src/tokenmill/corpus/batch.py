"""The form in which documents leave a reader."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.corpus.conversations import Conversation
from tokenmill.storage.ragged import Array, Ragged, offsets_of, to_arrow

_EXAMPLES, _EXAMPLE_LENGTH = 3, 200


class Rejected(NamedTuple):
    """A bad row that was skipped."""

    row: int
    reason: str


@dataclass
class Failures:
    """The rows that `where` and `quality` left out, by the first test that each one failed."""

    counts: Counter[str] = field(default_factory=Counter)
    # How the first rows of each test start. No result may hold that text.
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, test: str, text: object) -> None:
        """Count one row. Its `text` may be UTF-8, or any value that its field holds."""
        self.counts[test] += 1
        if self.counts[test] <= _EXAMPLES:
            if isinstance(text, bytes | memoryview):
                text = str(text[: 4 * _EXAMPLE_LENGTH], "utf-8", "replace")
            self.examples.setdefault(test, []).append(str(text)[:_EXAMPLE_LENGTH])

    def update(self, later: "Failures") -> None:
        """Add the failures of later rows."""
        self.counts.update(later.counts)
        for test, examples in later.examples.items():
            self.examples[test] = (self.examples.get(test, []) + examples)[:_EXAMPLES]


@dataclass
class DocumentBatch:
    """Some documents of one file, in order, and an account of the rows that gave none."""

    rows: Array  # int64: each document's 0-based position in its file
    texts: Ragged  # valid UTF-8: one text a document, or for chat one a message
    # For chat: document `i` is the messages `turns[i]:turns[i + 1]`.
    turns: Array | None = None
    conversations: list[Conversation] = field(default_factory=list)
    empty: int = 0
    rejected: list[Rejected] = field(default_factory=list)
    failed: Failures = field(default_factory=Failures)
    # By each field of `ReadOptions.keep`: a string or null for each document.
    kept: dict[str, pa.Array] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The bytes of text."""
        return len(self.texts.values)

    @property
    def filtered(self) -> int:
        """The rows that failed a test."""
        return self.failed.counts.total()

    @property
    def rows_read(self) -> int:
        """The rows of every fate."""
        return len(self.rows) + self.empty + len(self.rejected) + self.filtered

    def select(self, chosen: Array) -> "DocumentBatch":
        """Return the documents that a boolean mask chooses, without the account of other rows."""
        indices = np.flatnonzero(chosen)
        kept = {name: column.take(to_arrow(indices)) for name, column in self.kept.items()}
        if self.turns is None:
            return DocumentBatch(self.rows[indices], self.texts.take(indices), kept=kept)
        lengths = np.diff(self.turns)
        messages = np.repeat(chosen, lengths)
        return DocumentBatch(
            self.rows[indices],
            self.texts.take(np.flatnonzero(messages)),
            offsets_of(lengths[indices]),
            list(compress(self.conversations, chosen.tolist())),
            kept=kept,
        )


def documents_of(batches: Sequence[DocumentBatch]) -> DocumentBatch:
    """Join the documents and the accounts into one batch, even if they are of several files."""
    failed = Failures()
    for batch in batches:
        failed.update(batch.failed)
    messages = [np.diff(batch.turns) for batch in batches if batch.turns is not None]
    return DocumentBatch(
        np.concatenate([batch.rows for batch in batches]),
        Ragged.concatenate([batch.texts for batch in batches]),
        offsets_of(np.concatenate(messages)) if messages else None,
        [talk for batch in batches for talk in batch.conversations],
        empty=sum(batch.empty for batch in batches),
        rejected=[row for batch in batches for row in batch.rejected],
        failed=failed,
        kept={name: pa.concat_arrays([b.kept[name] for b in batches]) for name in batches[0].kept},
    )


def rejected_rows(root: Path, register: str) -> dict[str, set[int]]:
    """Return for each source the rows that `rejected.jsonl` lists."""
    found: dict[str, set[int]] = {}
    if (path := root / "rejected.jsonl").exists():
        with path.open("rb") as file:
            for entry in map(json.loads, file):
                if entry["register"] == register:
                    found.setdefault(entry["source"], set()).add(entry["row"])
    return found

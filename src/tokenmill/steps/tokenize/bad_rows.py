"""A shard's bad rows: those that a reader rejects, and those that a chat template refuses."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO, NamedTuple

import msgspec

from tokenmill.corpus.batch import Rejected
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.corpus.source import Selection, Source

_MOST_WAITING = 100_000


class Refusal(NamedTuple):
    """A conversation that gets no row in the bins."""

    source: str
    row: int
    line: int | None
    bad: BadRow | None  # None if it has nothing to learn


class BadRows:
    """Lists them in `files`. A template's come to light later, so all wait to be put in order."""

    def __init__(
        self, selection: Selection, sources: Sequence[Source], files: list[BinaryIO]
    ) -> None:
        self._selection, self._sources, self._files = selection, sources, files
        self._numbers = {source.name: number for number, source in enumerate(sources)}
        self._waiting: list[tuple[int, Rejected]] = []

    def add(self, source: str, rows: list[Rejected]) -> None:
        """Take rows that are counted already."""
        self._waiting += ((self._numbers[source], row) for row in rows)
        if len(self._waiting) > _MOST_WAITING:
            self.flush()

    def refuse(self, refusals: Iterable[Refusal], fates: Mapping[str, Counter[str]]) -> None:
        """Stop at these conversations, or change their fate."""
        kept = "evaluation" if self._selection.use == "evaluation" else "written"
        for source, row, line, bad in refusals:
            if bad is None:
                fates[source].update({kept: -1, "unlearned": 1})
                continue
            if self._selection.options.on_bad_row == "fail":
                raise bad.error(self._sources[self._numbers[source]].path, row, line)
            fates[source].update({kept: -1, "rejected": 1})
            self.add(source, [Rejected(row, bad.fault.reason)])

    def flush(self) -> None:
        """Write those that wait."""
        waiting, self._waiting = sorted(self._waiting), []
        entries = [
            {"register": self._selection.register, "source": self._sources[number].name}
            | row._asdict()
            for number, row in waiting
        ]
        for file in self._files:
            file.write(msgspec.json.Encoder().encode_lines(entries))

"""Numbering rows, deciding the fate of each, and gathering them into batches.

`where` comes first: a row that it leaves out is filtered, whatever is wrong with its text. Only a
row whose fields cannot be told, such as broken JSON, is bad before that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, count

import numpy as np

from tokenmill.corpus.batch import DocumentBatch, Failures, Rejected
from tokenmill.corpus.conversations import Conversation, conversation_of
from tokenmill.corpus.formats import format_of
from tokenmill.corpus.readers import faults, fields
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.corpus.readers.streams import is_utf8
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.corpus.where import RowFilter
from tokenmill.storage.ragged import Ragged, offsets_of

BATCH_BYTES = 4 << 20
BATCH_ROWS = 1 << 16

# Those of `ReadOptions.fields` that a row has. A fault stands in for a value that was not read.
Row = Mapping[str, object]
# By field, the values of many rows.
Columns = Mapping[str, Sequence[object]]


class Collector:
    """Takes a file's rows in order. A `line` is None where the format has none."""

    def __init__(self, source: Source, options: ReadOptions, row: int = 0) -> None:
        self.source = source
        self.options = options
        self.row = row
        self._filter = RowFilter(options.where, source.path) if options.where else None
        self._clear()

    def _clear(self) -> None:
        self._first = self.row
        self._size, self._failed = 0, Failures()
        self._rows: list[int] = []
        self._texts: list[bytes] = []
        self._conversations: list[Conversation] = []
        self._rejected: list[Rejected] = []
        self._kept: dict[str, list[object]] = {name: [] for name in self.options.keep}

    @property
    def full(self) -> bool:
        """Whether there are enough rows for a batch."""
        return self._size >= BATCH_BYTES or self.row - self._first >= BATCH_ROWS

    def batches(self, rows: Iterable[tuple[int | None, Row | Fault]]) -> Iterator[DocumentBatch]:
        """Add rows with their lines, and yield the batches that fill. The rest awaits `flush`."""
        for line, row in rows:
            try:
                if isinstance(row, Fault):
                    raise BadRow(row)
                self.add(row, line)
            except BadRow as bad:
                self.reject(bad, line)
            if self.full:
                yield from self.flush()

    def add(self, row: Row, line: int | None) -> None:
        """Take one row. If it raises `BadRow`, the caller has to `reject` that row."""
        if self._filter and (test := self._filter.failure(row)):
            self._failed.add(test, row.get(self.options.field, ""))
        elif self._add_document(row, line):
            self._rows.append(self.row)
            for name, values in self._kept.items():
                values.append(row.get(name))
        self.row += 1

    def _add_document(self, row: Row, line: int | None) -> bool:
        """Take the row's text or messages. Return False if it is empty."""
        value = row.get(self.options.field, faults.NO_FIELD)
        if isinstance(value, Fault):
            raise BadRow(value)
        talk = None
        if self.options.kind == "text":
            texts = [text] if (text := fields.text_of(value)) else []
        else:
            talk = conversation_of(row, self.options, line)
            texts = talk.texts()
        size = sum(map(len, texts))
        if size > self.options.max_document_size:
            raise BadRow(faults.TOO_LARGE)
        if talk and texts:
            self._conversations.append(talk)
        self._texts += texts
        self._size += size
        return bool(texts)

    def add_texts(self, texts: list[bytes], columns: Columns) -> bool:
        """Take many rows with valid texts at once. If one is bad, take none and return False.

        This spares short rows several Python calls each.
        """
        chosen: Sequence[object] = texts
        if self._filter:
            if (tests := self._filter.failures(columns)) is None:
                return False
            for text, test in zip(texts, tests, strict=True):
                if test:
                    self._failed.add(test, text)
            chosen = [text and not test for text, test in zip(texts, tests, strict=True)]
        documents = list(compress(texts, chosen))
        self._texts += documents
        self._size += sum(map(len, documents))
        self._rows += compress(count(self.row), chosen)
        for name, values in self._kept.items():
            values += compress(columns[name], chosen)
        self.row += len(texts)
        return True

    def reject(self, bad: BadRow, line: int | None) -> None:
        """Count the next row as rejected, or stop the run, as `on_bad_row` says."""
        if bad.fault is faults.UNDECODABLE and not is_utf8(self.options.encoding):
            bad.fault = faults.MISENCODED
        if self.options.on_bad_row == "fail":
            is_table = format_of(self.source.path, self.options.format) in ("parquet", "arrow")
            if is_table and bad.fault.fix == faults.UNDECODABLE.fix:
                bad.fault = Fault(faults.UNDECODABLE.reason)  # `encoding` would not help
            raise bad.error(self.source.path, self.row, line) from None
        self._rejected.append(Rejected(self.row, bad.fault.reason))
        self.row += 1

    def flush(self) -> Iterator[DocumentBatch]:
        """Yield the rows since the last flush as one batch, if there are any."""
        if self.row == self._first:
            return
        lengths = [len(talk.messages) for talk in self._conversations]
        batch = DocumentBatch(
            np.array(self._rows, np.int64),
            Ragged.from_bytes(self._texts),
            offsets_of(lengths) if self.options.kind == "chat" else None,
            self._conversations,
            rejected=self._rejected,
            failed=self._failed,
            kept={name: fields.string_column(values) for name, values in self._kept.items()},
        )
        batch.empty = self.row - self._first - batch.rows_read
        self._clear()
        yield batch

"""JSON lines in stretches that other processes can parse. Here they are only read and counted."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tokenmill.corpus.batch import DocumentBatch, Stretch
from tokenmill.corpus.readers import collect
from tokenmill.corpus.readers.faults import Fault
from tokenmill.corpus.readers.json_rows import RowParser
from tokenmill.corpus.readers.records import Block, count_lines
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.storage.ragged import Array


@dataclass
class Lines:
    source: Source
    options: ReadOptions
    strings: bool
    line: int
    start: int  # its first row
    stop: int  # the row after its last
    blocks: list[Block] = field(default_factory=list)
    size: int = 0

    @property
    def rows(self) -> Array:
        return np.arange(self.start, self.stop)

    def parse(self) -> Iterator[DocumentBatch]:
        out = collect.Collector(self.source, self.options, self.start)
        yield from RowParser(out, strings=self.strings).lines(self.blocks, self.line)
        assert out.row == self.stop, "the rows were miscounted"


def read(parser: RowParser, blocks: Iterator[Block], line: int = 1) -> Iterator[Stretch]:
    """The first rows are parsed at once, until they show that the settings suit the file."""
    for block in blocks:
        batches = list(parser.lines([block], line))
        yield from batches
        line += count_lines(block)[0]
        if not parser.unseen and any(len(batch.rows) for batch in batches):
            break
    given = parser.out.source, parser.out.options, parser.strings
    lines = Lines(*given, line, parser.out.row, parser.out.row)
    for block in blocks:
        count, rows = count_lines(block)
        line += count
        lines.blocks.append(block)
        lines.stop += rows
        lines.size += len(block)
        if isinstance(block, Fault):
            # At once, since stepping over the rest of a huge line may take long.
            yield from lines.parse()
        elif lines.size >= collect.BATCH_BYTES or lines.stop - lines.start >= collect.BATCH_ROWS:
            yield lines
        else:
            continue
        lines = Lines(*given, line, lines.stop, lines.stop)
    if lines.blocks:
        yield lines

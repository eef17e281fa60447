"""Cutting a stream into records, without ever holding more of one than a limit."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np

from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.faults import Fault
from tokenmill.corpus.readers.streams import BLOCK

# A row's bytes with the line where it starts. A fault stands in for bytes that were not kept.
Record = tuple[int, bytes | Fault]
# Whole lines, or a fault in place of one.
Block = bytes | Fault

_BLANK = re.compile(rb"[ \t\r\v\f]*+(?:\n|\Z)")


class Gap(NamedTuple):
    """What lies between records. It ends the one before it, if one has begun."""

    lines: int = 0


def lines(stream: BinaryIO, limit: int) -> Iterator[bytes | Fault]:
    return chain.from_iterable(map(lines_in, line_blocks(stream, limit)))


def lines_in(block: Block) -> Iterable[bytes | Fault]:
    return [block] if isinstance(block, Fault) else io.BytesIO(block)


def line_blocks(stream: BinaryIO, limit: int, size: int = 1 << 62) -> Iterator[Block]:
    """The lines that start in the next `size` bytes, many at a time."""
    while size > 0 and (block := stream.read(min(BLOCK, size))):
        start = block.rfind(b"\n", 0, -1) + 1  # of its last line
        rest = b"" if block.endswith(b"\n") else stream.readline(limit + 1 - len(block) + start)
        size -= len(block) + len(rest)
        length = len(block) - start + len(rest)
        if length <= min(BLOCK, limit):
            yield block + rest
            continue
        # A long line is a block of its own, so that it need not be copied out of one.
        yield from [block[:start]] if start else []
        rest = block[start:] + rest
        yield rest if length <= limit else faults.TOO_LARGE
        while length > limit and not rest.endswith(b"\n") and (rest := stream.readline(BLOCK)):
            size -= len(rest)


def count_lines(block: Block) -> tuple[int, int]:
    """How many lines it has, and how many of them are not blank."""
    if isinstance(block, Fault):
        return 1, 1
    values = np.frombuffer(block, np.uint8)
    starts = np.append(0, np.flatnonzero(values[:-1] == ord("\n")) + 1)
    indented = starts[values[starts] <= ord(" ")].tolist()
    return len(starts), len(starts) - sum(bool(_BLANK.match(block, at)) for at in indented)


def gather(pieces: Iterable[bytes | Fault | Gap], limit: int) -> Iterator[Record]:
    """Join the pieces between gaps. A fault is passed on at once, and drops its record's rest."""
    held: list[bytes] = []
    line, first, size, dropped = 1, 1, 0, False
    for piece in pieces:
        if isinstance(piece, Gap):
            if held:
                record, held = b"".join(held), []
                yield first, record
            line += piece.lines
            first, size, dropped = line, 0, False
            continue
        if isinstance(piece, bytes):
            line += piece.count(b"\n")
            size += len(piece)
        if dropped:
            continue
        if isinstance(piece, bytes) and size <= limit:
            held.append(piece)
        else:
            held, dropped = [], True
            yield first, faults.TOO_LARGE if isinstance(piece, bytes) else piece

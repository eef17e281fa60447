"""Files of fixed-size entries in sorted runs, from which a job reads one range of keys."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array

RUN = 1 << 20  # the entries that are sorted together

# A document's place is its number in its shard, and above these bits the shard's own number.
PLACE_BITS = 40
_WHERE = [("place", "<u8"), ("source", "<i4"), ("row", "<i8")]
# Runs are sorted by an entry's first field.
HASHED = np.dtype([("high", "<u8"), ("low", "<u8"), *_WHERE])
DUPLICATE = np.dtype([*_WHERE, ("match_source", "<i4"), ("match_row", "<i8")])
HELD_OUT_COPY = np.dtype([*_WHERE, ("entry", "<i8")])
CONTAMINATED = np.dtype([*_WHERE, ("start", "<i8"), ("length", "<i4")])


def entries(kind: np.dtype[Any], *columns: Any) -> Array:
    """Build entries of this kind from a column, or one value, for each of its fields."""
    made = np.empty(len(columns[0]), kind)
    for name, column in zip(kind.names or (), columns, strict=True):
        made[name] = column
    return made


@contextmanager
def write_runs(path: Path, kind: np.dtype[Any]) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends entries. Those with equal keys keep their order."""
    run, filled = np.empty(RUN, kind), 0

    def flush() -> None:
        file.write(run[np.argsort(run[(kind.names or ())[0]][:filled], kind="stable")].tobytes())

    def append(more: Array) -> None:
        nonlocal filled
        while len(more):
            taken = min(len(more), RUN - filled)
            run[filled : filled + taken], more = more[:taken], more[taken:]
            if (filled := filled + taken) == RUN:
                flush()
                filled = 0

    with atomic(path) as file:
        yield append
        flush()


def read_range(path: Path, kind: np.dtype[Any], start: int, stop: int) -> Iterator[Array]:
    """Yield from each run a copy of the entries whose keys are from `start` to before `stop`."""
    for offset in range(0, path.stat().st_size, RUN * kind.itemsize):
        # Map one run at a time, so that what has been read does not stay in the job's memory.
        count = min(RUN, (path.stat().st_size - offset) // kind.itemsize)
        run = np.memmap(path, kind, "r", offset, (count,))
        keys = run[(kind.names or ())[0]]
        first, last = (bisect_left(keys, key, key=int) for key in (start, stop))
        yield np.array(run[first:last])

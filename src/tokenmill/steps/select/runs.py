"""Files of fixed-size entries in sorted runs, from which a job reads one range of keys."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.settings.selection import BANDS, SIGNATURE_VALUES
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array

RUN_BYTES = 32 << 20  # of the entries that are sorted together

# A document's place is one number: its rank, above that of its source, above its row. Of two
# copies, that with the lower place stays. A scan numbers its own sources from 0.
RANK_SHIFT, SOURCE_SHIFT = 60, 35
# A row that `takedown` names is scanned twice. Its entry of the first rank removes the other.
RANKS = NAMED, VALIDATION, EVALUATION, HELD_OUT, TRAIN = range(5)
EXACT = BANDS  # the band of a whole document's hash

# Runs are sorted by an entry's first field.
# A document's hash, or a band's key with the band in `low`. Training rows alone have a `scope`.
KEY = np.dtype([("high", "<u8"), ("low", "<u8"), ("scope", "<u4"), ("place", "<i8")])
SIGNED = np.dtype([("place", "<i8"), ("signature", "u1", SIGNATURE_VALUES)])
LINK = np.dtype([("place", "<i8"), ("match", "<i8"), ("band", "u1"), ("similarity", "<f4")])
CONTAMINATED = np.dtype([("place", "<i8"), ("start", "<i8"), ("length", "<i4")])


def place(rank: Any, source: Any = 0, row: Any = 0) -> Any:
    """Return a place, or an array of them."""
    return rank << RANK_SHIFT | source << SOURCE_SHIFT | row


def unpacked(places: Array) -> tuple[Array, Array, Array]:
    """Return the rank, the source and the row of each place."""
    return places >> RANK_SHIFT, places % place(1) >> SOURCE_SHIFT, places % place(0, 1)


def entries(kind: np.dtype[Any], *columns: Any) -> Array:
    """Build entries of this kind from a column, or one value, for each of its fields."""
    made = np.empty(len(columns[0]), kind)
    for name, column in zip(kind.names or (), columns, strict=True):
        made[name] = column
    return made


@contextmanager
def write_runs(path: Path, kind: np.dtype[Any]) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends entries. Those with equal keys keep their order."""
    run, filled = np.empty(RUN_BYTES // kind.itemsize, kind), 0

    def flush() -> None:
        file.write(run.take(np.argsort(run[(kind.names or ())[0]][:filled], kind="stable")).data)

    def append(more: Array) -> None:
        nonlocal filled
        while len(more):
            taken = min(len(more), len(run) - filled)
            run[filled : filled + taken], more = more[:taken], more[taken:]
            if (filled := filled + taken) == len(run):
                flush()
                filled = 0

    with atomic(path) as file:
        yield append
        flush()


def read_range(path: Path, kind: np.dtype[Any], start: int, stop: int) -> Iterator[Array]:
    """Yield from each run a copy of the entries whose keys are from `start` to before `stop`."""
    size, most = path.stat().st_size, RUN_BYTES // kind.itemsize
    for offset in range(0, size, most * kind.itemsize):
        # Map one run at a time, so that what has been read does not stay in the job's memory.
        count = min(most, (size - offset) // kind.itemsize)
        run = np.asarray(np.memmap(path, kind, "r", offset, (count,)))
        keys = run[(kind.names or ())[0]]
        first, last = (bisect_left(keys, key, key=int) for key in (start, stop))
        yield run[first:last].copy()


def gather(paths: list[Path], kind: np.dtype[Any], start: int, stop: int) -> Array:
    """Return the entries of all these files whose keys are in this range."""
    found = (part for path in paths for part in read_range(path, kind, start, stop))
    return np.concatenate([np.empty(0, kind), *found])

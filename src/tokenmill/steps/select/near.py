"""For `dedup: near`: going through the linked documents in order, to decide which ones stay.

A document goes for the first earlier one that stays, shares a band with it and has nearly its
signature. Since a removed document is never a match, a chain of similar texts loses no far end.
"""

import ctypes
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from tokenmill.layout import Layout
from tokenmill.settings.selection import SIGNATURE_VALUES
from tokenmill.settings.types import MB
from tokenmill.steps.select import runs
from tokenmill.steps.select.duplicates import by_rank, partition_tasks
from tokenmill.steps.select.scan import Scanned, scans
from tokenmill.storage.ragged import Array
from tokenmill.tasks import Task, TaskContext, step

CACHED = 1 << 18  # signatures
# A kernel can call the C library, but not `os.pread`.
_pread = ctypes.CDLL(None).pread
_pread.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64
_pread.restype = ctypes.c_ssize_t


def plan(layout: Layout) -> Iterator[Task]:
    """Plan one task. Its spec is the number of sources that each scan has."""
    if layout.settings.dedup == "near":
        size = sum(shard.size for shard in layout.all_shards)
        yield Task(
            spec=[len(scan.shard.sources) for scan in scans(layout)],
            needs={"scans": [s.task for s in scans(layout)], "links": partition_tasks(layout)},
            # A linked document takes about 30 bytes, and few corpora have one in each kB.
            mem_mb=900 + size // (32 * MB),
            seconds=1 + size / (200 * MB),
        )


@step(plan, stage="select", version=1)
def confirm_duplicates(context: TaskContext, spec: list[int]) -> None:
    """Write a link from each removed document to its match."""
    documents = sum(sum(each.documents) for each in context.results("scans", Scanned))
    with (
        TemporaryFile(dir=context.store.work.local) as scratch,
        runs.write_runs(context.output("confirmed"), runs.LINK) as append,
    ):
        earlier = _EarlierDocuments(scratch, documents)
        for later in _linked(context, spec):
            append(earlier.add(*later))


class _EarlierDocuments:
    """The linked documents so far, numbered in order. Their signatures are in a scratch file."""

    def __init__(self, scratch: IO[bytes], most: int) -> None:
        from tokenmill.tokenizer.kernels.minhash import Buckets, SignatureFile

        self._scratch, self._count, self._members = scratch, 0, 0
        # Empty arrays take memory only as far as they are filled.
        self._places, heads = np.empty((2, most), np.int64)
        self._buckets = Buckets(np.empty(most, bool), heads, np.empty((0, 2), np.int64))
        cache = np.empty((CACHED, SIGNATURE_VALUES), np.uint8)
        self._file = SignatureFile(scratch.fileno(), cache, np.full(CACHED, most))

    def add(self, rank: int, links: Array, starts: Array, signatures: Array) -> Array:
        """Take what `_linked` yields, and return a link for each of those documents that goes."""
        from tokenmill.tokenizer.kernels.minhash import settle

        self._scratch.write(signatures.data)
        self._scratch.flush()
        self._make_room(len(links))
        new = slice(self._count, self._count + len(signatures))
        self._count, places = new.stop, self._places[: new.stop]
        places[new] = links["place"][starts[:-1]]
        numbers = [np.searchsorted(places, links[field]) for field in ("place", "match")]
        first_of_rank = np.searchsorted(places, list(map(runs.place, runs.RANKS))).tolist()
        # An evaluation row is only ever taken down, and training rows meet only in their scope.
        ceiling = {runs.NAMED: 0, runs.EVALUATION: first_of_rank[1]}.get(rank, new.stop)
        floor = first_of_rank[rank] if rank == runs.TRAIN else 0
        table = np.column_stack([*numbers, links["band"]])
        found = np.empty((len(signatures), 2), np.int64)
        state = self._buckets, self._members, self._file, _pread
        self._members = settle(table, starts, signatures, ceiling, floor, *state, found)
        gone = ~self._buckets.stays[new]
        matches, agreeing = found[gone].T
        bands = np.where(agreeing, 0, runs.EXACT)
        similarity = np.where(agreeing, agreeing / SIGNATURE_VALUES, 1)
        return runs.entries(runs.LINK, places[new][gone], places[matches], bands, similarity)

    def _make_room(self, more: int) -> None:
        if len(self._buckets.members) < self._members + more:
            members = np.empty((2 * self._members + more, 2), np.int64)
            members[: self._members] = self._buckets.members[: self._members]
            self._buckets = self._buckets._replace(members=members)


def _linked(context: TaskContext, sources: list[int]) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield the linked documents in order, some of one rank at a time.

    They come as that rank, their links, where each one's links start, and their signatures.
    """
    paths = context.inputs("links")
    for rank, path, first in by_rank(context, "signatures", sources):
        for signed in runs.read_range(path, runs.SIGNED, runs.place(rank), runs.place(rank + 1)):
            places = signed["place"] + first
            if not len(places):
                continue
            if len(links := runs.gather(paths, runs.LINK, places[0], places[-1] + 1)):
                links = links.take(np.argsort(links["place"], kind="stable"))
                linked, starts = np.unique(links["place"], return_index=True)
                signatures = signed["signature"][np.searchsorted(places, linked)]
                yield rank, links, np.append(starts, len(links)), signatures

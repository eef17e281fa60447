"""Reading a bounded sample from across a register, as windows that each stand for a part of it.

Sizes are stored bytes, the only ones that are known of every file. Parquet and uncompressed JSON
lines are entered at evenly spaced places. Any other file can only be read from its start.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import cast

import numpy as np
from msgspec.structs import replace

from tokenmill.corpus.batch import DocumentBatch, Failures, Rejected
from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.formats import compression_of, format_of
from tokenmill.corpus.readers import json_file, parquet, streams, tables
from tokenmill.corpus.readers.read import Chunk, chunks, read
from tokenmill.corpus.source import Part, ReadOptions, Selection, Source, WatchedPath
from tokenmill.corpus.stamps import is_local
from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout, unpacked_size
from tokenmill.settings.types import MB
from tokenmill.storage.ragged import Ragged

# For all registers together: the text that is read, and the part of it that is encoded.
READ, ENCODE = 200 * MB, 32 * MB
# Of a remote corpus, the stored bytes that are aimed at and those that are never passed.
FETCH, MOST_FETCHED = 70 * MB, 170 * MB
OPENS, REMOTE_OPENS = 2000, 24  # the Hub allows some ten requests a second
# A reader shows how far it has come only after a batch, which takes about so much of a file.
LEAST = 2 * MB
WINDOW = MB // 2
_PIECE = 8000  # a long text is sampled in pieces of so many bytes
_MOST_RATIO = 7  # a file that is compressed better than this is read less far
_SLOWNESS: dict[str | None, int] = {"bz2": 6, "xz": 2}


@dataclass
class Window:
    """Some consecutive rows of one file."""

    source: Source
    weight: float  # the bytes of the register that it stands for
    covered: float = 0  # the bytes that its rows take
    fates: Counter[str] = field(default_factory=Counter)
    failed: Failures = field(default_factory=Failures)
    bad_row: str = ""  # what is wrong with one, if any
    documents: int = 0
    bytes: int = 0  # of their text
    sample: list[DocumentBatch] = field(default_factory=list)  # to be encoded
    seconds: float = 0


# Yields a window's rows, and keeps its `covered` up to date.
Reading = Callable[[Window], Generator[Chunk, None, None]]


class _FetchedEnough(Exception):
    pass


class _Allowance:
    """The bytes that may still be fetched."""

    left: float = 0

    def watched(self, source: Source) -> Source:
        """Return the source, such that reading it spends from this allowance."""
        path = WatchedPath(source.path)
        path.on_fetch = self._spend
        return replace(source, path=path)

    def _spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise _FetchedEnough


def read_windows(layout: Layout) -> dict[str, list[Window]]:
    """Read some of each register. The large ones get most, and then those with a large budget."""
    sizes = {name: layout.size(name) + 1 for name in layout.settings.registers}
    budgets = {n: min(budget, sizes[n]) for n, budget in layout.settings.sampled.items()} or sizes
    windows, allowance = {}, _Allowance()
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        share = 0.6 * sizes[name] / sum(sizes.values()) + 0.2 / len(sizes)
        share += 0.2 * budgets.get(name, 0) / sum(budgets.values())
        # A register's first rows cost the same at any size. It also gets what others left.
        allowance.left += MOST_FETCHED * (share + 1 / len(sizes)) / 2
        sources = list(map(allowance.watched, layout.sources[name]))
        windows[name] = _read_register(layout.selection(name), sources, share)
    return {name: windows[name] for name in sizes}


def _read_register(selection: Selection, sources: list[Source], share: float) -> list[Window]:
    """Read a register within its `share` of the limits. A small one is read whole."""
    rng = Random(f"{selection.seed} {selection.register}")
    selection = replace(selection, options=replace(selection.options, on_bad_row="skip"))
    if not (sources := [source for source in sources if source.size]):
        return []
    total, is_remote = sum(source.size for source in sources), not is_local(sources[0])
    work = sum(unpacked_size(s) * _SLOWNESS.get(compression_of(s.name), 1) for s in sources)
    fraction = min(1, share * READ / work, share * FETCH / total if is_remote else 1)
    opens = max(2, round(share * (REMOTE_OPENS if is_remote else OPENS)))
    stride = math.ceil(fraction * sum(map(unpacked_size, sources)) / (share * ENCODE))
    files = _chosen_files(sources, fraction * total, opens, rng)
    windows = []
    with suppress(_FetchedEnough):
        # In a random order, so that those which fit the allowance still lie all over the register.
        for source, weight in rng.sample(list(files.items()), len(files)):
            size = max(fraction * weight, LEAST)
            count = max(1, min(round(size / WINDOW), opens // len(files)))
            readings = _readings(source, selection.options, size, count, rng)
            for reading in rng.sample(readings, len(readings)):
                windows.append(window := Window(source, weight / len(readings)))
                _fill(window, selection, reading, stride, rng)
            # Huge documents, or an archive's large members, make windows longer than was planned.
            if sum(max(each.covered, each.bytes) for each in windows) > 2.5 * share * READ:
                break
        # Very long lines may start in no window.
        if not any(window.covered for window in windows):
            windows.append(window := Window(sources[0], total))
            _fill(window, selection, partial(_head, selection.options, LEAST), stride, rng)
    if not (windows := [window for window in windows if window.covered]):
        raise TokenmillError(
            f"registers.{selection.register}: its first rows take more than an estimate may fetch. "
            "Download one of its files, and estimate that."
        )
    scale = total / sum(window.weight for window in windows)
    for window in windows:
        window.weight *= scale
    return windows


def _chosen_files(
    sources: list[Source], size: float, opens: int, rng: Random
) -> dict[Source, float]:
    """Return files with the bytes that each stands for: all, or those at evenly spaced bytes."""
    sizes = np.array([source.size for source in sources], float)
    least = sizes.clip(max=LEAST)
    if len(sources) <= opens and least.sum() <= size:
        return {source: source.size for source in sources}
    count = max(2, min(opens, int(size / np.average(least, weights=sizes))))
    step = sizes.sum() / count
    hits = np.searchsorted(sizes.cumsum(), (np.arange(count) + rng.random()) * step)
    return {sources[at]: float(times * step) for at, times in Counter(hits.tolist()).items()}


def _readings(
    source: Source, options: ReadOptions, size: float, count: int, rng: Random
) -> list[Reading]:
    """Plan to read about `size` bytes of a file, at `count` places if its format allows."""
    size = source.size if source.size <= 1.5 * size else size
    places = [(number + rng.random()) / count for number in range(count)]
    form = format_of(source.path, options.format)
    if form == "parquet" and (rows := parquet.group_rows(source)) and sum(rows):
        # Each window is a batch or more, and ends where the next one starts.
        places = places[:: math.ceil(count * LEAST / size)]
        firsts = {int(np.searchsorted(np.cumsum(rows), at * sum(rows), "right")) for at in places}
        starts = sorted(firsts) if size < source.size else [0]
        parts = map(Part, starts, [*starts[1:], len(rows)])
        batches = (parquet.read_part(source, options, part) for part in parts)
        return [partial(_by_rows, each, sum(rows), size / len(starts)) for each in batches]
    # The reader maps such a file into memory, so it has no position to go by.
    if form == "arrow" and is_local(source) and (count := tables.count_rows(source.path)):
        return [partial(_by_rows, read(source, options), count, size)]
    if form == "json" and size < source.size and json_file.has_ranges(source, options):
        length = int(size / count)
        room = source.size // count - length
        starts = [source.size * number // count + rng.randint(0, room) for number in range(count)]
        return [partial(_byte_range, options, start, start + length) for start in starts]
    return [partial(_head, options, size)]


def _by_rows(
    batches: Iterable[DocumentBatch], rows: int, size: float, window: Window
) -> Generator[Chunk, None, None]:
    """Yield some batches of a file that is known to have so many `rows`."""
    for batch in batches:
        window.covered += batch.rows_read * window.source.size / rows
        yield batch
        if window.covered >= size or window.bytes > _MOST_RATIO * max(size, LEAST):
            return


def _byte_range(
    options: ReadOptions, start: int, stop: int, window: Window
) -> Generator[Chunk, None, None]:
    """Yield the lines that start in this range. The window's weight follows their length."""
    bounds = []
    for place, most in ((start, stop - start), (stop - 1, streams.row_limit(options))):
        with streams.open_stored(window.source.path, place, place + 2 * LEAST) as file:
            bounds.append(place + len(file.readline(most)))
        if bounds[0] == stop:
            return
    yield from json_file.read_part(window.source, options, Part(*bounds))
    window.covered = bounds[1] - bounds[0]
    window.weight *= window.covered / (stop - start)


def _head(options: ReadOptions, size: float, window: Window) -> Generator[Chunk, None, None]:
    """Yield a file's first rows. Readers read ahead, so the bytes count from the first chunk on."""
    source, marks, rows = window.source, [], 0
    for chunk in chunks(source, options):
        rows += chunk.rows_read if isinstance(chunk, DocumentBatch) else len(chunk.rows)
        file = cast(WatchedPath, source.path).file
        marks.append((file.tell() if file and not file.closed else source.size, rows))
        (start, first_rows), (stop, _) = marks[0], marks[-1]
        if rows > first_rows and stop > start:
            window.covered = (stop - start) * rows / (rows - first_rows)
        yield chunk
        is_enough = stop >= size or window.bytes > _MOST_RATIO * max(size, LEAST)
        if is_enough and window.covered and stop < source.size:
            return
    window.covered = source.size


def _fill(window: Window, selection: Selection, reading: Reading, stride: int, rng: Random) -> None:
    """Count the window's rows as a run would, and keep every `stride`-th piece of their text."""

    def note(source: str, rows: list[Rejected]) -> None:
        window.bad_row = f"{source}: {rows[0].reason}"

    began = time.process_time()
    with closing(reading(window)) as found:
        stream = DocumentStream(selection, [window.source], chosen=found, on_rejected=note)
        window.fates = stream.fates[window.source.name]
        window.failed = stream.failed[window.source.name]
        for _, batch, _ in stream:
            window.documents += len(batch.rows)
            window.bytes += batch.size
            pieces = batch if batch.turns is not None else _in_pieces(batch.texts)
            first = rng.randrange(min(stride, len(pieces.rows)))
            window.sample.append(pieces.select(np.arange(len(pieces.rows)) % stride == first))
    window.seconds = time.process_time() - began


def _in_pieces(texts: Ragged) -> DocumentBatch:
    cuts = np.arange(_PIECE, len(texts.values), _PIECE)
    for _ in range(3):
        cuts -= texts.values[cuts] >> 6 == 0b10  # back to the start of a character
    bounds = np.union1d(texts.offsets, cuts)
    return DocumentBatch(np.arange(len(bounds) - 1), Ragged(texts.values, bounds))

"""Remote inputs as files that the readers can open, each fetched once in a task.

A file is streamed, so a reader that stops early has fetched little. Only one that has to be hashed
is downloaded first, into scratch space that has no name and ends with the task.
"""

import hashlib
import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from tokenmill.corpus.remote import HUB
from tokenmill.corpus.remote.transfer import CHUNK, Transfer
from tokenmill.corpus.source import Source

# The stamp of a large file on the Hub, which lists the hashes of those.
SHA256_STAMP = re.compile("sha256:([0-9a-f]{64})")
# Reading past so many bytes is quicker than a new request.
_NEAR = 1 << 20


class _Task:
    """What the running task knows of its remote inputs."""

    def __init__(self, sources: Iterable[Source] = (), folder: Path | None = None) -> None:
        self.stamps = {source.path: source.stamp for source in sources}
        self.folder = folder
        self.copies: dict[str, range] = {}  # by path, where in `scratch`
        self.cleanup = ExitStack()

    @cached_property
    def scratch(self) -> IO[bytes]:
        """One file for all copies, since a shard may have more inputs than a process has files."""
        return self.cleanup.enter_context(_scratch_file())


_task = _Task()


@contextmanager
def task_inputs(sources: Iterable[Source], folder: Path) -> Iterator[None]:
    """While a task runs, require its sources' stamps, and keep scratch space in `folder`."""
    global _task
    outside, _task = _task, _Task(sources, folder)
    try:
        with _task.cleanup:
            yield
    finally:
        _task = outside


def _scratch_file() -> IO[bytes]:
    # Beside the results, because /tmp is often small or held in memory.
    return tempfile.TemporaryFile(dir=_task.folder)


def transfer(path: str, start: int = 0, stop: int | None = None) -> Transfer:
    """Prepare the download of a range of the file's bytes."""
    store = import_module(f"{__package__}.{'hub' if path.startswith(HUB) else 's3'}")
    return Transfer(path, partial(store.request, path, _task.stamps.get(path)), start, stop)


def sha256(source: Source) -> str:
    """Return the file's hash. If it has to be fetched for that, the running task keeps a copy."""
    if known := SHA256_STAMP.fullmatch(source.stamp):
        return known[1]
    digest, download = hashlib.sha256(), transfer(source.path)
    scratch = _task.scratch if source.path in _task.stamps else None
    while chunk := download.read(CHUNK):
        digest.update(chunk)
        if scratch:
            scratch.write(chunk)
    if scratch:
        scratch.flush()
        _task.copies[source.path] = range(scratch.tell() - download.position, scratch.tell())
    return digest.hexdigest()


def has_copy(path: str) -> bool:
    """Tell whether the running task has downloaded this file."""
    return path in _task.copies


def open_remote(path: str, stop: int | None = None) -> io.BufferedReader:
    """Open the file as a stream, or the task's copy of it. Nothing after `stop` is fetched."""
    raw = _Copy(_task.scratch, _task.copies[path]) if has_copy(path) else _Stream(path, stop)
    return io.BufferedReader(raw, CHUNK)


class _SeekableFile(io.RawIOBase):
    """A binary file, for a subclass that has `size` and `read_at`."""

    position = 0

    def size(self) -> int:
        """Return the number of bytes in the file."""
        raise NotImplementedError

    def read_at(self, position: int, most: int) -> bytes | memoryview:
        """Return up to `most` bytes, and at least one except at the end."""
        raise NotImplementedError

    def readable(self) -> bool:
        """Tell `io` that this file can be read."""
        return True

    def seekable(self) -> bool:
        """Tell `io` that this file can be read in any order."""
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move the position, and return it. Nothing is fetched yet."""
        origin = self.size() if whence == os.SEEK_END else self.position if whence else 0
        self.position = origin + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer as far as the file goes, and return the number of bytes."""
        done = 0
        while done < len(buffer) and (data := self.read_at(self.position, len(buffer) - done)):
            buffer[done : done + len(data)] = data
            done, self.position = done + len(data), self.position + len(data)
        return done


class _Copy(_SeekableFile):
    def __init__(self, scratch: IO[bytes], place: range) -> None:
        self._scratch, self._place = scratch, place

    def size(self) -> int:
        """Return the size of the downloaded copy."""
        return len(self._place)

    def read_at(self, position: int, most: int) -> bytes:
        """Read from the task's scratch file."""
        wanted = self._place[position : position + most]
        return os.pread(self._scratch.fileno(), len(wanted), wanted.start)


class _Stream(_SeekableFile):
    """One request for as long as the reader goes forward."""

    def __init__(self, path: str, stop: int | None) -> None:
        self._path, self._stop = path, stop
        self._transfer: Transfer | None = None
        self._size: int | None = None

    def size(self) -> int:
        """Return the file's size, and ask the server for it if no answer has given it yet."""
        if self._size is None:
            probe = transfer(self._path, 0, 1)
            probe.read(1)
            probe.close()
            self._size = probe.size or 0
        return self._size

    def read_at(self, position: int, most: int) -> bytes | memoryview:
        """Read on in the open request, or start another if the position is far from it."""
        if self._size is not None and position >= self._size:
            return b""
        if self._transfer is None or not 0 <= position - self._transfer.position <= _NEAR:
            self._end_transfer()
            self._transfer = transfer(self._path, position, self._stop)
        while (gap := position - self._transfer.position) and self._transfer.read(gap):
            pass
        data = self._transfer.read(most)
        self._size = self._transfer.size
        return data

    def close(self) -> None:
        """End the open request."""
        self._end_transfer()
        super().close()

    def _end_transfer(self) -> None:
        if self._transfer:
            self._transfer.close()


# The Hub allows some ten requests a second, so one is worth more than a few megabytes. Unwanted
# bytes are left out if they are as many as the first figure, and a few times if as the second.
WIDE_GAP, NARROW_GAP, _NARROW_GAPS = 16 << 20, 1 << 20, 2


class RangedFile(_SeekableFile):
    """A remote Parquet file, whose footer tells in advance which bytes will be read.

    Each range of wanted bytes takes one request, however many row groups it spans. A reader goes
    back and forth between the columns of a row group, so that much is kept in scratch space.
    """

    def __init__(self, source: Source) -> None:
        self._path, self._size = source.path, source.size
        # Enough for most footers. A small file is taken whole.
        tail = min(max(source.size // 1000, CHUNK), 8 << 20)
        self._tail = _ByteRange(source.path, max(source.size - tail, 0), source.size)
        self._ranges: list[_ByteRange] = []

    def size(self) -> int:
        """Return the size that the listing gave."""
        return self._size

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Say which bytes will be read. Nothing is fetched before it is."""
        end = self._tail.start
        wanted = [(start, min(stop, end)) for start, stop in ranges if start < end]
        self._ranges = [_ByteRange(self._path, *each) for each in _join_ranges(wanted)]

    def release(self, position: int) -> None:
        """Say that the bytes before this position are no longer needed."""
        for each in self._ranges:
            each.release(position)
        self._ranges = [each for each in self._ranges if each.start < each.stop]

    def read_at(self, position: int, most: int) -> bytes | memoryview:
        """Read from an expected range, or else with a request of its own."""
        if position >= self._size:
            return b""
        for each in (self._tail, *self._ranges):
            if each.start <= position < each.stop:
                return each.read_at(position, most)
        # The rest of a long footer, or bytes that the footer did not list.
        other = transfer(self._path, position, min(position + most, self._tail.start))
        return b"".join(iter(lambda: other.read(most), b""))

    def close(self) -> None:
        """End the open requests, and free the scratch space."""
        for each in (self._tail, *self._ranges):
            each.release(self._size)
        super().close()


def _join_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort the ranges, and join them over each gap that is not worth a request."""
    ordered = sorted(ranges)
    gaps = [after[0] - before[1] for before, after in pairwise(ordered)]
    widest = sorted(range(len(gaps)), key=lambda index: -gaps[index])[:_NARROW_GAPS]
    joined = ordered[:1]
    for index, (start, stop) in enumerate(ordered[1:]):
        if gaps[index] >= (NARROW_GAP if index in widest else WIDE_GAP):
            joined.append((start, stop))
        else:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
    return joined


class _ByteRange:
    """Bytes that arrive in order. Those from `start` on stay until they are released."""

    def __init__(self, path: str, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self._transfer = transfer(path, start, stop)
        self._scratch: IO[bytes] | None = None
        self._origin = start  # of the scratch file's first byte

    def read_at(self, position: int, most: int) -> bytes:
        """Download as far as needed, and read from the scratch file."""
        end = min(position + most, self.stop)
        self._scratch = self._scratch or _scratch_file()
        while (at := self._transfer.position) < end:
            if not (data := self._transfer.read(min(end - at, CHUNK))):
                break
            self._scratch.seek(at - self._origin)
            self._scratch.write(data)
        self._scratch.flush()
        return os.pread(self._scratch.fileno(), end - position, position - self._origin)

    def release(self, position: int) -> None:
        """Give up the bytes before this position, and the scratch file if none is left."""
        self.start = max(self.start, position)
        if self._scratch and (self._transfer.position <= position or self.start >= self.stop):
            self._scratch.close()
            self._scratch, self._origin = None, self._transfer.position
        if self.start >= self.stop:
            self._transfer.close()

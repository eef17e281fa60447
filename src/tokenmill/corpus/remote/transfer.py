"""Fetching a range of a remote file's bytes, through failures and cut connections."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from tokenmill.corpus.source import WatchedPath
from tokenmill.storage.retries import TransientError, with_retries

CHUNK = 1 << 18


class Response(NamedTuple):
    """A server's answer to a request for a file's bytes."""

    start: int  # where its bytes begin; a server may ignore the range
    size: int | None  # of the whole file
    chunks: Iterator[bytes]

    @classmethod
    def of(cls, content_range: str | None, length: object, chunks: Iterator[bytes]) -> "Response":
        """Make one from the headers Content-Range and Content-Length."""
        if not content_range:
            return cls(0, None if length is None else int(str(length)), chunks)
        span, _, size = content_range.removeprefix("bytes ").partition("/")
        return cls(int(span.partition("-")[0]), int(size) if size.isdigit() else None, chunks)


# Takes the value of a Range header. Raises `TransientError` for a transient failure.
Request = Callable[[str | None], AbstractContextManager[Response]]


class Transfer:
    """The bytes from `start` to `stop` in order. One request serves unless it is cut."""

    def __init__(self, path: str, request: Request, start: int = 0, stop: int | None = None):
        self._path, self._request = path, request
        self.position, self.stop = start, stop
        self.size: int | None = None  # of the whole file, once the server has said
        self._chunks = self._fetch()
        self._pending = memoryview(b"")

    def read(self, most: int) -> memoryview:
        """Return up to `most` bytes, and at least one except at the end."""
        pending = self._pending or memoryview(with_retries(self._path, self._next_chunk))
        self._pending = pending[most:]
        self.position += min(most, len(pending))
        return pending[:most]

    def close(self) -> None:
        """End the request, if one is open."""
        self._chunks.close()

    def _next_chunk(self) -> bytes:
        try:
            return next(self._chunks, b"")
        except TransientError:
            self._chunks = self._fetch()
            raise

    def _fetch(self) -> Generator[bytes, None, None]:
        """Yield the remaining bytes from one request."""
        at, last = self.position, "" if self.stop is None else self.stop - 1
        if self.stop is not None and at >= self.stop:
            return
        with self._request(f"bytes={at}-{last}" if at or self.stop else None) as response:
            self.size, offset = response.size, response.start
            if self.size is not None:
                self.stop = self.size if self.stop is None else min(self.stop, self.size)
            for chunk in response.chunks:
                if isinstance(self._path, WatchedPath):
                    self._path.on_fetch(len(chunk))
                if wanted := chunk[max(at - offset, 0) : self.stop and self.stop - offset]:
                    at += len(wanted)
                    yield wanted
                offset += len(chunk)
                if at == self.stop:
                    break
        if self.stop is not None and at < self.stop:
            raise TransientError("the answer ended early")

"""Opening a file as a stream of UTF-8, and cutting that into records of limited size."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
from backports import zstd

from tokenmill.corpus.formats import compression_of, format_of
from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.faults import Fault
from tokenmill.corpus.remote import files, is_remote
from tokenmill.corpus.source import ReadOptions, WatchedPath
from tokenmill.errors import TokenmillError
from tokenmill.settings.types import show_size

BLOCK = 1 << 18
# A file's layout is judged by this many of its first bytes. Unlike BLOCK, it can affect results.
HEAD = 1 << 16

_LEAVE_OUT = "Leave it out with `exclude`"
# So much of an archive's member is kept in memory, where readers can go back in it.
MEMBER_BYTES = 64 * 10**6
_TAR = re.compile(rb".{257}ustar(?:\x0000|  \0)", re.DOTALL)
_SIGNATURES = [
    (
        rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a",
        "an archive of files",
        "Extract them, or name it .zip if it is one",
    ),
    (
        rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|BZh\d1AY&SY|\xfd7zXZ\0|\x04\x22\x4d\x18",
        "compressed data",
        "Decompress it, or give it the right suffix: .gz, .zst, .bz2 or .xz",
    ),
    (rb"PAR1\x15|ARROW1\0\0", "a Parquet or Arrow table", "Set `format: parquet` or `arrow`"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,8}\0|RIFF....WEBP", "an image", _LEAVE_OUT),
    (rb"%PDF-\d\.\d[\r\n]", "a PDF", "Extract its text"),
    (rb"\x7fELF|SQLite format 3\0|\x93NUMPY|\xd0\xcf\x11\xe0", "binary data", _LEAVE_OUT),
]

# An undecodable byte stays invalid in UTF-8, so that only its own row becomes a bad row.
KEEP_INVALID = "tokenmill.keep_invalid"
codecs.register_error(KEEP_INVALID, lambda error: ("\udcff", getattr(error, "end")))  # noqa: B009


def row_limit(options: ReadOptions) -> int:
    """Return the most bytes of a stored row: its text, and room for escapes and other fields."""
    return options.max_document_size + (8 << 20)


def is_utf8(encoding: str) -> bool:
    """Tell whether this is a name of UTF-8. An unknown name is an error."""
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    except LookupError:
        raise TokenmillError(
            f"unknown `encoding` {encoding!r}: use a name such as utf-8, cp1252 or utf-16."
        ) from None


def damaged(path: str, error: object) -> TokenmillError:
    """Make the error for a file that its decompressor or table reader refuses."""
    cause = " ".join(str(error).split())[:200]
    return TokenmillError(
        f"{path}: truncated, corrupt or not what its suffix says ({cause}).\n"
        "Fetch it again, or leave it out with `exclude`."
    )


class IsTar(TokenmillError):
    """What was opened as text is a tar, which many data sets do not say in its name."""


class Member(str):
    """The path of a file inside an archive, which `open_stored` opens like any other."""

    depth: int  # the number of archives around it
    size: int
    read: Callable[[int], bytes]  # gives its bytes once, in order
    _rest_is_taken = False

    @cached_property
    def _start(self) -> bytes:
        return self.read(min(self.size, MEMBER_BYTES) + 1)

    def open(self, *, seekable: bool) -> io.BufferedReader:
        """Open it from the start. Beyond `MEMBER_BYTES`, it can only be read once and forwards."""
        too_large = TokenmillError(
            f"{self}: a member over {show_size(MEMBER_BYTES)} is streamed, which its format or "
            "layout does not allow.\nExtract it."
        )
        if self.size <= MEMBER_BYTES:
            return io.BufferedReader(cast(Any, io.BytesIO(self._start)))
        if seekable:
            raise too_large

        def rest() -> Iterator[bytes]:
            if self._rest_is_taken:
                raise too_large
            self._rest_is_taken = True
            yield from iter(partial(self.read, BLOCK), b"")

        blocks = rest()
        return io.BufferedReader(_Resumed(self._start, lambda _: next(blocks, b"")))


def open_stored(
    path: str, start: int = 0, stop: int | None = None, *, seekable: bool = True
) -> io.BufferedReader:
    """Open the file's stored bytes at `start`. The caller must read none after `stop`."""
    if isinstance(path, Member):
        return path.open(seekable=seekable)
    try:
        file = files.open_remote(path, stop) if is_remote(path) else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise TokenmillError(f"{path}: cannot be opened ({error.strerror}).") from None
    if not file.seek(start) and file.peek().startswith(b"version https://git-lfs.github.com/spec/"):
        file.close()
        raise TokenmillError(f"{path}: a Git LFS pointer, not the data.\nRun `git lfs pull`.")
    if isinstance(path, WatchedPath):
        path.file = file
    return file


@contextmanager
def open_text(path: str, encoding: str) -> Iterator[tuple[bytes, BinaryIO]]:
    """Give the first HEAD bytes and the whole stream: decompressed, in UTF-8 and without a BOM."""
    with open_stored(path, seekable=False) as stored:
        read = _decompressing(path, stored) if compression_of(path) else stored.read
        head = read(HEAD)
        if _TAR.match(head):
            raise IsTar(f"{path}: an archive of files, not text.\nExtract them.")
        for signature, what, fix in _SIGNATURES:
            if re.match(signature, head, re.DOTALL):
                raise TokenmillError(f"{path}: {what}, not text.\n{fix}.")
        if not is_utf8(encoding):
            if head.startswith(codecs.BOM_UTF8):
                raise _wrong_encoding(path, encoding, "it starts with UTF-8's byte-order mark")
            read = _recoding(path, io.BufferedReader(_Resumed(head, read)), encoding)
            head = read(HEAD)
        head = head.removeprefix(codecs.BOM_UTF8)
        _refuse_binary(path, head, encoding)
        yield head, io.BufferedReader(_Resumed(head, read), HEAD)


def decompressed(path: str, stored: io.BufferedReader) -> BinaryIO:
    """Return the stream of the file's bytes, decompressed if its name says so."""
    if not compression_of(path):
        return stored
    return io.BufferedReader(_Resumed(b"", _decompressing(path, stored)), HEAD)


def _decompressing(path: str, stored: io.BufferedReader) -> Callable[[int], bytes]:
    """Return a `read` that notices a truncated file, which the `zstandard` package does not."""
    if not stored.peek():
        raise damaged(path, "it has no bytes")
    # Files made with `--long=31` need the largest window.
    window: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
    openers: dict[str | None, Callable[[], Any]] = {
        "gz": lambda: gzip.open(stored),  # noqa: SIM115 - the caller closes `stored`
        "zst": lambda: zstd.open(stored, options=window),
        "bz2": lambda: _Multistream(stored, bz2.BZ2Decompressor),
        "xz": lambda: _Multistream(stored, lzma.LZMADecompressor),
    }
    file = openers[compression_of(path)]()

    def read(size: int) -> bytes:
        try:
            return bytes(file.read(size))
        except (EOFError, OSError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
            raise damaged(path, error) from None

    return read


class _Multistream:
    """A bz2 or xz file of several streams, as parallel compressors write them.

    `bz2.open` and `lzma.open` silently stop at a later stream whose start is damaged.
    """

    def __init__(self, stored: BinaryIO, decompressor: Callable[[], Any]) -> None:
        self._stored = stored
        self._new = decompressor
        self._current = decompressor()

    def read(self, size: int) -> bytes:
        """Return `size` decompressed bytes, or fewer at the end."""
        output = bytearray()
        while len(output) < size:
            data = b""
            if self._current.eof:
                if not (data := self._after_padding()):
                    break
                self._current = self._new()
            elif self._current.needs_input and not (data := self._stored.read(BLOCK)):
                raise EOFError("it ends in the middle of a stream")
            output += self._current.decompress(data, size - len(output))
        return bytes(output)

    def _after_padding(self) -> bytes:
        data: bytes = self._current.unused_data.lstrip(b"\0")
        while not data and (chunk := self._stored.read(BLOCK)):
            data = chunk.lstrip(b"\0")
        return data


def _recoding(path: str, stream: BinaryIO, encoding: str) -> Callable[[int], bytes]:
    text = io.TextIOWrapper(stream, encoding, KEEP_INVALID, newline="")

    def read(size: int) -> bytes:
        try:
            return text.read(size).encode(errors="surrogatepass")
        except UnicodeError as error:
            raise _wrong_encoding(path, encoding, error) from None

    return read


def _wrong_encoding(path: str, encoding: str, cause: object) -> TokenmillError:
    return TokenmillError(f"{path}: not {encoding} ({cause}).\nCheck `encoding`.")


class _Resumed(io.RawIOBase):
    """Bytes that were read already, then the rest. `read` may give more than it is asked for."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self._pending = memoryview(head)
        self._read = read

    def readable(self) -> bool:
        """Tell `io` that this stream can be read."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the start of the buffer, and return the number of bytes."""
        pending = self._pending or memoryview(self._read(len(buffer)))
        size = min(len(buffer), len(pending))
        buffer[:size] = pending[:size]
        self._pending = pending[size:]
        return size


def _refuse_binary(path: str, head: bytes, encoding: str) -> None:
    """Text may contain a NUL, but not a great many, and plain text not among invalid bytes."""
    most_nuls = max(8, len(head) // 4)
    if 0 in head and format_of(path) == "text":
        try:
            # Incremental, because `head` may end inside a character.
            codecs.getincrementaldecoder("utf-8")().decode(head)
        except UnicodeDecodeError:
            most_nuls = 0
    if head.count(0) > most_nuls:
        raise TokenmillError(
            f"{path}: binary data, not {encoding} text.\n"
            f"{_LEAVE_OUT}, or set `encoding` if it is text (utf-16, say)."
        )


# A row's bytes with the line where it starts. A fault stands in for bytes that were not kept.
Record = tuple[int, bytes | Fault]
# Whole lines, or a fault in place of one.
Block = bytes | Fault

_BLANK = re.compile(rb"[ \t\r\v\f]*+(?:\n|\Z)")


class Gap(NamedTuple):
    """What lies between records. It ends the one before it, if one has begun."""

    lines: int = 0


def lines(stream: BinaryIO, limit: int) -> Iterator[bytes | Fault]:
    """Yield each line, or a fault in place of one that is longer than `limit`."""
    for block in line_blocks(stream, limit):
        yield from [block] if isinstance(block, Fault) else io.BytesIO(block)


def line_blocks(stream: BinaryIO, limit: int, size: int = 1 << 62) -> Iterator[Block]:
    """Yield the lines that start in the next `size` bytes, many at a time."""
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
    """Return the number of lines in the block, and of those that are not blank."""
    if isinstance(block, Fault):
        return 1, 1
    values = np.frombuffer(block, np.uint8)
    starts = np.append(0, np.flatnonzero(values[:-1] == ord("\n")) + 1)
    indented = starts[values[starts] <= ord(" ")].tolist()
    return len(starts), len(starts) - sum(bool(_BLANK.match(block, at)) for at in indented)


def gather(pieces: Iterable[bytes | Fault | Gap], limit: int) -> Iterator[Record]:
    """Join the pieces between gaps. A fault is passed on at once, and drops its record's rest."""
    parts: list[bytes] = []
    line, first, size, dropped = 1, 1, 0, False
    for piece in pieces:
        if isinstance(piece, Gap):
            if parts:
                record, parts = b"".join(parts), []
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
            parts.append(piece)
        else:
            parts, dropped = [], True
            yield first, faults.TOO_LARGE if isinstance(piece, bytes) else piece

"""Tar and zip files, whose members are read like files, in the archive's order."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import IO, Any, cast

from tokenmill.corpus.batch import DocumentBatch, Rejected, documents_of
from tokenmill.corpus.formats import format_of, is_data
from tokenmill.corpus.readers import read as any_format
from tokenmill.corpus.readers.collect import BATCH_BYTES
from tokenmill.corpus.readers.streams import (
    BLOCK,
    Member,
    damaged,
    decompressed,
    open_stored,
)
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.errors import TokenmillError, printable

_ROW_BYTES = 500  # what a row counts for besides its text, so that empty ones fill a batch too
_MOST_DEPTH = 3  # of archives within archives
# What `datasets` leaves in a saved folder. A tar cannot be asked whether it holds such a folder.
_CACHE = re.compile(r"(^|/)cache-[0-9a-f]{16}\w*\.arrow$")
_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the members' documents. Small ones share a batch, since each batch has a fixed cost."""
    waiting, size = [], 0
    for batch in _batches(source, options):
        waiting.append(batch)
        size += batch.size + _ROW_BYTES * batch.rows_read
        if size >= BATCH_BYTES:
            yield documents_of(waiting)
            waiting, size = [], 0
    if waiting:
        yield documents_of(waiting)


def _batches(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield each member's batches, with their rows numbered on through the archive."""
    row = None
    for member in members(source.path):
        if not any(fnmatchcase(member.name, glob) for glob in options.members or "*"):
            continue
        first = row = row or 0
        try:
            for batch in any_format.read(member, options):
                row += batch.rows_read
                rejected = [Rejected(first + at, reason) for at, reason in batch.rejected]
                yield replace(batch, rows=first + batch.rows, rejected=rejected)
        except TokenmillError as error:
            raise TokenmillError(str(error).replace("`exclude`", "`members`")) from None
    if row is None:
        raise TokenmillError(
            f"{source.path}: it has no files but hidden ones, or `members` matches none.\n"
            "Correct that key, extract the archive, or leave it out with `exclude`."
        )


def members(path: str) -> Iterator[Source]:
    """Yield the regular files that are not hidden. Each can be read until the next is asked for."""
    depth = path.depth + 1 if isinstance(path, Member) else 1
    if depth > _MOST_DEPTH:
        raise TokenmillError(f"{path}: archives nested over {_MOST_DEPTH} deep.\nExtract them.")
    is_zip = format_of(path) == "zip"
    with open_stored(path, seekable=is_zip) as stored, _errors_of(path):
        for name, size, file in _zip_entries(stored) if is_zip else _tar_entries(path, stored):
            parts = [part for part in name.split("/") if part not in ("", ".", "..")]
            hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
            if not hidden and is_data(name, lambda _: False) and not _CACHE.search(name):
                member = Member(printable("/".join([path, *parts])))
                member.depth, member.size, member.read = depth, size, partial(_read, file, path)
                yield Source("/".join(parts), member, size, "")


@contextmanager
def _errors_of(path: str) -> Iterator[None]:
    try:
        yield
    except TokenmillError:  # which is a `ValueError`
        raise
    except RuntimeError:  # from `zipfile`, as for the Deflate64 that Windows uses on large files
        raise TokenmillError(
            f"{path}: it has a password, or a compression that cannot be read.\nExtract it."
        ) from None
    except (*_ERRORS, EOFError, OSError, ValueError) as error:
        raise damaged(path, error) from None


def _read(file: IO[bytes], path: str, size: int) -> bytes:
    with _errors_of(path):
        return file.read(size)


def _zip_entries(stored: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    starts_with_member = stored.read(4) == b"PK\x03\x04"
    with zipfile.ZipFile(stored) as archive:
        entries = archive.infolist()
        # `zipfile` lists only the last of joined zips, and takes entries that follow a damaged
        # length for a comment.
        if (starts_with_member and all(entry.header_offset for entry in entries)) or any(
            b"PK\x01\x02" in entry.comment for entry in entries
        ):
            raise OSError("its directory does not list all members")
        for entry in entries:
            name = entry.filename.replace("\\", "/")  # as some Windows tools write it
            # The upper bits hold a Unix mode, in which a link has this type.
            if not name.endswith("/") and entry.external_attr >> 28 != 0o12:
                with archive.open(entry) as file:
                    yield name, entry.file_size, file


class _Blocks:
    """A tar's bytes, with the last block that was read."""

    def __init__(self, path: str, stored: Any) -> None:
        self._stream, self.last = decompressed(path, stored), b""

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end."""
        self.last = self._stream.read(size)
        return self.last


def _tar_entries(path: str, stored: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    blocks: Any = _Blocks(path, stored)
    with tarfile.open(None, "r|", blocks, tarfile.BLOCKSIZE, encoding="utf-8") as archive:
        while entry := archive.next():
            # It would keep millions of headers. Python has `stream=True` for this only from 3.13.
            archive.members.clear()  # type: ignore[attr-defined]
            if entry.isfile():
                yield entry.name, entry.size, cast(IO[bytes], archive.extractfile(entry))
    # `tarfile` takes a cut or a damaged header for the end, which really is zeros and no more.
    if blocks.last != bytes(tarfile.BLOCKSIZE):
        raise OSError("a header is damaged or the end is missing")
    while rest := blocks.read(BLOCK):
        if rest.strip(b"\0"):
            raise OSError("there is more after the archive's end")

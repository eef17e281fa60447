"""Cutting one large file into parts that jobs read side by side."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from tokenmill.corpus.batch import Stretch
from tokenmill.corpus.readers import spool
from tokenmill.corpus.readers.read import read, reader_of
from tokenmill.corpus.source import Part, ReadOptions, Source
from tokenmill.storage.files import atomic

__all__ = ["Part", "cut", "read_part"]


@runtime_checkable
class InPlace(Protocol):
    """A reader that can start in the middle of a file."""

    def cut(self, source: Source, options: ReadOptions, count: int) -> list[Part] | None:
        """The parts, or None if this file has to go through a spool after all."""

    def read_part(self, source: Source, options: ReadOptions, part: Part) -> Iterator[Stretch]: ...


def cut(source: Source, options: ReadOptions, count: int, spool_path: Path) -> list[Part]:
    """Exactly `count` consecutive parts. The spool stays empty if the file can be read in place."""
    reader = reader_of(source.path)
    with atomic(spool_path, "w+b") as file:
        parts = reader.cut(source, options, count) if isinstance(reader, InPlace) else None
        return parts or spool.write(file, read(source, options), options, count)


def read_part(
    source: Source, options: ReadOptions, part: Part, spool_path: Path
) -> Iterator[Stretch]:
    """One part's rows. If `part.spool_batch` is set, the file itself is not opened."""
    if part.spool_batch is not None:
        return spool.read(spool_path, options, part)
    return cast(InPlace, reader_of(source.path)).read_part(source, options, part)

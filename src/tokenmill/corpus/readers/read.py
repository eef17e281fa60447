"""The one way in: any input file as batches of documents."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any, Protocol, cast

from tokenmill.corpus.batch import DocumentBatch, Stretch
from tokenmill.corpus.formats import FORMATS, format_of
from tokenmill.corpus.source import ReadOptions, Source


class Reader(Protocol):
    """The module that reads a format. See `cut.InPlace` for what it may have besides."""

    def read(self, source: Source, options: ReadOptions) -> Iterator[Stretch]:
        """Hand each row's `options.fields` to a `Collector`, now or later, for its batches."""

    def preview(self, source: Source, options: ReadOptions) -> Iterator[Any]:
        """The rows with all of their fields, for `tokenmill init`. A bad row is None."""


def reader_of(path: str) -> Reader:
    """The file's reader. It is imported late, so that a job pays only for its own formats."""
    return cast(Reader, import_module(f"{__package__}.{FORMATS[format_of(path)].reader}"))


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    return parsed(reader_of(source.path).read(source, options))


def parsed(stretches: Iterable[Stretch]) -> Iterator[DocumentBatch]:
    for stretch in stretches:
        yield from [stretch] if isinstance(stretch, DocumentBatch) else stretch.parse()

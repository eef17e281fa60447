"""Plain text, where a document is a file or ends at the separator."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.readers.faults import Fault
from tokenmill.corpus.readers.streams import (
    BLOCK,
    Gap,
    Member,
    Record,
    gather,
    lines,
    open_text,
    row_limit,
)
from tokenmill.corpus.remote import HUB
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.errors import TokenmillError

_LINE_ENDS = b"\r\n"


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the file's documents, as `separator` divides them."""
    out, separator = Collector(source, options), options.separator
    if separator is None and source.path.startswith(HUB) and not isinstance(source.path, Member):
        # To `datasets`, and so to the data set's authors, each line of a text file is a row.
        separator = "\n"
    with open_text(source.path, options.encoding) as (head, stream):
        _refuse_misreading(head, source.path, separator, options)
        records = _records(stream, separator, row_limit(options))
        yield from out.batches((line, {options.field: data}) for line, data in records)
    yield from out.flush()


def _refuse_misreading(head: bytes, path: str, separator: str | None, options: ReadOptions) -> None:
    key = re.escape(options.field.partition(".")[0].encode())
    starts = {"wet": rb"WARC/\d\.\d+\r?\n", "json": rb'\s*\{ ?(?=")[^\n]*"%b" ?:' % key}
    for form, what in (("wet", "a WET or WARC file"), ("json", "JSON lines")):
        if options.format is None and re.match(starts[form], head):
            raise TokenmillError(
                f"{path}: by its name plain text, but it starts like {what}.\n"
                f"Set `format: {form}`, or leave it out with `exclude`."
            )
    if options.kind == "chat":
        raise TokenmillError(
            f"{path}: by its name plain text, which has no conversations.\n"
            "Leave it out with `exclude`, or set `format: json` if it is JSON lines."
        )
    if options.where:
        raise TokenmillError(
            f"{path}: by its name plain text, which has no fields for `where` to test.\n"
            "Set `format`, give it a register of its own, or leave it out with `exclude`."
        )
    if "\n" in (separator or "") and head.count(b"\r") > 1 and b"\n" not in head:
        raise TokenmillError(
            f'{path}: its lines end in CR alone.\nSpell `separator` with "\\r", not "\\n".'
        )


def _records(stream: BinaryIO, separator: str | None, limit: int) -> Iterator[Record]:
    if separator is None:
        return gather(_whole(stream), limit)
    mark = separator.replace("\r\n", "\n").encode()
    if mark == b"\n":
        return _trimmed(enumerate(lines(stream, limit), 1))
    if mark == b"\n\n":
        return _trimmed(gather(_paragraphs(stream, limit), limit))
    return _MarkSplitter(mark).records(stream, limit)


def _trimmed(records: Iterator[Record]) -> Iterator[Record]:
    for line, data in records:
        if isinstance(data, bytes) and data.endswith(b"\n"):
            data = data[: -2 if data.endswith(b"\r\n") else -1]
        yield line, data


def _whole(stream: BinaryIO) -> Iterator[bytes | Gap]:
    yield stream.read(BLOCK)  # even if it is empty: an empty file is an empty document
    while block := stream.read(BLOCK):
        yield block
    yield Gap()


def _paragraphs(stream: BinaryIO, limit: int) -> Iterator[bytes | Fault | Gap]:
    for data in lines(stream, limit):
        if isinstance(data, bytes):
            yield data if data.strip(b" \t\r\n") else Gap(1)
        else:
            yield from (data, b"\n")
    yield Gap()


class _MarkSplitter:
    """Documents that end at a mark such as `<|endoftext|>`.

    People put the mark at the end of a line, or on a line of its own. As long as every mark of a
    file has ended its line, the line ends around it are taken for layout and not for text.
    """

    def __init__(self, mark: bytes) -> None:
        self._mark = mark
        pattern = rb"\r?\n".join(map(re.escape, mark.split(b"\n")))
        if mark.endswith(b"\n") and mark.strip(b"\n"):
            pattern = pattern.removesuffix(rb"\r?\n") + rb"(?:\r?\n|\Z)"
        self._pattern = re.compile(pattern)
        self._layout = b"\n" not in mark
        self._marks = 0
        self._ended = False

    def records(self, stream: BinaryIO, limit: int) -> Iterator[Record]:
        """Yield each document with the line where it starts."""
        for line, data in gather(self._pieces(stream), limit):
            if isinstance(data, bytes):
                if self._ended and not data.strip(_LINE_ENDS):
                    return  # the last mark ends a document and starts none
                if self._layout and self._marks:
                    line += data.count(b"\n", 0, len(data) - len(data.lstrip(_LINE_ENDS)))
                    data = data.strip(_LINE_ENDS)
            yield line, data

    def _pieces(self, stream: BinaryIO) -> Iterator[bytes | Gap]:
        rest = b""
        while not self._ended:
            block = stream.read(BLOCK)
            data, start = rest + block, 0
            # A mark that starts after this may go on in the next block.
            sure = len(data) - (2 * len(self._mark) + 2 if block else 0)
            for match in self._pattern.finditer(data):
                if match.start() >= sure:
                    break
                self._marks += 1
                self._layout &= data[match.end() : match.end() + 1] in _LINE_ENDS
                yield from (data[start : match.start()], Gap(match[0].count(b"\n")))
                start = match.end()
            yield data[start : max(start, sure)]
            rest = data[max(start, sure) :]
            self._ended = not block
        yield Gap()

"""WET files, in which Common Crawl keeps each page's text as a `conversion` record of a WARC."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.readers.streams import KEEP_INVALID, damaged, is_utf8, open_text
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.errors import TokenmillError

_FIELDS = ("text", "url", "url_host", "date", "language")
_MOST_HEADER_BYTES = 1 << 20


def read(source: Source, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield a document for each page."""
    for field in options.required_fields:
        if field not in _FIELDS:
            raise faults.no_such_field(source.path, field, _FIELDS, options)
    out = Collector(source, options)
    yield from out.batches((None, row) for row in _rows(source.path, options))
    yield from out.flush()


def preview(source: Source, options: ReadOptions) -> Iterator[object]:
    """Yield each page with all its fields, or None for one that is too large."""
    for row in _rows(source.path, options):
        text = row["text"]
        yield row | {"text": text.decode(errors="replace")} if isinstance(text, bytes) else None


class _Limited:
    """A stream that gives only `room` more bytes. warcio would hold a header of any length."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.room = stream, _MOST_HEADER_BYTES

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes."""
        if self.room < 0:
            raise ArchiveLoadFailed("too long a header")
        self.room -= len(data := self._stream.read(size))
        return data


def _rows(path: str, options: ReadOptions) -> Iterator[dict[str, object]]:
    # Lengths count stored bytes, so each page is recoded by itself.
    with open_text(path, "utf-8") as (_, decompressed):
        stream = _Limited(decompressed)
        records = ArchiveIterator(stream, no_record_parse=True)
        for number in count(1):
            wrong = f"record {number} is cut off, or its header or Content-Length is wrong"
            try:
                if (record := next(records, None)) is None:
                    return
                # warcio reads on after each of these faults.
                if not record.rec_headers.get_header("Content-Length", "").isdecimal():
                    raise damaged(path, wrong)
                _refuse_other_records(record, path)
                stream.room = record.length + _MOST_HEADER_BYTES
                fits = record.length <= options.max_document_size
                text = record.raw_stream.read() if fits else faults.TOO_LARGE
                records.read_to_end()
                if records.err_count or record.raw_stream.tell() != record.length:
                    raise damaged(path, wrong)
            except ArchiveLoadFailed:
                raise damaged(path, wrong) from None
            if record.rec_type == "conversion":
                if isinstance(text, bytes) and not is_utf8(options.encoding):
                    page = text.decode(options.encoding, KEEP_INVALID)
                    text = page.encode(errors="surrogatepass")
                yield {"text": text, **_fields(record.rec_headers)}


def _refuse_other_records(record: Any, path: str) -> None:
    if record.rec_type not in ("warcinfo", "conversion") or "html" in (record.content_type or ""):
        raise TokenmillError(
            f"{path}: a WARC of HTML or metadata, with {record.rec_type!r:.40} records.\n"
            "Tokenmill extracts no text from HTML: use the crawl's WET files, or extract it first."
        )


def _fields(headers: Any) -> dict[str, object]:
    url, host = headers.get_header("WARC-Target-URI"), None
    with suppress(ValueError):  # such as an unclosed bracket
        host = urlsplit(url or "").hostname
    # Common Crawl lists up to three languages, the main one first.
    languages = headers.get_header("WARC-Identified-Content-Language", "")
    language = languages.partition(",")[0] or None
    return {
        "url": url,
        "url_host": host,
        "date": headers.get_header("WARC-Date"),
        "language": language,
    }

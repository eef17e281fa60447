"""The one way in: any input file as batches of documents. Only the format in use is imported."""

from collections.abc import Iterator

from tokenmill.corpus.batch import Batch
from tokenmill.corpus.collect import Collector
from tokenmill.corpus.formats import format_of
from tokenmill.corpus.source import Reading, Source
from tokenmill.corpus.streams import open_text, row_limit


def read(source: Source, reading: Reading) -> Iterator[Batch]:
    if format_of(source.path) == "parquet":
        from tokenmill.corpus import parquet

        yield from parquet.read(source, reading)
        return
    from tokenmill.corpus import jsonl

    with open_text(source.path, reading.encoding) as (_, stream):
        rows = jsonl.Rows(Collector(source, reading))
        yield from rows.batches(enumerate(jsonl.lines(stream, row_limit(reading)), 1))
        rows.require_field()

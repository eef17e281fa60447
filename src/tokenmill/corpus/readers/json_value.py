"""Moved to `fields`."""

from tokenmill.corpus.readers.fields import parse_json as parse

__all__ = ["parse"]

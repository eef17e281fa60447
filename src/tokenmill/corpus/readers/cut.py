"""Moved to `read`."""

from tokenmill.corpus.readers.read import cut, read_part

__all__ = ["cut", "read_part"]

"""Moved to `delimited`."""

from tokenmill.corpus.readers.delimited import ONE_COLUMN, Dialect, Parser

__all__ = ["ONE_COLUMN", "Dialect", "Parser"]

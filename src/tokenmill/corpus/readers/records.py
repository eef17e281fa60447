"""Moved to `streams`."""

from tokenmill.corpus.readers.streams import BLOCK

__all__ = ["BLOCK"]

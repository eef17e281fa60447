"""This has moved to `documents`."""

from tokenmill.corpus.documents import DistinctSketch

__all__ = ["DistinctSketch"]

"""This has moved to `documents`."""

from tokenmill.corpus.documents import texts_of

__all__ = ["texts_of"]

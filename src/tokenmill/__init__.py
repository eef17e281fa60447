"""From a text corpus to a tokenizer and pretraining bins, the same bytes on any machine."""

from tokenmill.errors import TokenmillError

__all__ = ["TokenmillError"]

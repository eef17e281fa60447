"""From a text corpus to a tokenizer and pretraining bins, the same bytes on any machine."""

from importlib import import_module
from typing import TYPE_CHECKING

from tokenmill.errors import TokenmillError

if TYPE_CHECKING:
    from tokenmill.api import Tokenizer
    from tokenmill.packed import Packed

__all__ = ["Packed", "Tokenizer", "TokenmillError"]

# Every job imports this package, and most need neither of these.
_LAZY = {"Packed": "tokenmill.packed", "Tokenizer": "tokenmill.api"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tokenmill' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

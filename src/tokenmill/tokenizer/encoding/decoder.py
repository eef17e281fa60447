"""From ids back to UTF-8."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged, offsets_of, to_arrow
from tokenmill.tokenizer.components import BYTE_SYMBOLS, steps
from tokenmill.tokenizer.definition import Definition, model_vocab
from tokenmill.tokenizer.encoding import reference

_STRIP_MARK = {"type": "Replace", "pattern": {"Regex": "^##"}, "content": ""}
_TO_LATIN_1 = dict.fromkeys(range(0x100), 0x100)
_TO_LATIN_1 |= {ord(symbol): byte for byte, symbol in enumerate(BYTE_SYMBOLS)}


class Decoder:
    """Decodes a byte-level vocabulary with arrays, and any other through the reference."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        stages = steps(definition.json["decoder"])
        # Our WordPiece first strips the mark of a continuation.
        self._mark = "##" if stages[:1] == [_STRIP_MARK] else ""
        others = stages[1:] if self._mark else stages
        self.byte_level = [step["type"] for step in others] == ["ByteLevel"]

    @cached_property
    def spellings(self) -> Ragged:
        """Row `i` is the bytes of token `i`, for a byte-level vocabulary."""
        definition = self._definition
        rows = [b""] * definition.vocab_size
        vocab = model_vocab(definition.json["model"])
        for token, index in vocab.items():
            rows[index] = spelling(token.removeprefix(self._mark))
        for token, index in definition.added.items():
            if token in definition.specials or token not in vocab:
                rows[index] = token.encode()
        return Ragged.from_bytes(rows)

    def decode(self, ids: Ragged) -> Ragged:
        """Return the UTF-8 of each row of ids, special tokens included."""
        self.check(ids.values)
        if not self.byte_level:
            rows = [ids.row(row).tolist() for row in range(ids.rows)]
            return Ragged.from_texts(self._library.decode_batch(rows, skip_special_tokens=False))
        if not len(ids.values):
            return Ragged(np.zeros(0, np.uint8), ids.offsets)
        values, offsets = self.spellings
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
        table = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
        tokens = Ragged.from_arrow(table.take(to_arrow(ids.values)))
        return Ragged(tokens.values, tokens.offsets[ids.offsets])

    def ends(self, ids: Array) -> Array:
        """Return where each byte-level token starts in the decoded bytes, and where all end."""
        return offsets_of(self.spellings.lengths[ids])

    def check(self, ids: Array) -> None:
        """Raise a user's error if one of the ids has no token."""
        check_range(ids, self._definition.vocab_size)
        if len(self._gaps) and len(unused := ids[np.isin(ids, self._gaps)]):
            raise TokenmillError(f"Id {unused[0]} is out of range: no token has it.")

    @cached_property
    def _gaps(self) -> Array:
        unused = np.ones(self._definition.vocab_size, bool)
        unused[list(self._definition.vocab.values())] = False
        return np.flatnonzero(unused)

    @cached_property
    def _library(self) -> Any:
        return reference.build(self._definition.json)


def check_range(ids: Array, size: int) -> None:
    """Raise a user's error if an id is negative, or not below the vocabulary's `size`."""
    if len(ids) and (ids.min() < 0 or ids.max() >= size):
        wrong = ids[(ids < 0) | (ids >= size)][0]
        raise TokenmillError(f"Id {wrong} is out of range: this tokenizer has 0 to {size - 1}.")


def spelling(token: str) -> bytes:
    """Return the bytes that a byte-level token stands for, or the UTF-8 of any other token."""
    try:
        return token.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:
        return token.encode()

"""BPE over the bytes of UTF-16. No other library reads it, so it has a file of its own."""

import itertools
import re
from pathlib import Path

import msgspec
import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import Pretokenizer
from tokenmill.settings.types import Engine
from tokenmill.storage import files
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer import components
from tokenmill.tokenizer.codec import in_characters
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import check_range, spelling
from tokenmill.tokenizer.encoding.reference import build
from tokenmill.tokenizer.loading.vocab_files import read_json

FILE = "tokenmill-utf16.json"


class Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Ids run through the special tokens, the added ones, and then `tokens`."""

    pretokenizer: Pretokenizer
    special_tokens: tuple[str, ...]
    added_tokens: tuple[str, ...]
    eos: str | None
    pad: str | None
    tokens: list[str]  # UTF-16LE bytes, in the symbols of a byte-level vocabulary
    merges: list[tuple[str, str]]


def read(path: Path) -> Stored:
    """Read the file that `Utf16.save` wrote."""
    try:
        return msgspec.convert(read_json(path), Stored)
    except msgspec.ValidationError as error:
        raise TokenmillError(f"{path}: not a UTF-16 tokenizer: {error}.") from None


class Utf16:
    """The codec of a UTF-16 tokenizer. The library does the merging, on one core."""

    engine: Engine = "reference"
    lossless = True

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self.frame: tuple[list[int], list[int]] = [], []
        reserved = stored.special_tokens + stored.added_tokens
        vocab = {token: index for index, token in enumerate(stored.tokens, len(reserved))}
        added = [
            {"id": index, "content": token, "special": token in stored.special_tokens}
            for index, token in enumerate(reserved)
        ]
        model = {"type": "BPE", "vocab": vocab, "merges": stored.merges}
        self.definition = Definition(
            {"added_tokens": added, "model": model}, stored.eos, stored.pad
        )
        # The reserved tokens stay out of the model: read as UTF-16, they are ordinary ideographs.
        self._merger = build({"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model})
        split = components.split(components.Split(stored.pretokenizer).regex)
        self._split = components.splitter(None, split).pre_tokenizer
        spelt = [*(token.encode("utf-16-le") for token in reserved), *map(spelling, stored.tokens)]
        self._spellings = Ragged.from_bytes(spelt)

    def load(self) -> None:
        """There is nothing to load ahead of the first text."""

    def encode_one(self, text: bytes, *, controls: bool) -> Array:
        """Return the ids of one UTF-8 text. With `controls`, a special token in it gives its id."""
        return np.array(self._encode(text.decode(), controls), np.int64)

    def encode(self, texts: Ragged, *, controls: bool, parallel: bool) -> Ragged:
        """Return the ids of each row of UTF-8."""
        rows = [self._encode(text, controls) for text in texts.texts()]
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.uint32)
        return Ragged(ids, offsets_of(np.fromiter(map(len, rows), np.int64)))

    def offsets(self, text: Ragged, *, controls: bool) -> tuple[Array, Array]:
        """Return the ids of one text, and the start and end of each in characters."""
        ids = self.encode(text, controls=controls, parallel=False).values
        ends = offsets_of(self._spellings.lengths[ids])
        leads = text.values[text.values & 0xC0 != 0x80]
        starts = offsets_of(np.where(leads >= 0xF0, 4, 2))
        return ids, in_characters(np.stack([ends[:-1], ends[1:]], axis=1), starts)

    def decode(self, ids: Ragged) -> list[str]:
        """Return the text of each row of ids."""
        check_range(ids.values, self._spellings.rows)
        rows = (self._spellings.take(ids.row(row)).values for row in range(ids.rows))
        return [row.tobytes().decode("utf-16-le", "replace") for row in rows]

    def save(self, folder: Path) -> None:
        """Write the tokenizer's one file, unless the folder holds another tokenizer."""
        if (folder / "tokenizer.json").exists():
            raise TokenmillError(f"{folder} holds another tokenizer. Choose another folder.")
        files.write_json(folder / FILE, msgspec.to_builtins(self._stored))

    def _encode(self, text: str, controls: bool) -> list[int]:
        added = self.definition.added
        matched = added if controls else self._stored.added_tokens
        longest_first = "|".join(map(re.escape, sorted(matched, key=len, reverse=True)))
        ids = []
        for index, part in enumerate(re.split(f"({longest_first or '(?!)'})", text)):
            if index % 2:
                ids.append(added[part])
                continue
            words = (word.encode("utf-16-le") for word, _ in self._split.pre_tokenize_str(part))
            spelt = " ".join(
                word.decode("latin-1").translate(components.BYTE_SYMBOLS) for word in words
            )
            ids += self._merger.encode(spelt).ids
        return ids

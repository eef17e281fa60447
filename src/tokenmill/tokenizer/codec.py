"""Encoding and decoding for `tokenmill.Tokenizer`. `utf16.Utf16` has the same methods."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np

from tokenmill.settings.types import Engine
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.arrays import replace_rows
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.reference import Reference, build, character_starts, text_model
from tokenmill.tokenizer.encoding.shapes import split_name


class Standard:
    """The codec of any tokenizer that a `tokenizer.json` describes."""

    def __init__(self, definition: Definition, engine: Engine) -> None:
        self._encoder = Encoder(definition, engine)
        self.definition, self.engine = definition, self._encoder.engine
        self.frame = _frame(definition)  # the ids before and after a post-processed text

    @property
    def lossless(self) -> bool:
        """Whether decoding always gives the text back."""
        return self._encoder.lossless

    def encode(self, texts: Ragged, *, controls: bool, parallel: bool) -> Ragged:
        """Return the ids of each row of UTF-8, on all cores if `parallel`."""
        ids = self._encoder.encode(texts, parallel=parallel)
        self._encoder.check()
        if controls and (rows := self._rows_with_specials(texts)):
            found = self._with_controls.encode(texts.take(np.array(rows)), parallel=parallel)
            return replace_rows(ids, rows, found)
        return ids

    def encode_one(self, text: bytes, *, controls: bool) -> Array:
        """Return the ids of one UTF-8 text. With `controls`, a special token in it gives its id."""
        if controls and self._specials.search(text):
            return self._with_controls.encode_one(text)
        return self._encoder.encode_one(text)

    def load(self) -> None:
        """Load now what would otherwise wait for the first long text."""
        self._encoder.load()

    def offsets(self, text: Ragged, *, controls: bool) -> tuple[Array, Array]:
        """Return the ids of one text, and the start and end of each in characters."""
        if controls and self._rows_with_specials(text):
            ids, spans = self._with_controls.encode_with_spans(text)
        else:
            ids = self.encode(text, controls=False, parallel=False)
            spans = self._encoder.spans(text, ids)
        return ids.values, in_characters(spans, character_starts(text.values))

    def decode(self, ids: Ragged) -> list[str]:
        """Return the text of each row of ids."""
        return [str(view, "utf-8", "replace") for view in self._encoder.decode(ids).views()]

    def save(self, folder: Path) -> None:
        """Write the tokenizer's files, except for a chat template."""
        json = self.definition.json
        merges = json["model"]["type"] == "BPE" and split_name(json["pre_tokenizer"]) is not None
        self.definition.write(folder, merges=merges)

    def _rows_with_specials(self, texts: Ragged) -> list[int]:
        return [row for row, view in enumerate(texts.views()) if self._specials.search(view)]

    @cached_property
    def _specials(self) -> re.Pattern[bytes]:
        tokens = [re.escape(token.encode()) for token in self.definition.specials]
        return re.compile(b"|".join(tokens) or b"(?!)")

    @cached_property
    def _with_controls(self) -> Reference:
        """The encoder for texts with special tokens, which may change the words beside them."""
        definition = self.definition
        return Reference(definition, text_model(definition), self._encoder.dtype, controls=True)


def in_characters(spans: Array, starts: Array) -> Array:
    """Return spans of bytes, widened to the whole characters that begin at `starts`."""
    first = np.searchsorted(starts, spans[:, 0], "right") - 1
    return np.stack([first, np.searchsorted(starts, spans[:, 1])], axis=1)


def _frame(definition: Definition) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after a text."""
    if (processor := definition.json.get("post_processor")) is None:
        return [], []
    stand_in = 2**31
    model = {"type": "WordLevel", "vocab": {"x": stand_in}, "unk_token": "x"}
    ids = build({"model": model, "post_processor": processor}).encode("x").ids
    at = ids.index(stand_in)
    return ids[:at], ids[at + 1 :]

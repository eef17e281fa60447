"""What a tokenizer loses: whether it gives text back, and the bytes it drops or cannot spell."""

from functools import cached_property

import numpy as np

from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json, steps
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder
from tokenmill.tokenizer.encoding.reference import Reference, unknown_id

# Between them, these characters hold every byte that UTF-8 can.
_EVERY_BYTE = [*range(0xC0), *range(0xC0, 0x800, 0x40), 0x800, *range(0x1000, 0x10000, 0x1000)]
_EVERY_BYTE += [0x10000, 0x40000, 0x80000, 0xC0000, 0x100000]
_PROBES = {
    "it does not keep case or whitespace": ["Word", " two  Words ,\ta . \r\n\n", "\n", "1 22"],
    "it lacks some characters": [*(f"a{chr(point)}" for point in _EVERY_BYTE), "x" * 300],
    "it reads some text as its own notation": ["a\u2581b", "a ##b", "<0x41>", "a</w>"],
}


class CountingReference:
    """Encodes with the reference, and counts the lost bytes from the tokens' offsets."""

    def __init__(
        self, definition: Definition, model: Json, library: Reference, decoder: Decoder
    ) -> None:
        self._definition, self._model, self._decoder = definition, model, decoder
        self.library = library
        # Byte-level BPE loses just the bytes that it lacks, and its offsets do not show which.
        self._is_byte_bpe = decoder.byte_level and model["type"] == "BPE"
        symbols = enumerate(BYTE_SYMBOLS if self._is_byte_bpe else "")
        self._missing = bytes(byte for byte, symbol in symbols if symbol not in model["vocab"])
        self._normalizers = [step["type"] for step in steps(definition.json["normalizer"])]

    @cached_property
    def round_trip_fault(self) -> str:
        """Why decoding does not give back a text that is in NFC. It is empty if decoding does."""
        tokens = self._definition.added
        added = {"it changes the text of an added token": [f"a {token} b" for token in tokens]}
        is_nfc = self._normalizers == ["NFC"]
        for fault, probes in (_PROBES | added).items():
            texts = Ragged.from_texts([*map(self.library.normalize, probes)] if is_nfc else probes)
            decoded = self._decoder.decode(self.library.encode(texts))
            if not all(map(np.array_equal, decoded, texts)):
                return fault
        return ""

    @cached_property
    def counts_loss(self) -> bool:
        """Whether `encode` can report a loss. Byte-level BPE has `missing_bytes` instead."""
        return not self._is_byte_bpe and bool(self.round_trip_fault)

    def encode(self, texts: Ragged) -> tuple[Ragged, Array]:
        """Return each row's ids, and how many of its bytes are in an unknown token or in none."""
        if not self.counts_loss:
            return self.library.encode(texts), np.zeros(texts.rows, np.int64)
        ids, lost = self._encode_and_count(texts)
        # If `Precompiled` deletes a text's first character, the library shifts all its offsets by
        # one. A line break before the text prevents that.
        if "Precompiled" in self._normalizers and (rows := self._rows_that_lose_their_start(texts)):
            after_break = Ragged.from_bytes([b"\n" + texts.row(row).tobytes() for row in rows])
            _, lost[rows] = self._encode_and_count(after_break)
        return ids, lost

    def missing_bytes(self, texts: Ragged) -> int:
        """Count the bytes that a byte-level BPE has no token for. Any backend loses just these."""
        if not self._missing:
            return 0
        if self._definition.json["normalizer"] is not None:
            texts = Ragged.from_texts(list(map(self.library.normalize, texts.texts())))
        return len(texts.values) - len(texts.values.tobytes().translate(None, self._missing))

    def _encode_and_count(self, texts: Ragged) -> tuple[Ragged, Array]:
        ids, spans = self.library.encode_with_spans(texts)
        lost = _uncovered(texts.values, spans, ids.values == unknown_id(self._model))
        return ids, np.diff(offsets_of(lost)[texts.offsets])

    def _rows_that_lose_their_start(self, texts: Ragged) -> list[int]:
        rows = np.flatnonzero(texts.lengths)
        leads = texts.values[texts.offsets[rows]]
        rows = rows[(leads < 0x20) | (leads >= 0x7F)]
        firsts = (texts.row(row)[:4].tobytes().decode(errors="ignore")[:1] for row in rows.tolist())
        return list(rows[[not self.library.normalize(first) for first in firsts]])


def is_blank(codes: Array) -> Array:
    """Mark the bytes or code points that are ASCII whitespace."""
    blank: Array = (codes == 0x20) | ((codes >= 0x09) & (codes <= 0x0D))
    return blank


def _uncovered(text: Array, spans: Array, unknown: Array) -> Array:
    """Mark the bytes in an unknown token or in none, except ASCII whitespace between tokens."""

    def covered(spans: Array) -> Array:
        opened, closed = (np.bincount(side, minlength=len(text) + 1) for side in spans.T)
        return np.cumsum(opened - closed)[:-1] > 0

    uncovered: Array = covered(spans[unknown]) | ~(covered(spans) | is_blank(text))
    return uncovered

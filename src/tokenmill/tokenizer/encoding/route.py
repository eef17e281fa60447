"""The one place that decides which backend encodes a text: gigatoken, our kernels or the reference.

The planner asks what that choice costs, so nothing here imports Numba or gigatoken.
"""

import re
import unicodedata
from typing import Literal, NamedTuple

from tokenmill.settings.types import MB, Engine
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json, normalizer, steps
from tokenmill.tokenizer.definition import Definition, model_vocab
from tokenmill.tokenizer.encoding import shapes
from tokenmill.tokenizer.encoding.decoder import Decoder
from tokenmill.tokenizer.encoding.gigatoken_backend import disputed_rows, may_be_disputed
from tokenmill.tokenizer.encoding.reference import text_model
from tokenmill.tokenizer.encoding.shapes import (
    SPACE_MARK,
    ByRegex,
    ByWhitespace,
    Shape,
    is_byte_level,
    marks_spaces,
)

Backend = Literal["gigatoken", "kernels", "reference"]

# The reference encodes this many bytes in less time than the kernels take to load.
WARM_UP = 1 << 19
# The reference is quicker than the kernels for a lone text of up to this many bytes.
SHORT_TEXT = 192
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# The kernels' hash table has bits for no more ids and merges than this.
_MOST_IDS, _MOST_MERGES = 1 << 20, 1 << 23
_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]
_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")


class Route:
    """Picks the quickest backend that gives the reference's ids. `model` is the text model.

    `backend` is the choice for the tokenizer, and the methods make the exceptions for its texts.
    """

    def __init__(self, definition: Definition, model: Json, engine: Engine) -> None:
        self.backend: Backend = "reference"
        self.shape: Shape | None = None  # only for the kernels
        self.reason = ""  # why the reference runs although the fast engine was asked for
        self.nfc = steps(definition.json["normalizer"]) == [{"type": "NFC"}]
        self._added = [token["content"] for token in shapes.ordinary_tokens(definition)]
        if engine == "reference":
            return
        if _suits_gigatoken(definition, model):
            self.backend = "gigatoken"
            return
        shape = shapes.shape_of(definition.json)
        self.reason = _kernel_objection(definition, model, shape)
        if not self.reason:
            self.backend, self.shape = "kernels", shape

    def backend_after(self, seen: int) -> Backend:
        """Return the backend for a batch that brings the encoder's total to `seen` bytes."""
        return "reference" if self.backend == "kernels" and seen <= WARM_UP else self.backend

    def backend_for_one(self, size: int) -> Backend:
        """Return the backend for a lone text of `size` bytes."""
        return "reference" if self.backend == "kernels" and size <= SHORT_TEXT else self.backend

    def reference_rows(
        self, texts: Ragged, normal: Ragged, changed: list[int], *, counts_loss: bool
    ) -> list[int]:
        """Return the rows that the fast backend might get wrong, in order.

        `normal` is `texts` after NFC, which `changed` some rows. NFC may make or break an added
        token, and the reference may count a mark that NFC joins as a lost byte.
        """
        rows = set(disputed_rows(normal).tolist() if self.backend == "gigatoken" else ())
        for row in changed:
            before, after = (str(form.row(row).data, "utf-8") for form in (texts, normal))
            if counts_loss or any(token in before or token in after for token in self._added):
                rows.add(row)
        return sorted(rows)

    def needs_no_guard(self, text: bytes) -> bool:
        """Say whether gigatoken can take a lone text as it is. The full test is slower."""
        if text.isascii():
            return True
        is_normal = not self.nfc or unicodedata.is_normalized("NFC", text.decode())
        return is_normal and not may_be_disputed(text)


class EncoderCost(NamedTuple):
    """The cost of a process that only encodes. Rates are half of those on a mixed corpus."""

    bytes_per_second: int
    start_seconds: float
    mem_mb: int
    uses_numba: bool


def encoder_cost(
    definition: Definition, engine: Engine, *, vocab_size: int = 0, spans: bool = False
) -> EncoderCost:
    """Return the cost of the backend that will really run.

    For a tokenizer still to be trained, give its trainer's draft and the `vocab_size` asked for.
    `spans` is for conversations, which need each token's place in the text.
    """
    chosen = Route(definition, text_model(definition), engine)
    thousands = max(vocab_size, definition.vocab_size) // 1000
    # Every backend loads the definition, and the reference to audit or encode with.
    start, memory = 0.2 + thousands / 150, 150 + 3 * thousands
    if chosen.backend == "gigatoken":
        rate, memory = 60 * MB, memory + 580 + thousands // 2
    elif chosen.backend == "kernels":
        rate = (10 if isinstance(chosen.shape, ByWhitespace) else 15) * MB
        start, memory = start + 1, memory + 300
    else:
        rate, memory = MB // 2, memory + 100
    if spans and not Decoder(definition).byte_level:
        rate = min(rate, MB // 2)  # The spans come from the reference.
    return EncoderCost(rate, start, memory, chosen.backend == "kernels")


def _suits_gigatoken(definition: Definition, model: Json) -> bool:
    json = definition.json
    options = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    return (
        model["type"] == "BPE"
        and not any(map(model.get, options))
        and shapes.split_name(json["pre_tokenizer"]) is not None
        and json["normalizer"] in (None, normalizer("nfc"))
        and all(symbol in model["vocab"] for symbol in BYTE_SYMBOLS)
        and all(map(shapes.is_plain, shapes.ordinary_tokens(definition)))
        and shapes.overlapping_token(definition) is None
    )


def _kernel_objection(definition: Definition, model: Json, shape: Shape | None) -> str:
    """Say why the kernels cannot run this tokenizer. An empty string means that they can."""
    if shape is None:
        is_known = shapes.shape_of(definition.json | {"normalizer": None}) is not None
        return f"its {'normalizer' if is_known else 'pre-tokenizer'} has no fast equivalent"
    return _added_objection(definition, shape) or _model_objection(definition, model, shape)


def _added_objection(definition: Definition, shape: Shape) -> str:
    normalizers = {step["type"] for step in steps(definition.json["normalizer"])}
    by_whitespace = isinstance(shape, ByWhitespace)
    # Added tokens are found in the text as it stands after NFC, and before any other normalizer.
    rewrites = bool(normalizers if by_whitespace else normalizers - {"NFC"})
    for token in shapes.ordinary_tokens(definition):
        if not shapes.is_plain(token):
            return f"its added token {token['content']!r} depends on what surrounds it"
        if token["normalized"] and rewrites:
            return f"its added token {token['content']!r} is matched after normalizing"
    # There, single words go to the reference, which would look for added tokens again.
    if by_whitespace and (token_text := shapes.overlapping_token(definition)):
        return f"its added token {token_text!r} can overlap another"
    return ""


def _model_objection(definition: Definition, model: Json, shape: Shape) -> str:
    check = {"BPE": _bpe, "WordPiece": _wordpiece, "Unigram": _unigram}.get(model["type"])
    if check is None:
        return f"its model is {model['type']}"
    vocab = model_vocab(model)
    if definition.vocab_size > _MOST_IDS or len(model.get("merges", ())) >= _MOST_MERGES:
        return "its vocabulary is too large"
    if marks_spaces(shape) and SPACE_MARK not in vocab:
        return f"its vocabulary lacks {SPACE_MARK}"
    return check(definition, model, vocab, shape)


def _bpe(definition: Definition, model: Json, vocab: dict[str, int], shape: Shape) -> str:
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            return f"its model sets {option}"
    if len(set(vocab.values())) < len(vocab):
        return "two of its tokens have one id"
    if not is_byte_level(shape):
        # A character that has a token of its own needs none for its byte: Gemma's tab.
        needed = (BYTE_TOKENS[byte] for byte in _UTF8_BYTES if byte > 127 or chr(byte) not in vocab)
        if not model.get("byte_fallback") or not all(token in vocab for token in needed):
            return "its BPE is neither byte-level nor falls back to all bytes"
        if len(_BYTE_TOKEN.findall(" ".join(vocab))) > len(vocab.keys() & BYTE_TOKENS):
            return "it merges its byte tokens"
    elif not all(symbol in vocab for symbol in BYTE_SYMBOLS):
        # With any other decoder, what is lost is counted by the reference's offsets.
        decoders = [step["type"] for step in steps(definition.json["decoder"])]
        has_unknown = model.get("unk_token") is None or model["unk_token"] in vocab
        if model.get("byte_fallback") or not has_unknown or decoders != ["ByteLevel"]:
            return "its vocabulary lacks some bytes"
    return ""


def _wordpiece(_: Definition, model: Json, vocab: dict[str, int], shape: Shape) -> str:
    if model["unk_token"] not in vocab and not _spells_every_word(model, shape):
        return "its vocabulary lacks its unknown token"
    if marks_spaces(shape) or not re.fullmatch("[!-~]*", model["continuing_subword_prefix"]):
        return "its WordPiece has unusual marks"
    return ""


def _spells_every_word(model: Json, shape: Shape) -> bool:
    return (
        isinstance(shape, ByRegex)
        and 0 < shape.longest <= model["max_input_chars_per_word"]
        and not model["continuing_subword_prefix"]
        and all(symbol in model["vocab"] for symbol in BYTE_SYMBOLS)
    )


def _unigram(definition: Definition, model: Json, vocab: dict[str, int], shape: Shape) -> str:
    if is_byte_level(shape):
        return "its Unigram is byte-level"
    unknown = model.get("unk_id")
    if unknown is None or definition.json["model"]["vocab"][unknown][0] not in definition.specials:
        return "its unknown token is not special"
    if model.get("byte_fallback") and not all(BYTE_TOKENS[byte] in vocab for byte in _UTF8_BYTES):
        return "its vocabulary lacks some bytes"
    # Otherwise a run of unknown characters could score better than a token that spells it.
    return "all its scores are positive" if all(score > 0 for _, score in model["vocab"]) else ""

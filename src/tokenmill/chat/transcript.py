"""From conversations that are laid out as text to their ids and masks."""

from typing import NamedTuple

import numpy as np

from tokenmill.chat.quoting import with_specials
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.components import steps
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder

# Follows each conversation. It ends a piece of text as a control token does, but gives no id.
END, END_ID = b"\xfe", -1
# Unicode's. Python's own has four more control characters.
_WHITESPACE = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(0x20, 0x3001)])))


class Transcript(NamedTuple):
    """Conversations, one after another. A range is a start and an end in `text`."""

    text: bytes
    controls: Array  # the ranges of the control tokens and of each `END`
    ids: Array  # one for each of those
    learned: Array  # ranges
    content: Array  # the ranges of the messages' own text


class ChatRows(NamedTuple):
    """A row for each conversation."""

    ids: Ragged
    masks: Ragged
    tokens: Array  # how many of its ids hold the messages' own text


class TranscriptEncoder:
    """Encodes the text between control tokens as the reference does within a whole text."""

    def __init__(self, encoder: Encoder, controls: dict[str, int]) -> None:
        definition = with_specials(encoder.definition, controls)
        unmarked = _without_first_mark(definition)
        self._marks_first = unmarked is not None
        definition = unmarked or definition
        is_same = definition is encoder.definition
        self.encoder = (
            encoder if is_same else Encoder(definition, encoder.engine, threads=encoder.threads)
        )
        added = definition.json["added_tokens"]
        self._lstrip, self._rstrip = (
            [t["id"] for t in added if t[s]] for s in ("lstrip", "rstrip")
        )

    def encode(self, transcript: Transcript) -> ChatRows:
        """A token is learned if it holds a byte of a learned range."""
        ids, spans = self._encode_pieces(transcript)
        real = transcript.ids != END_ID
        places, last = ids.offsets[1:][real], np.append(0, np.flatnonzero(~real) + 1)
        offsets = (ids.offsets + offsets_of(real))[last]
        learned, content = (_in_order(some) for some in (transcript.learned, transcript.content))
        masks = _within(_touched(spans, learned), len(spans)).view(np.uint8)
        controls = transcript.controls[real]
        masks = np.insert(masks, places, _within(_touched(controls, learned), len(controls)))
        edges = _touched(spans, content).reshape(-1, 2)
        before = np.searchsorted(content[:, 0], np.append(0, transcript.controls[~real, 1]))
        return ChatRows(
            Ragged(np.insert(ids.values, places, transcript.ids[real]), offsets),
            Ragged(masks, offsets),
            np.diff(offsets_of(edges[:, 1] - edges[:, 0])[before]),
        )

    def _encode_pieces(self, transcript: Transcript) -> tuple[Ragged, Array]:
        """The ids of the text before each control token, and their ranges."""
        bounds = self._pieces(transcript)
        text = np.frombuffer(transcript.text, np.uint8)
        lengths, starts = bounds[:, 1] - bounds[:, 0], bounds[:, 0]
        values = text[_within(bounds.ravel(), len(text))]
        marked = self._lacking_mark(transcript, bounds)
        if marked.any():
            values = np.insert(values, offsets_of(lengths)[:-1][marked], ord(" "))
        pieces = Ragged(values, offsets_of(lengths + marked))
        ids = self.encoder.encode(pieces)
        spans = self.encoder.spans(pieces, ids)
        spans += np.repeat(starts - marked - pieces.offsets[:-1], ids.lengths)[:, None]
        if marked.any():
            # The added space counts as the piece's first byte.
            spans = np.maximum(spans, np.repeat(starts, ids.lengths)[:, None] + [0, 1])
        return ids, spans

    def _pieces(self, transcript: Transcript) -> Array:
        """The range before each control token, less the whitespace that tokens swallow."""
        text, ids = transcript.text, transcript.ids
        bounds: Array = np.append(0, transcript.controls.ravel())[:-1].reshape(-1, 2)
        for at in np.flatnonzero(np.isin(ids, self._lstrip)).tolist():
            start, end = bounds[at]
            bounds[at, 1] = start + len(text[start:end].decode().rstrip(_WHITESPACE).encode())
        for at in np.flatnonzero(np.isin(ids, self._rstrip)).tolist():
            start, end = bounds[at + 1]
            bounds[at + 1, 0] = end - len(text[start:end].decode().lstrip(_WHITESPACE).encode())
        return bounds

    def _lacking_mark(self, transcript: Transcript, bounds: Array) -> Array:
        """The pieces that Metaspace would start with a space: those that start a conversation."""
        lacking = np.zeros(len(bounds), bool)
        if self._marks_first:
            firsts = (np.roll(transcript.ids, 1) == END_ID) & (bounds[:, 0] < bounds[:, 1])
            for at in np.flatnonzero(firsts).tolist():
                lacking[at] = not transcript.text.startswith((b" ", "▁".encode()), bounds[at, 0])
        return lacking


def _without_first_mark(definition: Definition) -> Definition | None:
    """Llama 2 and Mistral add a space to a whole text, but not to the pieces after a control id."""
    splits = steps(definition.json["pre_tokenizer"])
    never = [
        step | {"prepend_scheme": "never"} if step.get("prepend_scheme") == "first" else step
        for step in splits
    ]
    unmarked = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": never}}
    return None if never == splits else Definition(definition.json | unmarked)


def _in_order(ranges: Array) -> Array:
    """The ranges that are not empty, by their starts."""
    ranges = ranges[ranges[:, 0] < ranges[:, 1]]
    ordered: Array = ranges.take(np.argsort(ranges[:, 0], kind="stable"), axis=0)
    return ordered


def _touched(spans: Array, ranges: Array) -> Array:
    """For each range in turn, where the spans that hold a byte of it start and stop."""
    first = np.searchsorted(spans[:, 1], ranges[:, 0], "right")
    last = np.searchsorted(spans[:, 0], ranges[:, 1])
    # Two ranges may share a span, so one starts no sooner than the one before it has ended.
    return np.maximum.accumulate(np.column_stack([first, last]).ravel())


def _within(edges: Array, size: int) -> Array:
    """A mask of `size` places, true from each even one of the rising edges to the next."""
    lengths = np.diff(edges, prepend=0, append=size)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)

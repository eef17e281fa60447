"""Conversations as one text: how roles lay it out, and how it becomes ids and masks."""

import re
from itertools import chain
from typing import NamedTuple

import numpy as np

from tokenmill.chat.quoting import any_of, control_tokens, with_specials
from tokenmill.chat.saved import role_opening
from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.settings.chat import Roles, Wrapper, is_learned
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.components import steps
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder

# Follows each conversation. It ends a piece of text as a control token does, but gives no id.
END, END_ID = b"\xfe", -1
# Unicode's. Python's own has four more control characters.
_WHITESPACE = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(0x20, 0x3001)])))
# What a part of a role's turn is: something to learn, a message's own text, both or neither.
_LEARNED, _CONTENT = 1, 2
_TEXT_ID = -2
_PART = np.dtype([("run", object), ("id", np.int64), ("kind", np.uint8)])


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
        """Return the ids and masks. A token is learned if it holds a byte of a learned range."""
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


class RoleFormatter:
    """Writes each message between its role's `before` and `after`.

    A conversation is a series of parts, each a run of text or a control token.
    """

    def __init__(
        self, roles: Roles, definition: Definition, bos: str | None, marker: str | None
    ) -> None:
        written = "\n".join(wrapper.before + "\n" + wrapper.after for wrapper in roles.values())
        self.controls = control_tokens(definition, written)
        self._numbers = {role: index for index, role in enumerate(roles)}
        # Rows of parts: each role's turn, what precedes each role as the first, and the end.
        turns = [self._turn(role, wrapper) for role, wrapper in roles.items()]
        starts = [self._parts(role_opening(wrapper, bos, marker), 0) for wrapper in roles.values()]
        rows = [*turns, *starts, [(END, END_ID, 0)]]
        self._rows = Ragged(np.array(list(chain(*rows)), _PART), offsets_of(list(map(len, rows))))

    def transcript(self, batch: DocumentBatch) -> tuple[Transcript, dict[int, BadRow]]:
        """Return the batch as one text. None is refused here, since the reader has done that."""
        assert batch.turns is not None
        turns, count = batch.turns, len(self._numbers)
        rows = np.fromiter(map(self._numbers.__getitem__, batch.roles), np.int64, len(batch.roles))
        muted = [
            at + i
            for at, talk in zip(turns.tolist(), batch.conversations, strict=False)
            for i in talk.muted
        ]
        allowed = np.full(len(rows), _LEARNED | _CONTENT, np.uint8)
        allowed[muted] = _CONTENT
        places = np.column_stack([turns[:-1], turns[1:]]).ravel()
        around = np.column_stack([rows[turns[:-1]] + count, np.full(len(turns) - 1, 2 * count)])
        rows, allowed = np.insert(rows, places, around.ravel()), np.insert(allowed, places, 0)

        lengths = self._rows.lengths[rows]
        shifts = np.repeat(self._rows.offsets[rows] - offsets_of(lengths)[:-1], lengths)
        parts: Array = self._rows.values[shifts + np.arange(len(shifts))]
        kinds = parts["kind"] & np.repeat(allowed, lengths)
        parts["run"][kinds & _CONTENT > 0] = list(map(bytes, batch.texts.views()))
        runs = parts["run"].tolist()
        edges = offsets_of(np.fromiter(map(len, runs), np.int64, len(runs)))
        ranges, is_control = np.column_stack([edges[:-1], edges[1:]]), parts["id"] != _TEXT_ID
        learned, content = (ranges[kinds & bit > 0] for bit in (_LEARNED, _CONTENT))
        ids = parts["id"][is_control]
        return Transcript(b"".join(runs), ranges[is_control], ids, learned, content), {}

    def _turn(self, role: str, wrapper: Wrapper) -> list[tuple[bytes, int, int]]:
        kind = _LEARNED if is_learned(role, wrapper) else 0
        message = (b"", _TEXT_ID, kind | _CONTENT)
        return [*self._parts(wrapper.before, 0), message, *self._parts(wrapper.after, kind)]

    def _parts(self, text: str, kind: int) -> list[tuple[bytes, int, int]]:
        return [
            (part.encode(), self.controls[part] if index % 2 else _TEXT_ID, kind)
            for index, part in enumerate(re.split(f"({any_of(self.controls)})", text))
            if part
        ]

"""Conversations to ids and masks, by roles or by a template, with an audit of some of them."""

import re
from functools import cached_property
from itertools import chain, takewhile
from operator import eq
from typing import Any, NamedTuple

import numpy as np

from tokenmill.chat.messages import MessageAdapter
from tokenmill.chat.quoting import Quotes, any_of, with_specials
from tokenmill.chat.rendering import Rendered, RoleFormatter, TemplateFormatter
from tokenmill.chat.saved import training_template
from tokenmill.chat.template import Template
from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.errors import TokenmillError
from tokenmill.settings.chat import Roles
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.components import steps
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.reference import build

# The first conversations are audited, up to either limit, and then one in so many.
_FIRST, _FIRST_IDS, _ONE_IN = 8, 20_000, 500
# The reference needs hundreds of bytes of memory for each byte of text.
_LONGEST = 1 << 18
_SHOWN = 6
# Follows each conversation. It ends a piece of text as a control token does, but gives no id.
_END, _END_ID = b"\xfe", -1
# Unicode's. Python's own has four more control characters.
_WHITESPACE = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(0x20, 0x3001)])))


class _Transcript(NamedTuple):
    """Conversations, one after another. A range is a start and an end in `text`."""

    text: bytes
    controls: Array  # the ranges of the control tokens and of each `_END`
    ids: Array  # one for each of those
    learned: Array  # ranges
    content: Array  # the ranges of the messages' own text


class ChatRows(NamedTuple):
    """A row for each conversation."""

    ids: Ragged
    masks: Ragged
    tokens: Array  # how many of its ids hold the messages' own text


class ChatEncoder:
    """Encodes conversations as ids and masks.

    `layout` is roles, or a template's source. `bos` and `marker` start each conversation.
    """

    def __init__(
        self,
        encoder: Encoder,
        layout: Roles | str,
        bos: str | None = None,
        marker: str | None = None,
    ) -> None:
        self._definition = definition = encoder.definition
        source = training_template(layout, definition, bos, marker)
        self._adapter = MessageAdapter(Template(source, definition.named))
        self._formatter = (
            TemplateFormatter(self._adapter, definition)
            if isinstance(layout, str)
            else RoleFormatter(layout, definition, bos, marker)
        )
        self._transcripts = _TranscriptEncoder(encoder, self._formatter.controls)
        self._quotes = Quotes(self._adapter.template.render, self._formatter.controls)
        # The one that encodes the text, which may be made from the one given.
        self.encoder = self._transcripts.encoder
        self._due = self._audited = self._audited_ids = 0

    def encode(self, batch: DocumentBatch) -> tuple[ChatRows, dict[int, BadRow]]:
        """Return the rows of the accepted conversations, and the refused ones by their index."""
        rendered, taken, refused = [], [], {}
        for index, talk in enumerate(batch.conversations):
            try:
                rendered.append(self._formatter.render(talk))
                taken.append(talk)
            except BadRow as bad:
                refused[index] = bad.with_traceback(None)
        rows = self._transcripts.encode(rendered)
        self._audit(taken, rows.ids)
        return rows, refused

    def _audit(self, conversations: list[Conversation], ids: Ragged) -> None:
        """Compare the rows that are due with what a model is given at inference."""
        while self._due < len(conversations):
            talk, row = self._adapter.adapted(conversations[self._due]), ids.row(self._due)
            # A quoted control token is text in the bins, on purpose.
            if len(row) <= _LONGEST and not self._quotes.are_in(talk):
                self._compare(self._adapter.template.render(talk), row.tolist())
                self._audited += 1
                self._audited_ids += len(row)
            is_early = self._audited < _FIRST and self._audited_ids < _FIRST_IDS
            self._due += 1 if is_early else _ONE_IN
        self._due -= len(conversations)

    def _compare(self, text: str, found: list[int]) -> None:
        expected = self._reference.encode(text, add_special_tokens=False).ids
        if found == expected:
            return
        at = max(sum(takewhile(bool, map(eq, found, expected))) - 1, 0)
        ours, theirs = (
            list(map(self._reference.id_to_token, ids[at : at + _SHOWN]))
            for ids in (found, expected)
        )
        raise TokenmillError(
            f"chat: from token {at} of a conversation, the bins would have {ours} and inference "
            f"has {theirs}.\nA control token with `normalized` or `single_word` in tokenizer.json "
            "does that. Fix that file, or change `chat`."
        )

    @cached_property
    def _reference(self) -> Any:
        reference = build(self._definition.json)
        # `transformers` adds the named tokens that the file does not list as added.
        named = self._definition.named.values()
        reference.add_special_tokens([t for t in named if t not in self._definition.added])
        return reference


class _TranscriptEncoder:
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
        self._cutter = re.compile(b"(%b|%b)" % (any_of(controls).encode(), _END))
        self._ids = {token.encode(): index for token, index in controls.items()} | {_END: _END_ID}
        added = definition.json["added_tokens"]
        self._lstrip, self._rstrip = (
            [t["id"] for t in added if t[s]] for s in ("lstrip", "rstrip")
        )

    def encode(self, rendered: list[Rendered]) -> ChatRows:
        """Return the ids and masks. A token is learned if it holds a byte of a learned range."""
        transcript = self._joined(rendered)
        ids, spans = self._encode_pieces(transcript)
        real = transcript.ids != _END_ID
        places, last = ids.offsets[1:][real], np.append(0, np.flatnonzero(~real) + 1)
        offsets = (ids.offsets + offsets_of(real))[last]
        learned, content = transcript.learned, transcript.content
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

    def _joined(self, rendered: list[Rendered]) -> _Transcript:
        """The conversations as one text, with the control tokens that no message quotes."""
        parts = self._cutter.split(_END.join([*(one.blanked for one in rendered), b""]))
        ends = np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)))
        starts = offsets_of([len(one.text) + len(_END) for one in rendered])[:-1]
        return _Transcript(
            _END.join([*(one.text for one in rendered), b""]),
            ends[:-1].reshape(-1, 2),
            np.fromiter(map(self._ids.__getitem__, parts[1::2]), np.int64, len(parts) // 2),
            _in_order([one.learned for one in rendered], starts),
            _in_order([one.content for one in rendered], starts),
        )

    def _encode_pieces(self, transcript: _Transcript) -> tuple[Ragged, Array]:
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

    def _pieces(self, transcript: _Transcript) -> Array:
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

    def _lacking_mark(self, transcript: _Transcript, bounds: Array) -> Array:
        """The pieces that Metaspace would start with a space: those that start a conversation."""
        lacking = np.zeros(len(bounds), bool)
        if self._marks_first:
            firsts = (np.roll(transcript.ids, 1) == _END_ID) & (bounds[:, 0] < bounds[:, 1])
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


def _in_order(edges: list[list[int]], starts: Array) -> Array:
    """The conversations' ranges that are not empty, moved to their `starts` and then sorted."""
    counts = list(map(len, edges))
    places = np.fromiter(chain.from_iterable(edges), np.int64, sum(counts))
    ranges = (places + np.repeat(starts, counts)).reshape(-1, 2)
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

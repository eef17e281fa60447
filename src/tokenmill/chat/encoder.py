"""Conversations to ids and masks, by roles or by a template, with an audit of some of them."""

from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any

from tokenmill.chat.messages import MessageAdapter
from tokenmill.chat.quoting import Quotes
from tokenmill.chat.rendering import TemplateFormatter
from tokenmill.chat.saved import training_template
from tokenmill.chat.template import Template
from tokenmill.chat.transcript import ChatRows, RoleFormatter, TranscriptEncoder
from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.errors import TokenmillError
from tokenmill.settings.chat import Roles
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.reference import build

# The first conversations are audited, up to either limit, and then one in so many.
_FIRST, _FIRST_IDS, _ONE_IN = 8, 20_000, 500
# The reference needs hundreds of bytes of memory for each byte of text.
_LONGEST = 1 << 18
_SHOWN = 6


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
        self._transcripts = TranscriptEncoder(encoder, self._formatter.controls)
        self._quotes = Quotes(self._adapter.template.render, self._formatter.controls)
        # The one that encodes the text, which may be made from the one given.
        self.encoder = self._transcripts.encoder
        self._due = self._audited = self._audited_ids = 0

    def encode(self, batch: DocumentBatch) -> tuple[ChatRows, dict[int, BadRow]]:
        """Return the rows of the accepted conversations, and the refused ones by their index."""
        transcript, refused = self._formatter.transcript(batch)
        rows = self._transcripts.encode(transcript)
        taken = [talk for index, talk in enumerate(batch.conversations) if index not in refused]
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

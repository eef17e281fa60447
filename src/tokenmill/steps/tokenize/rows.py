"""From a batch of documents to their rows in a bin: the ids, and for chat the masks."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tokenmill.chat import saved
from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.settings import Settings
from tokenmill.settings.chat import Roles
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer import fim
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder


class Fim(Struct, frozen=True):
    """Fill-in-the-middle, for this share of the training documents."""

    share: float
    seed: int
    tokens: tuple[str, ...]


class RowSpec(Struct, frozen=True):
    """The settings that shape one register's rows."""

    bos: str | None = None
    marker: str | None = None
    chat: Roles | str | None = None  # for conversations: roles, or a template's source
    fim: Fim | None = None

    @classmethod
    def of(cls, settings: Settings, name: str, definition: Definition) -> "RowSpec":
        """The spec of the register of this name."""
        register, is_chat = settings.registers[name], settings.registers[name].kind == "chat"
        return cls(
            settings.tokenizer.bos,
            register.marker,
            saved.resolve(definition, settings.chat) if is_chat else None,
            Fim(register.fim, settings.seed, settings.tokenizer.fim) if register.fim else None,
        )


class EncodedRows(NamedTuple):
    """A row for each document."""

    columns: list[Ragged]  # input_ids, and for chat assistant_masks
    tokens: Array  # how many of each row's ids are text


class RowMaker:
    """A text's row is `[bos] [marker] text eos`. A conversation's ends as `chat` says."""

    def __init__(self, encoder: Encoder, spec: RowSpec) -> None:
        self.encoder, self._fim, self._chat = encoder, spec.fim, None
        if spec.chat is not None:
            from tokenmill.chat.encoder import ChatEncoder

            self._chat = ChatEncoder(encoder, spec.chat, spec.bos, spec.marker)
            self.encoder = self._chat.encoder
        definition = encoder.definition
        self._before = definition.start_ids(spec.bos, spec.marker)
        self._after = [definition.specials[end]] if (end := definition.document_end) else []
        later = fim.continuation(definition) if spec.fim else None
        self._continuing = Encoder(later, encoder.engine) if later else None

    def encode(
        self, batch: DocumentBatch, held_out: Array
    ) -> tuple[EncodedRows, dict[int, BadRow]]:
        """The rows, and by their index the conversations that get none."""
        if self._chat:
            (ids, masks, tokens), refused = self._chat.encode(batch)
            return EncodedRows([ids, masks], tokens), refused
        if self._fim:
            controls = fim.FimTokens.named(self._fim.tokens, self.encoder.definition.specials)
            share, seed = self._fim.share, self._fim.seed
            continuing = self._continuing.encode if self._continuing else None
            ids, tokens = fim.encode(
                batch.texts, ~held_out, share, seed, controls, self.encoder.encode, continuing
            )
        else:
            ids = self.encoder.encode(batch.texts)
            tokens = ids.lengths
        return EncodedRows([framed(ids, self._before, self._after)], tokens), {}

    def finish(self) -> None:
        """Complete a shard's audits. The next shard gets its own."""
        self.encoder.finish()
        if self._continuing:
            self._continuing.finish()
            self.encoder.lost += self._continuing.lost
            self._continuing.lost = 0
        if self._chat:
            self._chat.restart_audit()


def framed(rows: Ragged, before: list[int], after: list[int]) -> Ragged:
    """Each row between these ids."""
    offsets = rows.offsets + np.arange(rows.rows + 1) * (len(before) + len(after))
    values = np.empty(offsets[-1], rows.values.dtype)
    inside = np.ones(len(values), bool)
    first = [(offsets[:-1] + at, value) for at, value in enumerate(before)]
    last = [(offsets[1:] + at, value) for at, value in enumerate(after, -len(after))]
    for places, value in first + last:
        values[places], inside[places] = value, False
    values[inside] = rows.values
    return Ragged(values, offsets)

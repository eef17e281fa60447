"""What each of a shard's processes does: it encodes documents as rows, by split, and counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from tokenmill.chat import saved
from tokenmill.corpus.batch import DocumentBatch, documents_of
from tokenmill.corpus.documents import Documents, texts_of
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.layout import Totals
from tokenmill.settings import Settings
from tokenmill.settings.chat import Roles
from tokenmill.settings.types import SPLITS
from tokenmill.steps.tokenize.statistics import ShardStatistics
from tokenmill.storage.ragged import Array, Ragged, offsets_of, to_arrow
from tokenmill.storage.tables import Column, repeated
from tokenmill.tokenizer import fim
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder

Columns = tuple[Ragged, list[Column]]  # the ids, and all others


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
        """Return the spec of the register of this name."""
        register, is_chat = settings.registers[name], settings.registers[name].kind == "chat"
        return cls(
            settings.tokenizer.bos,
            register.marker,
            saved.resolve(definition, settings.chat) if is_chat else None,
            Fim(register.fim, settings.seed, settings.tokenizer.fim) if register.fim else None,
        )


class EncodedRows(NamedTuple):
    """The encoded columns of a batch, with a row for each document."""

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
        """Return the rows, and by their index the conversations that get none."""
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
        return EncodedRows([_framed(ids, self._before, self._after)], tokens), {}

    def finish(self) -> int:
        """Complete the audits, and return how many bytes of text the tokenizer has lost."""
        encoders = [self.encoder, self._continuing] if self._continuing else [self.encoder]
        for encoder in encoders:
            encoder.check()
        return sum(encoder.lost for encoder in encoders)


def _framed(rows: Ragged, before: list[int], after: list[int]) -> Ragged:
    """Return each row between these ids."""
    offsets = rows.offsets + np.arange(rows.rows + 1) * (len(before) + len(after))
    values = np.empty(offsets[-1], rows.values.dtype)
    inside = np.ones(len(values), bool)
    first = [(offsets[:-1] + at, value) for at, value in enumerate(before)]
    last = [(offsets[1:] + at, value) for at, value in enumerate(after, -len(after))]
    for places, value in first + last:
        values[places], inside[places] = value, False
    values[inside] = rows.values
    return Ragged(values, offsets)


class Refusal(NamedTuple):
    """A conversation that gets no row in the bins."""

    source: str
    row: int
    line: int | None
    bad: BadRow | None  # None if it has nothing to learn


class ShardCounts(NamedTuple):
    """What was counted in some of a shard's rows."""

    splits: dict[str, Totals]
    statistics: ShardStatistics
    lost: int

    @classmethod
    def of(cls, parts: Sequence["ShardCounts"]) -> "ShardCounts":
        """Add up what each of a shard's processes counted."""
        first, *others = parts
        for other in others:
            first.statistics.merge(other.statistics)
        splits = {
            name: Totals(*map(sum, zip(*(astuple(p.splits[name]) for p in parts), strict=True)))
            for name in first.splits
        }
        return cls(splits, first.statistics, sum(part.lost for part in parts))


class SplitEncoder:
    """Turns documents into the columns of each split's bin, and counts them."""

    def __init__(self, maker: RowMaker, *, has_bins: bool) -> None:
        self._maker, self._has_bins = maker, has_bins
        self._totals = {name: Totals() for name in (SPLITS if has_bins else ["evaluation"])}
        self._statistics = ShardStatistics(maker.encoder.definition.vocab_size)

    def encode(self, parts: list[Documents]) -> tuple[dict[str, Columns], list[Refusal]]:
        """Return the columns for each split's bin, and the conversations that get no row."""
        sources = Ragged.concatenate([repeated(name, len(held)) for name, _, held in parts])
        batch = documents_of([part.batch for part in parts])
        held_out = np.concatenate([part.held_out for part in parts])
        encoded, refused = self._maker.encode(batch, held_out)
        has_row = ~np.isin(np.arange(len(held_out)), list(refused))
        is_written = np.ones(np.count_nonzero(has_row), bool)
        if self._has_bins and batch.turns is not None:
            masks = encoded.columns[1]
            is_written = np.diff(offsets_of(masks.values)[masks.offsets]) > 0
        left_out = sorted([*refused, *np.flatnonzero(has_row)[~is_written].tolist()])
        refusals = [
            Refusal(
                sources.row(at).tobytes().decode(),
                int(batch.rows[at]),
                batch.conversations[at].line,
                refused.get(at),
            )
            for at in left_out
        ]
        if refused:
            sources, batch = sources.take(np.flatnonzero(has_row)), batch.select(has_row)
            held_out = held_out[has_row]
        splits = {
            split: self._take(split, sources, batch, encoded, chosen)
            for split in self._totals
            if (chosen := is_written & (held_out != (split == "train"))).any()
        }
        return splits if self._has_bins else {}, refusals

    def finish(self) -> ShardCounts:
        """Complete the audits, and give the counts."""
        return ShardCounts(self._totals, self._statistics, self._maker.finish())

    def _take(
        self, split: str, sources: Ragged, batch: DocumentBatch, encoded: EncodedRows, chosen: Array
    ) -> Columns:
        indices, totals = np.flatnonzero(chosen), self._totals[split]
        ids, *masks = (column.take(indices) for column in encoded.columns)
        texts, _ = texts_of(batch, chosen)
        messages = None if batch.turns is None else np.diff(batch.turns)[indices]
        self._statistics.add(split, texts, ids, messages)
        totals.documents += len(indices)
        totals.bytes += len(texts.values)
        # Every byte starts a character but for 0x80 to 0xBF, which are the signed ones below -64.
        totals.characters += int(np.count_nonzero(texts.values.view(np.int8) >= -64))
        totals.tokens += int(encoded.tokens[indices].sum())
        totals.ids += len(ids.values)
        kept = (column.take(to_arrow(indices)) for column in batch.kept.values())
        return ids, [*masks, sources.take(indices), batch.rows[indices], *kept]

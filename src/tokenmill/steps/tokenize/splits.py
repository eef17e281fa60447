"""What each of a shard's processes does: encode documents, part them by split, and count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from tokenmill.corpus.batch import DocumentBatch, documents_of
from tokenmill.corpus.documents import Documents, texts_of
from tokenmill.layout import Totals
from tokenmill.settings.types import SPLITS
from tokenmill.steps.tokenize.bad_rows import Refusal
from tokenmill.steps.tokenize.rows import EncodedRows, RowMaker
from tokenmill.steps.tokenize.statistics import ShardStatistics
from tokenmill.storage.ragged import Array, Ragged, offsets_of, to_arrow
from tokenmill.storage.tables import Column, repeated

Columns = tuple[Ragged, list[Column]]  # the ids, and all others


class ShardCounts(NamedTuple):
    """What was counted in some of a shard's rows."""

    splits: dict[str, Totals]
    statistics: ShardStatistics
    lost: int

    @classmethod
    def of(cls, parts: Sequence["ShardCounts"]) -> "ShardCounts":
        """The sum of what each of a shard's processes counted."""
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
        maker.encoder.lost = 0

    def encode(self, parts: list[Documents]) -> tuple[dict[str, Columns], list[Refusal]]:
        """The columns for each split's bin, and the conversations that get no row."""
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
        self._maker.finish()
        return ShardCounts(self._totals, self._statistics, self._maker.encoder.lost)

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

"""What each of a shard's processes does: encode documents, part them by split, and count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from tokenmill.corpus.batch import DocumentBatch, documents_of
from tokenmill.corpus.documents import Documents
from tokenmill.corpus.holdout import texts_of
from tokenmill.layout import Totals
from tokenmill.settings.types import SPLITS
from tokenmill.steps.tokenize.bad_rows import Refusal
from tokenmill.steps.tokenize.rows import Encoded, RowMaker
from tokenmill.steps.tokenize.statistics import ShardStatistics
from tokenmill.storage.ragged import Array, Ragged, to_arrow
from tokenmill.storage.tables import Column, repeated
from tokenmill.tokenizer.chat.advice import Findings, added_up

Columns = tuple[Ragged, list[Column]]  # the ids, and all others


class Tally(NamedTuple):
    """What was counted in some of a shard's rows."""

    splits: dict[str, Totals]
    statistics: ShardStatistics
    lost: int
    findings: Findings | None

    @classmethod
    def of(cls, parts: Sequence["Tally"]) -> "Tally":
        first, *others = parts
        for other in others:
            first.statistics.merge(other.statistics)
        splits = {
            name: Totals(*map(sum, zip(*(astuple(p.splits[name]) for p in parts), strict=True)))
            for name in first.splits
        }
        findings = first.findings and added_up([part.findings for part in parts if part.findings])
        return cls(splits, first.statistics, sum(part.lost for part in parts), findings)


class SplitEncoder:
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
        refusals = [
            Refusal(
                sources.row(at).tobytes().decode(),
                int(batch.rows[at]),
                batch.conversations[at].line,
                bad,
            )
            for at, bad in refused.items()
        ]
        if refused:
            taken = ~np.isin(np.arange(len(held_out)), list(refused))
            sources, batch = sources.take(np.flatnonzero(taken)), batch.select(taken)
            held_out = held_out[taken]
        splits = {
            split: self._take(split, sources, batch, encoded, chosen)
            for split in self._totals
            if (chosen := held_out != (split == "train")).any()
        }
        return splits if self._has_bins else {}, refusals

    def finish(self) -> Tally:
        """Also completes the audits."""
        findings = self._maker.finish()
        return Tally(self._totals, self._statistics, self._maker.encoder.lost, findings)

    def _take(
        self, split: str, sources: Ragged, batch: DocumentBatch, encoded: Encoded, chosen: Array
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

"""A shard's statistics, kept so that no later job has to read the bins."""

import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.results.metrics import FEW_DOCUMENTS, Basis
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array, Ragged, offsets_of

# These shape the files under stats/, so they are part of their format.
PASSAGE_BYTES = 4096
KEPT_BYTES = 500_000
# Beyond the range of the `seed` setting, so that ranks say nothing about what was held out.
_RANK_SEED = 2**63

# Length class `k` holds the rows of more than 2^(k - 1) ids and at most 2^k.
LENGTH_LIMITS = 1 << np.arange(40, dtype=np.int64)

# `bincount` widens its input to 64 bits; a step of this many ids then stays in the cache.
_STEP = 1 << 17
# Word-based tokenizers start a token between a word and the space after it anyway.
_TO_LAST_WORD_END = re.compile(rb".*[^\t-\r ](?= )", re.DOTALL)


def cut(text: memoryview) -> Iterator[memoryview]:
    """Cut a text into passages that end with a word if they can, or else with a character."""
    while len(text) > PASSAGE_BYTES:
        words = _TO_LAST_WORD_END.match(text, 0, PASSAGE_BYTES + 1)
        stop = words.end() if words else PASSAGE_BYTES
        while text[stop] & 0xC0 == 0x80:
            stop -= 1
        yield text[:stop]
        text = text[stop:]
    if text:
        yield text


def _document_hashes(texts: Ragged, messages: Array | None) -> list[int]:
    """For each text, the hash of the document or conversation that it is part of."""
    if messages is None:
        return list(map(xxh3_64_intdigest, texts.views()))
    conversations = Ragged(texts.values, texts.offsets[offsets_of(messages)])
    hashes = np.array(_document_hashes(conversations, None), np.uint64)
    return list(np.repeat(hashes, messages).tolist())


class Passages:
    """The passages with the lowest hashes, until they reach `size` bytes.

    That is a fair sample, and the same one however the text is batched, ordered or sharded.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._ranked: list[tuple[int, bytes, int]] = []
        self._bytes = 0
        self._worst_rank = 2**64

    def offer(self, passages: Iterable[tuple[memoryview, int]]) -> None:
        """Consider these passages for the sample. Each comes with the hash of its document."""
        for passage, document in passages:
            rank = xxh3_64_intdigest(passage, _RANK_SEED)
            if rank <= self._worst_rank:
                self._ranked.append((rank, bytes(passage), document))
                self._bytes += len(passage)
                if self._bytes > 2 * self._size:
                    self._prune()

    def kept(self) -> tuple[Array, Ragged, Array]:
        """Return the sample's ranks in rising order, its passages and their documents' hashes."""
        self._prune()
        ranks, passages, documents = zip(*self._ranked, strict=True) if self._ranked else [()] * 3
        return (
            np.array(ranks, np.uint64),
            Ragged.from_bytes(passages),
            np.array(documents, np.uint64),
        )

    def arrays(self, name: str) -> dict[str, Array]:
        """Return the sample for a `.npz` file, with keys that start with `name`."""
        ranks, passages, documents = self.kept()
        parts = dict(passages._asdict(), ranks=ranks, documents=documents)
        return {f"{name}_{key}": part for key, part in parts.items()}

    def load(self, file: "np.lib.npyio.NpzFile", name: str) -> None:
        """Consider the passages that `arrays` gave under this name."""
        # Among many shards, few have a passage that ranks low enough to be worth reading.
        if wanted := int(np.count_nonzero(file[f"{name}_ranks"] <= self._worst_rank)):
            views = Ragged(file[f"{name}_values"], file[f"{name}_offsets"]).slice(0, wanted).views()
            self.offer(zip(views, file[f"{name}_documents"][:wanted].tolist(), strict=True))

    def merge(self, other: "Passages", without: Container[int] = ()) -> None:
        """Consider another sample's passages, except those of these documents."""
        self.offer((memoryview(p), d) for _, p, d in other._ranked if d not in without)

    def documents_in(self, texts: Iterable[Ragged]) -> set[int]:
        """Return the documents that share a passage with these texts. The last may be cut short."""
        self._prune()
        found, last = dict.fromkeys((rank for rank, _, _ in self._ranked), False), None
        for last in (part for some in texts for text in some.views() for part in cut(text)):
            if (rank := xxh3_64_intdigest(last, _RANK_SEED)) in found:
                found[rank] = True
        return {d for rank, p, d in self._ranked if found[rank] or (last and p.startswith(last))}

    def _prune(self) -> None:
        self._ranked.sort()
        while self._ranked and self._bytes - len(self._ranked[-1][1]) >= self._size:
            self._bytes -= len(self._ranked.pop()[1])
        if self._ranked and self._bytes >= self._size:
            self._worst_rank = self._ranked[-1][0]


class ShardStatistics:
    """The uses of each id in training rows, the lengths of all rows, and some of the text."""

    def __init__(self, vocab_size: int) -> None:
        self._uses = np.zeros(vocab_size, np.int64)
        self._lengths = np.zeros((2, len(LENGTH_LIMITS)), np.int64)  # rows, and their ids
        self._held_out, self._training = Passages(KEPT_BYTES), Passages(KEPT_BYTES)
        self._held_out_rows = 0

    def add(self, split: str, texts: Ragged, rows: Ragged, messages: Array | None = None) -> None:
        """Count bin rows. `texts` are their documents, or for chat so many `messages` of each."""
        lengths = rows.lengths
        classes = np.searchsorted(LENGTH_LIMITS, lengths)
        np.add.at(self._lengths[0], classes, 1)
        np.add.at(self._lengths[1], classes, lengths)
        if split == "train":
            for start in range(0, len(rows.values), _STEP):
                uses = np.bincount(rows.values[start : start + _STEP])
                self._uses[: len(uses)] += uses
        else:
            self._held_out_rows += rows.rows
        # Training text is only wanted until enough is held out.
        if len(texts.values) and (split != "train" or self._held_out_rows < FEW_DOCUMENTS):
            passages = self._training if split == "train" else self._held_out
            pairs = zip(texts.views(), _document_hashes(texts, messages), strict=True)
            passages.offer((part, key) for text, key in pairs for part in cut(text))

    def merge(self, other: "ShardStatistics") -> None:
        """Add what another process found in other rows of the shard."""
        self._uses += other._uses
        self._lengths += other._lengths
        self._held_out_rows += other._held_out_rows
        self._held_out.merge(other._held_out)
        self._training.merge(other._training)

    def save(self, path: Path, **more: Array) -> None:
        """Write the statistics to one file, together with the arrays in `more`."""
        ids = np.flatnonzero(self._uses)
        more |= self._held_out.arrays("held_out")
        if self._held_out_rows < FEW_DOCUMENTS:
            more |= self._training.arrays("training")
        with atomic(path) as file:
            np.savez(
                file,
                ids=ids.astype(np.uint32),
                uses=self._uses[ids],
                lengths=self._lengths,
                held_out_rows=self._held_out_rows,
                **more,  # type: ignore[arg-type]
            )


class RegisterStatistics:
    """The statistics of a register's shards, added up one file at a time.

    The texts of its `sample` are read only if too few documents are held out.
    """

    def __init__(self, vocab_size: int, paths: Iterable[Path], sample: Iterable[Ragged]) -> None:
        self.uses = np.zeros(vocab_size, np.int64)
        self.lengths = np.zeros((2, len(LENGTH_LIMITS)), np.int64)
        measured, training, held_out = Passages(KEPT_BYTES), Passages(KEPT_BYTES), 0
        for path in paths:
            with np.load(path) as shard:
                self.uses[shard["ids"]] += shard["uses"]
                self.lengths += shard["lengths"]
                measured.load(shard, "held_out")
                if (held_out := held_out + shard["held_out_rows"]) < FEW_DOCUMENTS:
                    training.load(shard, "training")
        self.basis: Basis = "held_out" if held_out else "unsampled"
        if held_out < FEW_DOCUMENTS and (documents := set(training.kept()[2].tolist())):
            if (sampled := training.documents_in(sample)) < documents:
                self.basis = "unsampled"
                measured.merge(training, without=sampled)
            elif not held_out:
                self.basis, measured = "training", training
        _, self.passages, self.documents = measured.kept()

"""A pack's rows as NumPy arrays, for a training loop."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import TokenmillError
from tokenmill.results.pack import SplitReader
from tokenmill.storage.ragged import Ragged

IGNORE = -100  # the label that torch's cross-entropy and Hugging Face's models leave out

Arrays = dict[str, NDArray[np.int64]]


class Packed:
    """One rank's batches of a pack, in the pack's order: a sequence, with `len` and `[]`.

    `path` is a pack's folder, or its `validation` folder. A batch maps `input_ids`, `labels`
    and `position_ids` to arrays of `batch_size` rows, and `row` to those rows' numbers. Without
    a `batch_size` each item is a single row.

    Each step takes the next `world_size * batch_size` rows and gives every rank its slice.
    Rows too few for a last whole step are not given out. `state` comes from `state_after`,
    on any rank and with any earlier `world_size` and `batch_size`.

    Every row is checked before it is given out, and damage raises a `TokenmillError`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        batch_size: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        # NumPy's integers would end up in the state, which must be plain enough for JSON.
        rank, world_size = operator.index(rank), operator.index(world_size)
        batch_size = None if batch_size is None else operator.index(batch_size)
        if batch_size is not None and batch_size < 1:
            raise TokenmillError(f"batch_size must be at least 1, not {batch_size}.")
        if not 0 <= rank < world_size:
            raise TokenmillError(f"rank must be from 0 to world_size - 1: {rank} of {world_size}.")
        self._split = SplitReader(Path(path), ["input_ids", "assistant_masks", "seq_lengths"])
        description = self._split.description
        self.sequence_length: int = description.sequence_length
        self.vocab_size: int = description.vocab_size
        self.eos_id: int = description.eos_id
        self.pad_id: int = description.pad_id
        self.tokenizer_sha256: str = description.tokenizer_sha256
        self._single = batch_size is None
        self._size = batch_size or 1
        self._offset, self._step = rank * self._size, world_size * self._size
        self._start = 0 if state is None else self._resume(state)

    def __len__(self) -> int:
        return (self._split.rows - self._start) // self._step

    def __getitem__(self, index: int) -> Arrays:
        step = range(len(self))[operator.index(index)]
        first = self._start + step * self._step + self._offset
        batch = _batch(self._split.read(first, first + self._size), self.sequence_length)
        batch["row"] = np.arange(first, first + self._size, dtype=np.int64)
        return {name: array[0] for name, array in batch.items()} if self._single else batch

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.__getitem__, range(len(self)))

    @property
    def model_config(self) -> dict[str, Any]:
        """The vocabulary's size and special ids, as keywords for a config of `transformers`.

        `eos_token_id` has every token that ends a document or a reply, in a list if there are
        several. Without it, a model has the ids of its class's published tokenizer.
        """
        description = self._split.description
        if not (stops := description.stop_ids):
            raise TokenmillError(
                f"{self._split.folder} is from before Tokenmill 0.3, and does not say which tokens "
                "end a reply. Run its recipe again, or set the model's special ids yourself."
            )
        # Models never train the embedding of `pad_token_id`, so it must be no token of the text.
        only_pads = self.pad_id not in (*stops, description.bos_id)
        return {
            "vocab_size": self.vocab_size,
            "bos_token_id": description.bos_id,
            "eos_token_id": list(stops) if len(stops) > 1 else stops[0],
            "pad_token_id": self.pad_id if only_pads else None,
        }

    @staticmethod
    def collate(rows: Sequence[Arrays]) -> dict[str, Any]:
        """Return rows, or batches of them, as torch arguments for a model of `transformers`.

        No token then attends to another document, under eager, sdpa or flash attention.
        """
        import torch

        names = ("input_ids", "labels", "position_ids")
        arrays: dict[str, NDArray[Any]] = {
            name: np.vstack([row[name] for row in rows]) for name in names
        }
        # Flash attention reads the documents from `position_ids` only in a batch of one row.
        positions = arrays["position_ids"]
        edges = np.append(np.flatnonzero(positions == 0), positions.size).astype(np.int32)
        arrays |= {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges}
        longest = int(np.diff(edges).max())
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        # The other two read them from `position_ids` only if there is no cache.
        return tensors | {"max_length_q": longest, "max_length_k": longest, "use_cache": False}

    def state_after(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Return the state, the same on all ranks, that resumes with the step after this batch's.

        It follows from the batch, so it is right however far a `DataLoader` has read ahead.
        """
        last = int(batch["row"].max())
        step, place = divmod(last - self._start - self._offset, self._step)
        if not (0 <= step < len(self) and place < self._size):
            raise TokenmillError(f"Row {last:,} is not in one of this loader's batches.")
        return {"data": self._split.sha256, "row": self._start + (step + 1) * self._step}

    def _resume(self, state: Mapping[str, Any]) -> int:
        row = state.get("row")
        if "data" in state and state["data"] != self._split.sha256:
            raise TokenmillError(
                f"This state is from other data than {self._split.folder / self._split.name}. "
                "Resume with the pack and split that it was saved from, or start without it."
            )
        in_range = isinstance(row, int | np.integer) and 0 <= row <= self._split.rows
        if "data" not in state or not in_range:
            raise TokenmillError("This is not a state that `Packed.state_after` returned.")
        return int(state["row"])


def _batch(columns: dict[str, Ragged], length: int) -> Arrays:
    ids = columns["input_ids"].values.astype(np.int64)
    pieces = columns["seq_lengths"]
    # Each row's padding counts as one more piece, often an empty one.
    used = np.add.reduceat(pieces.values, pieces.offsets[:-1])
    sizes = np.insert(pieces.values, pieces.offsets[1:], length - used)
    starts = np.cumsum(sizes) - sizes
    positions = np.arange(len(ids), dtype=np.int64) - np.repeat(starts, sizes)

    labels = ids.copy()
    labels[starts[sizes > 0]] = IGNORE  # nothing before a piece's first token belongs to it
    if "assistant_masks" in columns:
        labels[columns["assistant_masks"].values == 0] = IGNORE
    for row in np.flatnonzero(used < length):
        labels[row * length + used[row] : (row + 1) * length] = IGNORE
    arrays = {"input_ids": ids, "labels": labels, "position_ids": positions}
    return {name: array.reshape(-1, length) for name, array in arrays.items()}

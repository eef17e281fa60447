"""The table of distinct pre-tokens that counting makes and training reads."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Ragged


class Counts(NamedTuple):
    """Row `i` of `words`, a pre-token's bytes, was seen `weights[i]` times.

    The order of the rows is an accident of threads and batches, and no result may depend on it.
    """

    words: Ragged
    weights: NDArray[np.int64]

    def save(self, path: Path) -> None:
        """Write the counts as three NumPy arrays in one file."""
        with atomic(path) as file:
            for array in (*self.words, self.weights):
                np.save(file, array, allow_pickle=False)

    @classmethod
    def load(cls, path: Path) -> "Counts":
        """Read a file that `save` wrote."""
        with path.open("rb") as file:
            values, offsets, weights = (np.load(file, allow_pickle=False) for _ in range(3))
        return cls(Ragged(values, offsets), weights)

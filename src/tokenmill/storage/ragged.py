"""Rows of different lengths, kept as one flat array and the offsets of the rows in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def id_dtype(vocab_size: int) -> np.dtype[np.unsignedinteger]:
    """Return the narrowest type that holds every id of such a vocabulary."""
    return np.dtype(np.uint16 if vocab_size <= 1 << 16 else np.uint32)


def offsets_of(lengths: ArrayLike) -> NDArray[np.int64]:
    """Return where each row of these lengths starts, and where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def to_arrow(values: Array) -> pa.Array:
    """Wrap an array for Arrow. `pa.array` would import pandas, and double the start-up time."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(array: pa.Array) -> Array:
    """View an Arrow array of integers without nulls, and do not import pandas for it."""
    return np.from_dlpack(array)


class Ragged(NamedTuple):
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. The offsets run from 0 to `len(values)`.

    Token ids travel this way, and so does text, as UTF-8 bytes.
    """

    values: Array
    offsets: NDArray[np.int64]

    @classmethod
    def from_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        """Make a row of each byte string."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.frombuffer(b"".join(rows), np.uint8), offsets_of(lengths))

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> "Ragged":
        """Make a row of each text's UTF-8."""
        return cls.from_bytes([text.encode() for text in texts])

    @classmethod
    def from_arrow(cls, array: pa.Array) -> "Ragged":
        """View a string, large_string or list array that has no nulls."""
        wide = pa.types.is_large_string(array.type) or pa.types.is_large_list(array.type)
        buffers = array.buffers()
        offsets = np.frombuffer(buffers[1], np.uint8)
        width = 8 if wide else 4
        offsets = offsets[array.offset * width : (array.offset + len(array) + 1) * width]
        bounds = offsets.view(f"<i{width}").astype(np.int64)
        if array.type.num_fields:
            values = to_numpy(array.values)
        else:
            values = np.frombuffer(buffers[2] or b"", np.uint8)
        return cls(values[bounds[0] : bounds[-1]], bounds - bounds[0])

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Join the rows of one or more parts."""
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of values in each row."""
        return np.diff(self.offsets)

    def row(self, index: int) -> Array:
        """Return a view of one row."""
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def slice(self, start: int, stop: int) -> "Ragged":
        """Return a view of the rows from `start` to before `stop`."""
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, indices: Array) -> "Ragged":
        """Return these rows, in this order. Neighbours are copied together."""
        if not len(indices):
            return self.slice(0, 0)
        starts, stops = self.offsets[indices], self.offsets[indices + 1]
        breaks = starts[1:] != stops[:-1]
        runs = zip(
            starts[np.append(True, breaks)].tolist(),
            stops[np.append(breaks, True)].tolist(),
            strict=True,
        )
        pieces = [self.values[start:stop] for start, stop in runs]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return Ragged(values, offsets_of(stops - starts))

    def views(self) -> list[memoryview]:
        """Return a view of each row."""
        view, offsets = self.values.data, self.offsets.tolist()
        return [view[offsets[index] : offsets[index + 1]] for index in range(self.rows)]

    def texts(self) -> list[str]:
        """Decode each row as UTF-8."""
        return [str(view, "utf-8") for view in self.views()]

    def to_strings(self) -> pa.Array:
        """View the rows as an Arrow array of strings."""
        buffers = [None, pa.py_buffer(self._narrow_offsets()), pa.py_buffer(self.values)]
        return pa.Array.from_buffers(pa.string(), self.rows, buffers)

    def to_lists(self, kind: pa.DataType | None = None) -> pa.Array:
        """View the rows as an Arrow array of lists. A cast to `kind` would import all of Arrow."""
        offsets = to_arrow(self._narrow_offsets())
        return pa.ListArray.from_arrays(offsets, to_arrow(self.values), kind)

    def _narrow_offsets(self) -> Array:
        if len(self.values) >= 2**31:
            raise OverflowError("an Arrow array with 32-bit offsets cannot hold these rows")
        return self.offsets.astype(np.int32)

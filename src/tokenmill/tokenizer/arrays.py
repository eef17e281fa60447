"""Between Python's values and arrays: texts and ids on the way in, model inputs on the way out."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged, offsets_of

INPUT_NAMES = ("input_ids", "attention_mask", "position_ids", "token_type_ids")
_BATCH = 1 << 22


def text_batches(texts: Iterable[str]) -> Iterator[Ragged]:
    """Yield the texts as UTF-8, in batches of about 4 MB."""
    if isinstance(texts, str | bytes):
        raise TypeError("expected several texts, not one: put it in a list")
    rows, size = [], 0
    for number, text in enumerate(texts):
        rows.append(utf8(text, f"Text {number}"))
        size += len(rows[-1]) + 64  # so that tiny texts fill a batch too
        if size >= _BATCH:
            yield Ragged.from_bytes(rows)
            rows, size = [], 0
    if rows:
        yield Ragged.from_bytes(rows)


def utf8(text: str, name: str = "The text") -> bytes:
    """Encode a user's text. An error calls it by `name`."""
    if not isinstance(text, str):
        raise TypeError(f"{name} is {type(text).__name__}, not str")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise TokenmillError(
            f"{name} has a lone surrogate at character {error.start}, so it is not valid Unicode. "
            "Decode its source with the right encoding."
        ) from None


def id_rows(rows: Iterable[Iterable[int]]) -> Ragged:
    """Convert a user's rows of integers to 64-bit ids."""
    arrays = [_ids(row) for row in rows]
    lengths = np.fromiter(map(len, arrays), np.int64)
    return Ragged(np.concatenate([np.zeros(0, np.int64), *arrays]), offsets_of(lengths))


def _ids(row: Iterable[int]) -> Array:
    if isinstance(row, np.ndarray) and row.ndim == 1 and np.can_cast(row.dtype, np.int64):
        return row.astype(np.int64, copy=False)
    try:
        return np.fromiter(map(operator.index, row), np.int64)
    except OverflowError:
        raise TokenmillError("An id is out of range: it does not fit in 64 bits.") from None


def without(ids: Ragged, unwanted: list[int]) -> Ragged:
    """Remove the `unwanted` ids from every row."""
    keep = ~np.isin(ids.values, unwanted)
    return Ragged(ids.values[keep], offsets_of(keep)[ids.offsets])


def replace_rows(whole: Ragged, rows: list[int], new: Ragged) -> Ragged:
    """Return `whole` with the rows of `new` in place of its `rows`."""
    order = np.arange(whole.rows)
    order[rows] = whole.rows + np.arange(len(rows))
    return Ragged.concatenate([whole, new]).take(order)


def padded(rows: list[list[int]], pad: int, *, left: bool) -> dict[str, Any]:
    """Return an int64 matrix for each of `INPUT_NAMES`. A row's first token has position 0."""
    ids = id_rows(rows)
    width = int(ids.lengths.max(initial=0))
    positions = np.tile(np.arange(width, dtype=np.int64), (len(rows), 1))
    if left:
        positions -= width - ids.lengths[:, None]
    mask = (positions >= 0) & (positions < ids.lengths[:, None])
    matrix = np.full(mask.shape, pad, np.int64)
    matrix[mask] = ids.values
    arrays = (matrix, mask.astype(np.int64), np.where(mask, positions, 0), np.zeros_like(matrix))
    return dict(zip(INPUT_NAMES, arrays, strict=True))

"""Which documents are held out. Only its text decides, so equal texts fall on one side."""

import math
from itertools import pairwise, repeat

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.storage.ragged import Array, Ragged


def hashes(batch: DocumentBatch, seed: int) -> Array:
    """Of each document's text; for a conversation, of its messages joined by newlines."""
    views = batch.texts.views()
    if batch.turns is not None:
        views = [memoryview(b"\n".join(views[a:b])) for a, b in pairwise(batch.turns.tolist())]
    return np.fromiter(map(xxh3_64_intdigest, views, repeat(seed)), np.uint64, len(views))


def is_held_out(text_hashes: Array, validation: float) -> Array:
    return text_hashes < np.uint64(math.ceil(validation * 2**64))


def texts_of(batch: DocumentBatch, chosen: Array) -> tuple[Ragged, Array]:
    """The texts or messages of the documents that a mask chooses, and the row of each."""
    rows = batch.rows
    if batch.turns is not None:
        messages = np.diff(batch.turns)
        chosen, rows = np.repeat(chosen, messages), np.repeat(rows, messages)
    return batch.texts.take(np.flatnonzero(chosen)), rows[chosen]

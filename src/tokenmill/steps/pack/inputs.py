"""Bins as a pack reads them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.steps.pack.documents import TAG, Documents
from tokenmill.steps.pack.keys import Keys, source_hash, splitmix
from tokenmill.steps.pack.specs import BinShard, ShardGroup
from tokenmill.storage.ragged import Ragged, to_numpy

# pyarrow decodes so many ids within the processor's cache, and a whole row group a third slower.
_CHUNK_IDS = 1 << 19


class BinChunk(NamedTuple):
    """Some rows of a shard's bins."""

    documents: Documents
    identities: Keys  # the hash from which a document's key in each epoch follows
    left_out: list[tuple[str, int, int]]  # source, row and tokens


def read_bins(root: Path, group: ShardGroup, shard: BinShard, split: str) -> Iterator[BinChunk]:
    longest = group.longest_chat if shard.chat and group.longest_chat else np.inf
    wanted = ["input_ids", "source", "row", *["assistant_masks"] * shard.chat]
    with pq.ParquetFile(root / shard.paths[split], read_dictionary=["source"]) as file:
        for columns in _batches(file, wanted):
            ids = Ragged.from_arrow(columns["input_ids"])
            masks = Ragged.from_arrow(columns["assistant_masks"]) if shard.chat else None
            names = columns["source"].dictionary.to_pylist()
            which = to_numpy(columns["source"].indices)

            tags = np.zeros(ids.rows, TAG)
            tags["source"] = np.array([shard.sources[name] for name in names])[which]
            tags["row"] = to_numpy(columns["row"])
            hashes = [source_hash(group.seed, shard.register, name) for name in names]
            identities = splitmix(np.array(hashes, np.uint64)[which], tags["row"])

            lengths = ids.lengths
            too_long = lengths > longest
            left_out = [
                (names[which[at]], int(tags["row"][at]), int(lengths[at]))
                for at in np.flatnonzero(too_long)
            ]
            kept = np.flatnonzero(~too_long & (lengths > 0))
            yield BinChunk(Documents(ids, masks, tags).take(kept), identities[kept], left_out)


def _batches(file: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = 1 + group.num_rows * _CHUNK_IDS // group.column(0).num_values
        yield from file.iter_batches(rows, [index], columns, use_threads=False)

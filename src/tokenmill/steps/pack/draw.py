"""Which documents a pack draws from the bins, and where in its stream each one goes.

Each register has an endless order: epoch by epoch, and within an epoch by a hashed key. The key
follows from the seed, the epoch and the document's register, source and row, and not from its ids
or its shard. So two tokenizers put the same documents in the same order. The hashes are part of
the pack's format.

A pack draws a range of that order. After some rows of another pack it starts from the beginning,
and a document that was seen `n` times sits out the first `n` epochs.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import xxhash
from msgspec import Struct
from numpy.typing import NDArray

from tokenmill.results.history import History
from tokenmill.steps.pack.plan import PackPlan, for_each_pack
from tokenmill.steps.pack.seen import count_seen, document_keys
from tokenmill.steps.pack.shuffle import (
    TAG,
    Partitioner,
    ScatterResult,
    TaggedIds,
    read_arrays,
    write_arrays,
)
from tokenmill.steps.pack.specs import BinShard, ScatterSpec, ShardGroup
from tokenmill.steps.pack.stored_bins import bins_to_read
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array, Ragged, to_numpy
from tokenmill.tasks import TaskContext, step

Keys = NDArray[np.uint64]
# By register: a number of times, and the tokens of the documents that were seen so often.
Sizes = dict[str, list[tuple[int, int]]]
_STEP = np.uint64(0x9E3779B97F4A7C15)


class Cursor(Struct, frozen=True):
    """A place in a register's endless order of documents: epoch by epoch, and in each by key."""

    epoch: int = 0
    key: int = 0


class Draw(Struct, frozen=True):
    """A register gives its documents from `start` up to, but not with, `stop`."""

    start: Cursor = Cursor()
    stop: Cursor = Cursor(epoch=1)
    earlier: int = 0  # the tokens that came before this pack
    # Where seen documents sit out: the tokens given when each epoch starts, and in all.
    edges: list[int] = []


def splitmix(states: Keys, counts: Array) -> Keys:
    """Return output number `counts` of SplitMix64 started at `states`. No two counts share one."""
    keys = states + (counts.astype(np.uint64) + np.uint64(1)) * _STEP
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def reached(keys: Keys, epoch: int, place: Cursor) -> NDArray[np.bool_]:
    """Tell whether each document stands at this place in its register's order, or after it."""
    return np.where(epoch == place.epoch, keys >= np.uint64(place.key), epoch > place.epoch)


def positions(keys: Keys, epoch: int, draw: Draw) -> NDArray[np.float64]:
    """Spread what a register gives, one epoch after another, evenly over the whole stream.

    Each step is exact or one IEEE operation, so every processor rounds it alike.
    """
    if draw.edges:
        # The keys that are left lie unevenly, so each pack hashes them again in its own way.
        again = splitmix(keys, np.array([draw.earlier])) >> np.uint64(11)
        low, high = draw.edges[epoch : epoch + 2]
        return (low + again.astype(np.float64) / 2.0**53 * (high - low)) / draw.edges[-1]
    start, stop = draw.start, draw.stop
    within = ((keys >> np.uint64(11)).astype(np.float64) - (start.key >> 11)) / 2.0**53
    span = stop.epoch - start.epoch + (stop.key - start.key) / 2**64
    spread: NDArray[np.float64] = (epoch - start.epoch + within) / span
    return spread


class BinChunk(NamedTuple):
    """Some rows of a shard's bins."""

    documents: TaggedIds
    identities: Keys  # the hash from which a document's key in each epoch follows
    left_out: list[tuple[str, int, int]]  # source, row and tokens


def _bin_files(context: TaskContext, group: ShardGroup, split: str) -> list[tuple[BinShard, Path]]:
    """The shards that the task reads in this split, each with its file."""
    files = zip(group.shards, bins_to_read(context, split), strict=True)
    return [(shard, path) for shard, path in files if split in shard.splits]


def _read_bins(path: Path, group: ShardGroup, shard: BinShard) -> Iterator[BinChunk]:
    """Read one file of bins by row group, without the conversations that are too long."""
    longest = group.longest_chat if shard.chat and group.longest_chat else np.inf
    wanted = ["input_ids", "source", "row", *(["assistant_masks"] if shard.chat else [])]
    with pq.ParquetFile(path, read_dictionary=["source"]) as file:
        for index in range(file.num_row_groups):
            table = file.read_row_group(index, wanted, use_threads=False)
            (columns,) = table.combine_chunks().to_batches()
            ids = Ragged.from_arrow(columns["input_ids"])
            masks = Ragged.from_arrow(columns["assistant_masks"]) if shard.chat else None
            names = columns["source"].dictionary.to_pylist()
            which = to_numpy(columns["source"].indices)

            tags = np.zeros(ids.rows, TAG)
            tags["source"] = np.array([shard.sources[name] for name in names])[which]
            tags["row"] = to_numpy(columns["row"])
            labels = (f"{shard.register}\0{name}".encode() for name in names)
            hashes = [xxhash.xxh3_64_intdigest(label, group.seed) for label in labels]
            identities = splitmix(np.array(hashes, np.uint64)[which], tags["row"])

            lengths = ids.lengths
            too_long = lengths > longest
            left_out = [
                (names[which[at]], int(tags["row"][at]), int(lengths[at]))
                for at in np.flatnonzero(too_long)
            ]
            kept = np.flatnonzero(~too_long & (lengths > 0))
            yield BinChunk(TaggedIds(ids, masks, tags).take(kept), identities[kept], left_out)


@step(for_each_pack(PackPlan.measures), stage="pack", version=2)
def measure_for_pack(context: TaskContext, spec: ShardGroup) -> Sizes:
    """Note each training document's hash and length, and how often the model has seen it."""
    chunks: Iterable[tuple[str, Keys, Array, Array]] = (
        (shard.register, identities, documents.ids.lengths.astype(np.int32), _keys_of(documents))
        for shard, path in _bin_files(context, spec, "train")
        for documents, identities, _ in _read_bins(path, spec, shard)
    )
    seen = context.input("seen")
    if seen and (chunks := list(chunks)):
        (history,) = context.results("seen", History)
        own = {(s.register, name): n for s in spec.shards for name, n in s.sources.items()}
        numbers = np.array([own.get((s.register, s.source), -1) for s in history.sources])
        counted = count_seen(seen, numbers, np.concatenate([keys for *_, keys in chunks]))
    sizes, at = {shard.register: Counter[int]() for shard in spec.shards}, 0
    with atomic(context.output("lengths")) as file:
        for register, identities, lengths, _ in chunks:
            times = counted[at : at + len(lengths)] if seen else np.zeros(len(lengths), np.uint16)
            at += len(lengths)
            write_arrays(file, np.array(register), identities, lengths, times)
            for count in np.unique(times).tolist():
                sizes[register][count] += int(lengths[times == count].sum())
    return {register: sorted(tokens.items()) for register, tokens in sizes.items()}


def _keys_of(documents: TaggedIds) -> Array:
    return document_keys(documents.tags["source"], documents.tags["row"])


def read_measured(path: Path) -> Iterator[list[Array]]:
    """Yield what `measure_for_pack` noted of each chunk: register, hashes, lengths and times."""
    with path.open("rb") as file:
        yield from read_arrays(file, 4)


@step(for_each_pack(PackPlan.scatters), stage="pack", version=2)
def scatter_pack(context: TaskContext, spec: ScatterSpec) -> dict[str, ScatterResult]:
    """Draw from some shards, and partition the documents into buckets: the shuffle's first pass."""
    paths = context.outputs("left_out")
    with atomic(paths[0]) if paths else nullcontext() as left_out:
        return {split: _scatter(context, spec, split, left_out) for split in spec.buckets}


def _scatter(
    context: TaskContext, spec: ScatterSpec, split: str, left_out: IO[bytes] | None
) -> ScatterResult:
    mixes = context.results("mix", dict[str, Draw])
    draws = mixes[0] if mixes and split == "train" else {}
    # The measuring task read the same chunks in the same order.
    noted = context.inputs("lengths") if split == "train" else []
    seen = (times for path in noted for *_, times in read_measured(path))
    registers: dict[str, Counter[str]] = {}
    with ExitStack() as stack:
        # A rule that was made before the inputs' sizes were known has spare files.
        paths, count = context.outputs(split), spec.buckets[split]
        for spare in paths[count:]:
            spare.parent.mkdir(parents=True, exist_ok=True)
            spare.touch()
        files = [stack.enter_context(atomic(path)) for path in paths[:count]]
        partitioner = Partitioner(files, np.arange(1, count) / count, spec.lookahead)
        for shard, path in _bin_files(context, spec.group, split):
            counts = registers.setdefault(shard.register, Counter())
            for chunk in _read_bins(path, spec.group, shard):
                counts.update(available=chunk.documents.tokens, left_out=len(chunk.left_out))
                if left_out:
                    left_out.writelines(_lines(chunk, shard.register, split))
                for drawn in _draw(chunk, draws.get(shard.register, Draw()), next(seen, 0)):
                    counts.update(documents=drawn.rows, tokens=drawn.tokens)
                    partitioner.add(
                        _with_masks(drawn) if spec.masks else drawn._replace(masks=None)
                    )
        partitioner.flush()
    sizes = [(documents, tokens) for documents, tokens in partitioner.sizes.tolist()]
    return ScatterResult({name: dict(each) for name, each in registers.items()}, sizes)


def _lines(chunk: BinChunk, register: str, split: str) -> Iterator[bytes]:
    for source, row, tokens in chunk.left_out:
        entry = {"register": register, "source": source, "row": row, "split": split}
        yield json.dumps(entry | {"tokens": tokens}, ensure_ascii=False).encode() + b"\n"


def _draw(chunk: BinChunk, draw: Draw, times: Array | int) -> Iterator[TaggedIds]:
    """Yield each document once for every epoch that it is in, with its position."""
    for epoch in range(draw.start.epoch, draw.stop.epoch + (1 if draw.stop.key else 0)):
        keys = splitmix(chunk.identities, np.array([epoch]))
        kept = reached(keys, epoch, draw.start) & ~reached(keys, epoch, draw.stop)
        kept &= times <= epoch
        drawn = chunk.documents.take(np.flatnonzero(kept))
        drawn.tags["epoch"] = epoch
        drawn.tags["position"] = positions(keys[kept], epoch, draw)
        if drawn.rows:
            yield drawn


def _with_masks(documents: TaggedIds) -> TaggedIds:
    """Beside conversations, plain text is trained on in full."""
    if documents.masks is not None:
        return documents
    ones = Ragged(np.ones(documents.tokens, np.uint8), documents.ids.offsets)
    return documents._replace(masks=ones)

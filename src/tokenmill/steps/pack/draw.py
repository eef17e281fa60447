"""Which documents a pack draws from the bins, and where in its stream each one goes.

Each register has an endless order: epoch by epoch, and within an epoch by a hashed key. The key
follows from the seed, the epoch and the document's register, source and row, and not from its ids
or its shard. So two tokenizers put the same documents in the same order. The hashes are part of
the pack's format.
"""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from tokenmill.errors import TokenmillError
from tokenmill.steps.pack import limits, shuffle, specs
from tokenmill.steps.pack.plan import PackPlan, for_each_pack
from tokenmill.steps.pack.shuffle import TAG, DocumentBatch, read_arrays, write_arrays
from tokenmill.steps.pack.specs import (
    BinShard,
    Draw,
    MixSpec,
    Place,
    RegisterCounts,
    ScatterResult,
    ScatterSpec,
    ShardGroup,
)
from tokenmill.storage.files import atomic
from tokenmill.storage.ragged import Array, Ragged, to_numpy
from tokenmill.tasks import TaskContext, step

Keys = NDArray[np.uint64]
_STEP = np.uint64(0x9E3779B97F4A7C15)

# pyarrow decodes so many ids within the processor's cache, and a whole row group a third slower.
_CHUNK_IDS = 1 << 19

# The search for a cut first counts the tokens by so many leading bits of their key.
_BITS = 16


def source_hash(seed: int, register: str, source: str) -> int:
    """The state from which the keys of one source's documents follow."""
    return xxhash.xxh3_64_intdigest(f"{register}\0{source}".encode(), seed)


def splitmix(states: Keys, counts: Array) -> Keys:
    """Output number `counts` of SplitMix64 started at `states`; no two counts share one."""
    keys = states + (counts.astype(np.uint64) + np.uint64(1)) * _STEP
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def reached(keys: Keys, epochs: Array, place: Place) -> NDArray[np.bool_]:
    """Whether each document stands at this place in its register's order, or after it."""
    return np.where(epochs == place.epoch, keys >= np.uint64(place.key), epochs > place.epoch)


def positions(keys: Keys, epochs: Array, draw: Draw) -> NDArray[np.float64]:
    """Spread what a register gives, one epoch after another, evenly over the whole stream.

    Each step is exact or one IEEE operation, so every processor rounds it alike.
    """
    start, stop = draw.start, draw.stop
    within = ((keys >> np.uint64(11)).astype(np.float64) - (start.key >> 11)) / 2.0**53
    span = stop.epoch - start.epoch + (stop.key - start.key) / 2**64
    spread: NDArray[np.float64] = (epochs - start.epoch + within) / span
    return spread


class BinChunk(NamedTuple):
    """Some rows of a shard's bins."""

    documents: DocumentBatch
    identities: Keys  # the hash from which a document's key in each epoch follows
    left_out: list[tuple[str, int, int]]  # source, row and tokens


def _bin_files(context: TaskContext, group: ShardGroup, split: str) -> list[tuple[BinShard, Path]]:
    """The shards that the task reads in this split, each with its file."""
    files = zip(group.shards, context.inputs(split), strict=True)
    return [(shard, path) for shard, path in files if split in shard.splits]


def _read_bins(path: Path, group: ShardGroup, shard: BinShard) -> Iterator[BinChunk]:
    """Read one file of bins in chunks, without the conversations that are too long."""
    longest = group.longest_chat if shard.chat and group.longest_chat else np.inf
    wanted = ["input_ids", "source", "row", *["assistant_masks"] * shard.chat]
    with pq.ParquetFile(path, read_dictionary=["source"]) as file:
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
            yield BinChunk(DocumentBatch(ids, masks, tags).take(kept), identities[kept], left_out)


def _batches(file: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = 1 + group.num_rows * _CHUNK_IDS // group.column(0).num_values
        yield from file.iter_batches(rows, [index], columns, use_threads=False)


@step(for_each_pack(PackPlan.measures), stage="pack", version=1)
def measure_for_pack(context: TaskContext, spec: ShardGroup) -> dict[str, int]:
    """Note each training document's hash and length; return the tokens of each register."""
    tokens = dict.fromkeys((shard.register for shard in spec.shards), 0)
    with atomic(context.output("lengths")) as file:
        for shard, path in _bin_files(context, spec, "train"):
            for documents, identities, _ in _read_bins(path, spec, shard):
                lengths = documents.ids.lengths.astype(np.int32)
                write_arrays(file, np.array(shard.register), identities, lengths)
                tokens[shard.register] += documents.tokens
    return tokens


@step(for_each_pack(PackPlan.mixes), stage="pack", version=1)
def mix_pack(context: TaskContext, spec: MixSpec) -> dict[str, Draw]:
    """Find where in its order each register starts and stops."""
    orders: dict[str, _Order] = {}
    measured = context.results("sizes", dict[str, int])
    for path, sizes in zip(context.inputs("lengths"), measured, strict=True):
        for register, tokens in sizes.items():
            orders.setdefault(register, _Order(register)).add(path, tokens)
    starts = {name: _start(context, spec, name) for name in orders}
    earlier = {name: order.tokens_before(starts[name]) for name, order in orders.items()}
    quotas = _quotas(spec, {name: order.size for name, order in orders.items()}, earlier)
    for name, quota in quotas.items():
        limits.check_epochs(spec.pack, name, earlier[name] + quota, orders[name].size)
    # A result in S3 has no limit, and each job keeps only its own files on a disk.
    if not context.store.in_s3:
        folders = [
            context.inputs("lengths")[0].parents[1],
            context.store.root / specs.folder(spec.pack),
        ]
        needed = spec.footprint.bytes(sum(quotas.values()))
        limits.check_disk(spec.pack, needed, limits.room_to_write(folders))
    draws = {}
    for name, order in orders.items():
        stop = order.place_after(earlier[name] + quotas[name]) if name in quotas else starts[name]
        draws[name] = Draw(starts[name], stop, earlier[name])
    return draws


def _start(context: TaskContext, spec: MixSpec, register: str) -> Place:
    if register not in spec.continues:
        return Place()
    task = spec.continues[register]
    return (context.result(task, dict[str, Draw])[register] if task else Draw()).stop


def _quotas(spec: MixSpec, sizes: dict[str, int], earlier: dict[str, int]) -> dict[str, int]:
    """The tokens that each register is to give."""
    named = spec.weights or {register: size for register, size in sizes.items() if size}
    for register in named or sizes:
        if not sizes[register]:
            raise TokenmillError(
                f"pack.{spec.pack}: the register `{register}` has no training document that "
                "this pack can hold. Take it out of `mix`, or check its files and, for chat "
                "in `fit` mode, `sequence_length`."
            )
    # Through `str`, so that 0.1 and 0.3 mean just what 1 and 3 do.
    weights = {register: Fraction(str(weight)) for register, weight in named.items()}
    if spec.tokens is not None:
        unit = Fraction(spec.tokens) / sum(weights.values())
    else:
        unseen = {name: left for name in weights if (left := sizes[name] - earlier[name]) > 0}
        if unseen and not spec.weights:
            return unseen
        if spent := weights.keys() - unseen.keys():
            raise TokenmillError(
                f"pack.{spec.pack}: the packs before it have drawn all of `{min(spent)}`. "
                "Give them fewer `tokens`, or give this one `tokens` to go on into repeats."
            )
        unit = min(unseen[register] / weight for register, weight in weights.items())
    return {register: math.ceil(unit * weight) for register, weight in weights.items()}


class _Order:
    """One register's endless order of documents, read from the files of their lengths."""

    def __init__(self, register: str) -> None:
        self._register = register
        self._paths: list[Path] = []
        self.size = 0  # the tokens of one epoch

    def add(self, path: Path, tokens: int) -> None:
        self._paths.append(path)
        self.size += tokens

    def tokens_before(self, place: Place) -> int:
        keys = _keys(self._paths, self._register, place.epoch) if place.key else ()
        within = sum(int(lengths[some < np.uint64(place.key)].sum()) for some, lengths in keys)
        return place.epoch * self.size + within

    def place_after(self, tokens: int) -> Place:
        """The first place that has at least so many tokens before it."""
        epoch, rest = divmod(tokens, self.size)
        key = _cut(partial(_keys, self._paths, self._register, epoch), rest) if rest else 0
        return Place(epoch + 1) if key is None else Place(epoch, key)


def _keys(paths: list[Path], register: str, epoch: int) -> Iterator[tuple[Keys, Array]]:
    for path in paths:
        with path.open("rb") as file:
            for name, identities, lengths in read_arrays(file, 3):
                if name == register:
                    yield splitmix(identities, np.array([epoch])), lengths


def _cut(read: Callable[[], Iterator[tuple[Keys, Array]]], tokens: int) -> int | None:
    """The lowest key that has at least `tokens` tokens before it, if there is one."""
    shift = np.uint64(64 - _BITS)
    histogram = np.zeros(1 << _BITS, np.int64)
    for keys, lengths in read():
        np.add.at(histogram, keys >> shift, lengths.astype(np.int64))
    # The key lies in the bar where the sum reaches `tokens`, or opens the next one in use.
    first = int(np.searchsorted(np.cumsum(histogram), tokens))
    last = first + int(np.flatnonzero(histogram[first:])[:2].max())
    near: list[tuple[int, int]] = []
    for keys, lengths in read():
        chosen = (keys >> shift >= first) & (keys >> shift <= last)
        near += zip(keys[chosen].tolist(), lengths[chosen].tolist(), strict=True)
    before = int(histogram[:first].sum())
    for key, length in sorted(near):
        if before >= tokens:
            return key
        before += length
    return None


@step(for_each_pack(PackPlan.scatters), stage="pack", version=1)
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
    registers: dict[str, RegisterCounts] = {}
    with ExitStack() as stack:
        # A rule that was made before the inputs' sizes were known has spare files.
        paths, count = context.outputs(split), spec.buckets[split]
        for spare in paths[count:]:
            spare.parent.mkdir(parents=True, exist_ok=True)
            spare.touch()
        files = [stack.enter_context(atomic(path)) for path in paths[:count]]
        partitioner = shuffle.Partitioner(files, shuffle.edges(len(files)), spec.lookahead)
        for shard, path in _bin_files(context, spec.group, split):
            counts = registers.setdefault(shard.register, RegisterCounts())
            for chunk in _read_bins(path, spec.group, shard):
                counts.available += chunk.documents.tokens
                counts.left_out += len(chunk.left_out)
                if left_out:
                    left_out.writelines(_lines(chunk, shard.register, split))
                for drawn in _draw(chunk, draws.get(shard.register, Draw())):
                    counts.documents += drawn.rows
                    counts.tokens += drawn.tokens
                    partitioner.add(
                        _with_masks(drawn) if spec.masks else drawn._replace(masks=None)
                    )
        partitioner.flush()
    return ScatterResult(registers, partitioner.sizes)


def _lines(chunk: BinChunk, register: str, split: str) -> Iterator[bytes]:
    for source, row, tokens in chunk.left_out:
        entry = {"register": register, "source": source, "row": row, "split": split}
        yield json.dumps(entry | {"tokens": tokens}, ensure_ascii=False).encode() + b"\n"


def _draw(chunk: BinChunk, draw: Draw) -> Iterator[DocumentBatch]:
    """Each document once for every epoch that it is in, with its position."""
    documents = chunk.documents
    if not documents.rows:
        return
    # A tiny register may be repeated very often, so several epochs go at once.
    step = max(1, limits.PARTITION_MEMORY // documents.memory)
    end = draw.stop.epoch + bool(draw.stop.key)
    for first in range(draw.start.epoch, end, step):
        some = np.arange(first, min(first + step, end))
        epochs = np.repeat(some, documents.rows)
        indices = np.tile(np.arange(documents.rows), len(some))
        keys = splitmix(chunk.identities[indices], epochs)
        kept = reached(keys, epochs, draw.start) & ~reached(keys, epochs, draw.stop)
        drawn = documents.take(indices[kept])
        drawn.tags["epoch"] = epochs[kept]
        drawn.tags["position"] = positions(keys[kept], epochs[kept], draw)
        if drawn.rows:
            yield drawn


def _with_masks(documents: DocumentBatch) -> DocumentBatch:
    """Beside conversations, plain text is trained on in full."""
    if documents.masks is not None:
        return documents
    ones = Ragged(np.ones(documents.tokens, np.uint8), documents.ids.offsets)
    return documents._replace(masks=ones)

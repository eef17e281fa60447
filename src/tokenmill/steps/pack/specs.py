"""What the plan tells each of a pack's tasks."""

from msgspec import Struct

from tokenmill.settings.packs import (
    Mode,
)
from tokenmill.steps.pack import limits


class BinShard(Struct, frozen=True):
    """One shard of bins that a task reads."""

    register: str
    chat: bool
    splits: tuple[str, ...]  # those that the task reads
    sources: dict[str, int]  # each source's number in the pack's `sources.json`


class ShardGroup(Struct, frozen=True):
    """The shards that one task reads."""

    shards: list[BinShard]
    seed: int
    longest_chat: int | None  # a longer conversation is left out


class TrainedRegister(Struct, frozen=True):
    """What identifies the sources of a register."""

    reading: str
    hashed_by: dict[str, str]  # the task that finds each source's sha256


class SeenSpec(Struct, frozen=True):
    """Where the model stands before a pack."""

    stored: str | None  # the earlier pack's folder, unless the recipe makes that pack
    rows: int | None
    trained: dict[str, TrainedRegister]
    resting: list[str]  # the recipe's other registers


class MixSpec(Struct, frozen=True):
    """What decides how much each register gives."""

    weights: dict[str, float]  # empty: each register by its size
    tokens: int | None
    # For each register that the chain has drawn from: the task that says how far, or None if
    # that pack took all of it once.
    continues: dict[str, str | None]
    skips_seen: bool  # whether the list of seen documents takes the place of `continues`
    footprint: limits.Footprint


class ScatterSpec(Struct, frozen=True):
    """What a task of the shuffle's first pass reads, and what it adds to the buckets."""

    group: ShardGroup
    masks: bool
    lookahead: int
    buckets: dict[str, int]  # how many each split has


class PackRowSpec(Struct, frozen=True):
    """How a bucket's documents become rows."""

    sequence_length: int
    mode: Mode
    masks: bool


class DescribeSpec(Struct, frozen=True):
    """What a pack's small files and stats say beside the counts."""

    pack: str
    rows: PackRowSpec  # of the training split
    sources: list[tuple[str, str]]  # register and source
    trained: dict[str, TrainedRegister]
    in_chain: bool  # whether it has an `after`

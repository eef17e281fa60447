"""What a pack's tasks are told, and what they tell each other."""

from msgspec import Struct

from tokenmill.settings.packs import Mode
from tokenmill.steps.pack.limits import Footprint


def folder(pack: str) -> str:
    """A pack's folder, below the result."""
    return f"packed/{pack}"


class BinShard(Struct, frozen=True):
    """One shard of bins."""

    register: str
    chat: bool
    splits: tuple[str, ...]  # those that the task reads
    sources: dict[str, int]  # each source's number in the pack's `sources.json`


class ShardGroup(Struct, frozen=True):
    """The shards that one task reads."""

    shards: list[BinShard]
    seed: int
    longest_chat: int | None  # a longer conversation is left out


class MixSpec(Struct, frozen=True):
    """What decides how much each register gives."""

    pack: str
    weights: dict[str, float]  # empty: each register by its size
    tokens: int | None
    # For each register that the chain has drawn from: the task that says how far, or None if
    # that pack took all of it once.
    continues: dict[str, str | None]
    footprint: Footprint


class Place(Struct, frozen=True):
    """A place in a register's endless order of documents: epoch by epoch, and in each by key."""

    epoch: int = 0
    key: int = 0


class Draw(Struct, frozen=True):
    """A register gives its documents from `start` up to, but not with, `stop`."""

    start: Place = Place()
    stop: Place = Place(epoch=1)
    earlier: int = 0  # the tokens before `start`


class ScatterSpec(Struct, frozen=True):
    """What a task of the shuffle's first pass reads, and what it adds to the buckets."""

    group: ShardGroup
    masks: bool
    lookahead: int
    buckets: dict[str, int]  # how many each split has


class RegisterCounts(Struct):
    """One register's part in one split."""

    documents: int = 0  # drawn, each repeat counted
    tokens: int = 0
    available: int = 0  # the tokens of one epoch
    left_out: int = 0  # conversations


class BucketSize(Struct):
    """What a bucket holds, without its lookahead."""

    documents: int = 0
    tokens: int = 0


class ScatterResult(Struct):
    """One split's share of a scattering task's result."""

    registers: dict[str, RegisterCounts]
    buckets: list[BucketSize]


class Bucket(Struct, frozen=True):
    """Part `number` of the `count` into which the shuffle cuts one split's stream."""

    pack: str
    split: str
    number: int
    count: int

    @property
    def name(self) -> str:
        """The stem of the bucket's files."""
        return f"{self.number:05d}"


class WriteSpec(Struct, frozen=True):
    """Which bucket a task sorts, and how it makes rows of it."""

    bucket: Bucket
    sequence_length: int
    mode: Mode
    masks: bool


class DescribeSpec(Struct, frozen=True):
    """What a pack's small files and stats say beside the counts."""

    pack: str
    sequence_length: int
    mode: Mode
    sources: list[tuple[str, str]]  # register and source
    splits: tuple[str, ...]
    in_chain: bool  # whether it has an `after`

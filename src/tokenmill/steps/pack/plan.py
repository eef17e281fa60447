"""A pack's tasks. They sort its documents on disk, by a hash, in two passes.

list           only with `after`: the documents that the model has seen before
measure, mix   only where a register may give part of an epoch: find where it starts and stops
scatter        each job reads some shards and partitions their documents into the buckets
write          each job sorts one bucket, a part of the stream, and writes it as one file
describe       what a trainer needs beside the rows, and the stats
"""

import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cache
from itertools import combinations

from tokenmill.corpus.stamps import local_source
from tokenmill.errors import listing
from tokenmill.layout import Layout, Shard, unpacked_size
from tokenmill.results.history import reading
from tokenmill.results.pack import DESCRIPTION
from tokenmill.settings import Settings
from tokenmill.settings.packs import (
    After,
    Pack,
    chain,
    pack_mode,
    packed_registers,
    stored_pack,
    trained_registers,
)
from tokenmill.steps.pack import limits
from tokenmill.steps.pack.specs import (
    BinShard,
    DescribeSpec,
    MixSpec,
    PackRowSpec,
    ScatterSpec,
    SeenSpec,
    ShardGroup,
    TrainedRegister,
)
from tokenmill.steps.shard_inputs import hashing_task
from tokenmill.storage.ragged import id_dtype
from tokenmill.tasks import Task

BYTES_PER_TOKEN = 4  # a guess that only sizes files and jobs
# Every scattering job writes to every bucket, so past these limits jobs grow instead.
MAX_GROUPS, MAX_BUCKETS = 64, 200
# An uncompressed file of text gives fewer ids than this for each byte, control ids included.
MAX_IDS_PER_BYTE = 4
MEM_MB = 1000
TOKENS_PER_SECOND = 20_000_000


@cache
def pack_plans(layout: Layout) -> list["PackPlan"]:
    """Plan each pack once, and refuse those that the settings show to be past a limit."""
    layout.warnings += replay_warnings(layout.settings)
    plans = [PackPlan(layout, name) for name in layout.settings.pack]
    needed = {
        plan.name: plan.footprint.bytes(plan.pack.tokens, len(plan.pack.export))
        for plan in plans
        if plan.pack.tokens
    }
    if needed and layout.root:
        room = limits.room_to_plan(layout.root / "packed")
        limits.check_disk(max(needed, key=needed.__getitem__), sum(needed.values()), room)
    return plans


def drops_conversations(name: str, settings: Settings) -> bool:
    """Tell whether a pack leaves out the conversations that do not fit in a row."""
    pack, registers = settings.pack[name], settings.registers
    has_chat = any(registers[key].kind == "chat" for key in packed_registers(pack, registers))
    return has_chat and pack_mode(pack, registers, "validation") == "fit"


def for_each_pack(tasks: Callable[["PackPlan"], Iterable[Task]]) -> Callable[[Layout], list[Task]]:
    """Make a step's plan from a function that gives one pack's tasks."""
    return lambda layout: [task for plan in pack_plans(layout) for task in tasks(plan)]


def seconds(tokens: int) -> int:
    """Guess the processor time of a task on so many tokens."""
    return 1 + tokens // TOKENS_PER_SECOND


class PackPlan:
    """One pack's groups of shards, its buckets, and the tasks between them."""

    def __init__(self, layout: Layout, name: str) -> None:
        self.layout, self.name = layout, name
        self.pack = layout.settings.pack[name]
        registers = layout.settings.registers
        self.registers = trained_registers(self.pack, registers)
        everything = packed_registers(self.pack, registers)
        held_out = everything[len(self.registers) :]
        has_chat = any(registers[key].kind == "chat" for key in everything)
        self._masks = has_chat and self.pack.masks
        self._drops = drops_conversations(name, layout.settings)
        trained = [shard for key in self.registers for shard in layout.shards[key]]
        held = [shard for key in held_out for shard in layout.shards[key]]
        groups = _groups(trained + held, layout.settings.bins.shard_size)
        self._groups = {f"{number:05d}": shards for number, shards in enumerate(groups)}
        self._scatters = [f"scatter_pack_{name}/{group}" for group in self._groups]
        self._sources = [(key, source.name) for key in everything for source in layout.sources[key]]
        self._numbers = {source: number for number, source in enumerate(self._sources)}
        # The estimated tokens of each split that the pack has.
        self.tokens = {"train": _train_tokens(self.pack, trained)}
        if layout.settings.has_validation:
            share = Fraction(layout.settings.validation)
            self.tokens["validation"] = int(_tokens(trained) * share) + _tokens(held)
        self.buckets = {
            split: _parts(tokens * BYTES_PER_TOKEN, layout.settings.bins.shard_size, MAX_BUCKETS)
            for split, tokens in self.tokens.items()
        }
        self.footprint = limits.Footprint(
            id_bytes=id_dtype(layout.vocab_size).itemsize,
            masks=self._masks,
            jobs=len(self._groups),
            buckets=self.buckets["train"],
            lookahead=self.pack.sequence_length if self._row_spec("train").mode == "concat" else 0,
        )
        # Very long rows multiply the buckets' size, which the mixing task holds against the disk.
        long_rows = self.footprint.buckets * self.footprint.lookahead > limits.PARTITION_MEMORY
        self._mixes = _needs_mixing(self.pack) or long_rows
        self._mixing_tasks = [f"mix_pack/{name}"] if self._mixes else []
        self._listing_tasks = [f"list_seen/{name}"] if self.pack.after else []
        # After whole packs of this recipe, a place in each register's order says what was seen.
        packs = layout.settings.pack
        self._skips_seen = any(isinstance(packs[each].after, After) for each in chain(name, packs))
        self._trained = {
            key: TrainedRegister(
                reading(registers[key]),
                {
                    s.name: hashing_task(shard)
                    for shard in layout.shards[key]
                    for s in shard.sources
                },
            )
            for key in self.registers
        }
        self._hashing_tasks = list(dict.fromkeys(map(hashing_task, trained)))
        self._check_epochs()

    def _check_epochs(self) -> None:
        """Refuse too many repeats, where the sizes of the input files bound the tokens."""
        weights = {name: Fraction(weight) for name, weight in self.pack.mix.items()}
        shares = [([name], weight / sum(weights.values())) for name, weight in weights.items()]
        for names, share in shares or [(self.registers, Fraction(1))]:
            sources = [source for name in names for source in self.layout.sources[name]]
            size = sum(source.size for source in sources)
            # Compression, or a chat template, can hide any number of tokens in a byte.
            plain = not any(self.layout.shards[name][0].chat for name in names)
            if size and plain and size == sum(map(unpacked_size, sources)):
                tokens = math.ceil(share * (self.pack.tokens or 0))
                limits.check_epochs(self.name, listing(names, 5), tokens, MAX_IDS_PER_BYTE * size)

    def _row_spec(self, split: str) -> PackRowSpec:
        mode = pack_mode(self.pack, self.layout.settings.registers, split)
        return PackRowSpec(self.pack.sequence_length, mode, self._masks)

    def _group(self, shards: list[Shard], splits: list[str]) -> tuple[ShardGroup, list[str]]:
        """Return the shards that have rows for these splits, and the tasks that write them."""
        read, tasks = [], []
        for shard in shards:
            trained = shard.register in self.registers
            if own := tuple(split for split in splits if trained or split == "validation"):
                sources = {s.name: self._numbers[shard.register, s.name] for s in shard.sources}
                read.append(BinShard(shard.register, shard.chat, own, sources))
                tasks.append(shard.task)
        seed = self.layout.settings.seed if self.pack.seed is None else self.pack.seed
        return ShardGroup(read, seed, self.pack.sequence_length if self._drops else None), tasks

    def _continues(self) -> dict[str, str | None]:
        """For each register, the mixing task of the last pack before this one that has it."""
        settings = self.layout.settings
        return {
            register: f"mix_pack/{name}" if _needs_mixing(settings.pack[name]) else None
            for name in reversed(chain(self.name, settings.pack)[1:])
            for register in trained_registers(settings.pack[name], settings.registers)
            if register in self.registers and not self._skips_seen
        }

    def _files(self, split: str) -> list[str]:
        """The tasks that write a split's rows."""
        return [f"write_pack/{self.name}/{split}/{n:05d}" for n in range(self.buckets[split])]

    def listers(self) -> Iterator[Task]:
        """Plan the task that lists the documents which came before this pack."""
        if not (after := self.pack.follows):
            return
        settings = self.layout.settings
        stored = stored_pack(self.name, settings.pack)
        resting = [key for key in settings.registers if key not in self.registers]
        task = Task(
            wildcards={"pack": self.name},
            spec=SeenSpec(str(stored) if stored else None, after.rows, self._trained, resting),
            needs={"hashes": self._hashing_tasks},
            seconds=seconds(sum(map(_tokens, self._groups.values())) // 100),
        )
        if stored:
            task.sources["stored"] = [local_source(DESCRIPTION, stored / DESCRIPTION)]
        else:
            task.needs["rows"] = PackPlan(self.layout, after.pack)._files("train")
        yield task

    def measures(self) -> Iterator[Task]:
        """Plan a task for each group of shards, to note its documents' keys and lengths."""
        for number, shards in self._groups.items() if self._mixes else ():
            group, tasks = self._group(shards, ["train"])
            yield Task(
                wildcards={"pack": self.name, "group": number},
                spec=group,
                needs={"bins": tasks, "seen": self._listing_tasks if self._skips_seen else []},
                # It holds about 60 bytes for each of its documents, if it counts the seen ones.
                mem_mb=500 + (_tokens(shards) // 5_000_000 if self._skips_seen else 0),
                seconds=seconds(_tokens(shards)),
            )

    def mixes(self) -> Iterator[Task]:
        """Plan the task that finds where each register starts and stops."""
        if self._mixes:
            continues = self._continues()
            yield Task(
                wildcards={"pack": self.name},
                spec=MixSpec(
                    self.pack.mix, self.pack.tokens, continues, self._skips_seen, self.footprint
                ),
                needs={
                    "sizes": [f"measure_for_pack/{self.name}/{g}" for g in self._groups],
                    "earlier": sorted(set(filter(None, continues.values()))),
                },
                seconds=seconds(sum(map(_tokens, self._groups.values())) // 500),
            )

    def scatters(self) -> Iterator[Task]:
        """Plan a task for each group of shards, to partition its documents into the buckets."""
        for number, shards in self._groups.items():
            group, tasks = self._group(shards, list(self.buckets))
            seen = [f"measure_for_pack/{self.name}/{number}"] if self._skips_seen else []
            yield Task(
                rule=f"scatter_pack_{self.name}",
                wildcards={"group": number},
                spec=ScatterSpec(group, self._masks, self.footprint.lookahead, self.buckets),
                needs={"bins": tasks, "mix": self._mixing_tasks, "seen": seen},
                mem_mb=MEM_MB,
                seconds=seconds(max(_tokens(shards), self.tokens["train"] // len(self._groups))),
            )

    def bucket_tasks(
        self, split: str, spec: object, rule: str = "", **wildcards: str
    ) -> Iterator[Task]:
        """Plan a task for each bucket of a split, which sorts that bucket."""
        tokens = self.tokens[split] // self.buckets[split]
        for number in range(self.buckets[split]):
            yield Task(
                rule=rule,
                wildcards=wildcards | {"split": split, "bucket": f"{number:05d}"},
                spec=spec,
                needs={"counts": self._scatters},
                mem_mb=MEM_MB,
                seconds=seconds(tokens),
                size=tokens * BYTES_PER_TOKEN,
            )

    def writers(self) -> Iterator[Task]:
        """Plan a task for each bucket, to write its rows."""
        for split in self.buckets:
            yield from self.bucket_tasks(split, self._row_spec(split), pack=self.name)

    def describers(self) -> Iterator[Task]:
        """Plan the task that writes the pack's small files and stats."""
        rows, in_chain = self._row_spec("train"), self.pack.after is not None
        needs = {"counts": self._scatters, "mix": self._mixing_tasks, "seen": self._listing_tasks}
        files = {split: self._files(split) for split in self.buckets}
        yield Task(
            rule=f"describe_pack_{self.name}",
            spec=DescribeSpec(self.name, rows, self._sources, self._trained, in_chain),
            needs={**needs, **files, "hashes": self._hashing_tasks},
        )


def _needs_mixing(pack: Pack) -> bool:
    """Tell whether a pack is anything but every document of its registers once."""
    return pack.tokens is not None or len(pack.mix) > 1 or pack.after is not None


def _tokens(shards: list[Shard]) -> int:
    return sum(shard.size for shard in shards) // BYTES_PER_TOKEN


def _train_tokens(pack: Pack, shards: list[Shard]) -> int:
    if pack.tokens is not None:
        return pack.tokens
    if not pack.mix:
        return _tokens(shards)
    weights = {register: Fraction(weight) for register, weight in pack.mix.items()}
    scarcest = min(
        _tokens([shard for shard in shards if shard.register == register]) / weight
        for register, weight in weights.items()
    )
    return int(scarcest * sum(weights.values()))


def _parts(size: int, part_size: int, most: int) -> int:
    return max(1, min(most, -(-size // max(1, part_size))))


def _groups(shards: list[Shard], shard_size: int) -> list[list[Shard]]:
    """Cut the shards into consecutive groups of about equal size."""
    total = sum(shard.size for shard in shards)
    count = _parts(total, shard_size, MAX_GROUPS)
    groups: dict[int, list[Shard]] = {}
    before = 0
    for shard in shards:
        groups.setdefault((before + shard.size // 2) * count // (total + 1), []).append(shard)
        before += shard.size
    return list(groups.values())


def replay_warnings(settings: Settings) -> Iterator[str]:
    """Warn of each pack that starts a register just as a pack of another chain does."""
    packs, warned = settings.pack, set()
    started = {name: _started_registers(name, settings) for name in packs}
    for first, second in combinations(packs, 2):
        apart = chain(first, packs)[-1] != chain(second, packs)[-1]
        shared = started[first] & started[second]
        if apart and shared and packs[first].seed == packs[second].seed and second not in warned:
            warned.add(second)
            yield (
                f"pack.{first} and pack.{second} draw the same documents of "
                f"{listing(sorted(shared), 5)} in the same order. If one model trains on both, "
                "give the later pack `after`. If not, give one a `seed` of its own."
            )


def _started_registers(name: str, settings: Settings) -> set[str]:
    """The registers that this pack is the first of its chain to draw from."""
    names = chain(name, settings.pack)
    if stored_pack(names[-1], settings.pack):
        return set()
    packs = (settings.pack[each] for each in names)
    own, *earlier = (set(trained_registers(pack, settings.registers)) for pack in packs)
    return own.difference(*earlier)

"""How a task gets the documents of one shard. A large file is cut into parts, and hashed apart."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.readers.read import cut
from tokenmill.corpus.selection import Selection, held_out_registers
from tokenmill.corpus.source import Part, ReadOptions, Source
from tokenmill.corpus.stamps import is_local
from tokenmill.layout import WORK, Layout, Shard
from tokenmill.settings.types import MB
from tokenmill.shards import stem
from tokenmill.steps.select.held_out import held_out_input
from tokenmill.tasks import Task, TaskContext, step

_SPOOL = WORK + "/spools/{register}/{file}.spool"
_COPY_LIST = WORK + "/copies/{folder}/{register}/{shard}.parquet"


class ShardSpec(Struct, frozen=True):
    selection: Selection
    part: int

    @classmethod
    def of(cls, layout: Layout, shard: Shard, *, keep: bool = False) -> "ShardSpec":
        return cls(layout.selection(shard.register, keep=keep), shard.part)

    def stream(self, context: TaskContext, **options: Any) -> DocumentStream:
        """The documents of a task that `shard_task` planned."""
        parts = context.results("parts", list[Part])
        options.setdefault("held_out_index", next(iter(context.inputs("held_out")), None))
        return DocumentStream(
            self.selection,
            context.corpus,
            part=(parts[0][self.part], context.inputs("spool")[0]) if parts else None,
            removed=context.inputs("removed"),
            copy_list=next(iter(context.outputs("copy_list")), None),
            advance=context.advance,
            **options,
        )


def shard_task(layout: Layout, shard: Shard, **fields: Any) -> Task:
    """A task that reads this shard. `fields` are the rest of it."""
    task = Task(
        sources=sources_of(layout, shard.register, shard.sources), size=shard.size, **fields
    )
    if shard.has_bins and _bins_drop_copies(layout):
        task.inputs = {**task.inputs, "held_out": held_out_input(layout, shard.register)}
        task.outputs = {**task.outputs, "copy_list": [_COPY_LIST]}
    if shard.parts > 1:
        register, file = _wildcards(shard)
        task.inputs = {**task.inputs, "spool": [_SPOOL.format(register=register, file=file)]}
        task.needs = {**task.needs, "parts": [f"cut_input/{register}/{file}"]}
    return task


def sources_of(
    layout: Layout, register: str, corpus: Sequence[Source] | None = None
) -> dict[str, Sequence[Source]]:
    """The files of a register, or some of them, and the lists that its `where` names."""
    return {"corpus": corpus or layout.sources[register], "lists": layout.lists.get(register, ())}


def removed_lists(layout: Layout, shards: Iterable[Shard]) -> list[str]:
    return [shard.removed for shard in shards if shard.has_bins and layout.settings.selects]


def copy_lists(layout: Layout) -> list[str]:
    """Return the lists in which the bins' tasks name the copies of held-out documents."""
    return [
        _COPY_LIST.format(folder=shard.wildcards[0], register=shard.register, shard=shard.name)
        for shard in (layout.all_shards if _bins_drop_copies(layout) else ())
        if shard.has_bins
    ]


def _bins_drop_copies(layout: Layout) -> bool:
    """With `dedup` or `decontaminate`, the pass ahead of the bins has found those copies."""
    return not layout.settings.selects and bool(held_out_registers(layout.settings))


def hashing_task(shard: Shard) -> str:
    """The task that finds the sha256 of the shard's sources."""
    rule = "hash_input" if is_local(shard.sources[0]) else "cut_input"
    return shard.task if shard.parts == 1 else "/".join((rule, *_wildcards(shard)))


class Cut(Struct, frozen=True):
    options: ReadOptions
    parts: int


def _wildcards(shard: Shard) -> tuple[str, str]:
    return shard.register, stem(shard.sources[0])


def _large_files(layout: Layout) -> Iterator[tuple[Shard, dict[str, Any]]]:
    """The first part of each, with the fields that both of its tasks share."""
    for shard in layout.all_shards:
        if shard.parts > 1 and shard.part == 0:
            seconds = 1 + shard.size * shard.parts // (200 * MB)
            yield shard, {"wildcards": _wildcards(shard), "seconds": seconds}


def plan_cuts(layout: Layout) -> Iterator[Task]:
    for shard, fields in _large_files(layout):
        spec = Cut(layout.selection(shard.register, keep=True).options, shard.parts)
        sources = sources_of(layout, shard.register, shard.sources)
        yield Task(spec=spec, sources=sources, outputs={"spool": [_SPOOL]}, **fields)


@step(plan_cuts, stage="bins", version=2, wildcards=("register", "file"))
def cut_input(context: TaskContext, spec: Cut) -> list[Part]:
    if not is_local(context.corpus[0]):
        # Here, so that one download serves both.
        context.hash_corpus(context.task.wildcards[0])
    return cut(context.corpus[0], spec.options, spec.parts, context.output("spool"))


def plan_hashes(layout: Layout) -> Iterator[Task]:
    for shard, fields in _large_files(layout):
        if is_local(shard.sources[0]):
            yield Task(spec=shard.register, sources={"corpus": shard.sources}, mem_mb=200, **fields)


@step(plan_hashes, stage="bins", version=1, wildcards=("register", "file"))
def hash_input(context: TaskContext, spec: str) -> None:
    """A task of its own, so that the parts need not wait for it."""
    context.hash_corpus(spec)

"""How a task gets the documents of one shard. A large file is cut into parts, and hashed apart."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.readers.read import cut
from tokenmill.corpus.source import Part, ReadOptions, Selection, Source, held_out_registers
from tokenmill.corpus.stamps import is_local
from tokenmill.layout import Layout, Shard, stem
from tokenmill.settings import Settings
from tokenmill.settings.types import MB
from tokenmill.tasks import Task, TaskContext, step

_QUALITY_MB = 200  # for Numba, and the n-grams of a long document


class ShardSpec(Struct, frozen=True):
    """Which rows of a shard's files a task reads."""

    selection: Selection
    part: int

    @classmethod
    def of(cls, layout: Layout, shard: Shard, *, keep: bool = False) -> "ShardSpec":
        """Describe a shard. With `keep`, its documents come with the fields of that setting."""
        return cls(layout.selection(shard.register, keep=keep), shard.part)

    def stream(self, context: TaskContext, **options: Any) -> DocumentStream:
        """Return the documents of a task that `shard_task` planned."""
        parts = context.results("parts", list[Part])
        options.setdefault("held_out_index", context.input("held_out"))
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
    """Return a task that reads this shard. `fields` are the rest of it."""
    task = Task(
        sources=sources_of(layout, shard.register, shard.sources), size=shard.size, **fields
    )
    if layout.selection(shard.register).quality:
        task.uses_numba = True
        task.seconds += 1 + shard.size / (70 * MB)
        task.mem_mb, task.thread_mb = task.mem_mb + _QUALITY_MB, task.thread_mb + _QUALITY_MB
    if shard.parts > 1:
        task.needs = {**task.needs, "parts": [_file_task("cut_input", shard)]}
    return task


def sources_of(
    layout: Layout, register: str, corpus: Sequence[Source] | None = None
) -> dict[str, Sequence[Source]]:
    """Return the files of a register, or some of them, and the lists that its `where` names."""
    return {"corpus": corpus or layout.sources[register], "lists": layout.lists.get(register, ())}


def removal_tasks(layout: Layout, shards: Sequence[Shard]) -> list[str]:
    """Return the tasks that tell a reader of these shards which rows to leave out.

    If the recipe `selects`, those are the shards' lists of removed rows. Otherwise the
    reader itself drops the copies of held-out documents, and needs only their hashes.
    """
    settings = layout.settings
    if settings.selects:
        return [f"list_removed/{s.register}/{s.name}" for s in shards if loses_rows(settings, s)]
    trains = any(settings.registers[shard.register].use == "train" for shard in shards)
    return ["hash_held_out"] if trains and held_out_registers(settings) else []


def loses_rows(settings: Settings, shard: Shard) -> bool:
    """Tell whether a shard gets a list of removed rows. Evaluation rows are only taken down."""
    return settings.selects and (shard.has_bins or bool(settings.takedown))


def hashing_task(shard: Shard) -> str:
    """Return the task that finds the sha256 of the shard's sources."""
    rule = "hash_input" if is_local(shard.sources[0]) else "cut_input"
    return shard.task if shard.parts == 1 else _file_task(rule, shard)


class CutSpec(Struct, frozen=True):
    """How a large file is read, and into how many parts it is cut."""

    options: ReadOptions
    parts: int


def _file_task(rule: str, shard: Shard) -> str:
    return f"{rule}/{shard.register}/{stem(shard.sources[0])}"


def _large_files(layout: Layout) -> Iterator[tuple[Shard, dict[str, Any]]]:
    """Yield the first part of each cut file, with the fields that both of its tasks share."""
    for shard in layout.all_shards:
        if shard.parts > 1 and shard.part == 0:
            seconds = 1 + shard.size * shard.parts // (200 * MB)
            wildcards = {"register": shard.register, "file": stem(shard.sources[0])}
            yield shard, {"wildcards": wildcards, "seconds": seconds}


def plan_cuts(layout: Layout) -> Iterator[Task]:
    """Plan a task for each file that makes several shards."""
    settings = layout.settings
    for shard, fields in _large_files(layout):
        keep = tuple(dict.fromkeys(filter(None, (*settings.keep, settings.dedup_within))))
        spec = CutSpec(Selection.of(shard.register, settings, keep).options, shard.parts)
        sources = sources_of(layout, shard.register, shard.sources)
        yield Task(spec=spec, sources=sources, **fields)


@step(plan_cuts, stage="bins", version=4)
def cut_input(context: TaskContext, spec: CutSpec) -> list[Part]:
    """Find where each part of a large file starts, spooling the file if need be."""
    if not is_local(context.corpus[0]):
        # Here, so that one download serves both.
        context.hash_corpus()
    return cut(context.corpus[0], spec.options, spec.parts, context.output("spool"))


def plan_hashes(layout: Layout) -> Iterator[Task]:
    """Plan a task for each local file that makes several shards."""
    for shard, fields in _large_files(layout):
        if is_local(shard.sources[0]):
            yield Task(sources={"corpus": shard.sources}, mem_mb=200, **fields)


@step(plan_hashes, stage="bins", version=1)
def hash_input(context: TaskContext, spec: None) -> None:
    """Hash a large file in a task of its own, so that the parts need not wait for it."""
    context.hash_corpus()

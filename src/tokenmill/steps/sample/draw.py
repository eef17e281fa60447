"""Drawing one register's sample: texts in the chosen order, up to the budget."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct

from tokenmill.corpus.documents import DocumentFilter, Documents, DocumentStream, texts_of
from tokenmill.corpus.selection import Selection
from tokenmill.layout import Layout
from tokenmill.process_pool import ProcessPool
from tokenmill.settings.types import MB
from tokenmill.settings.units import show_size
from tokenmill.steps.sample.conversations import ConversationFilter
from tokenmill.steps.sample.hashed import in_hashed_order
from tokenmill.steps.shard_inputs import removal_tasks, sources_of
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.storage.tables import SAMPLE, repeated, write_table
from tokenmill.tasks import Task, TaskContext, step

# This many processes parse as quickly as one thread can read, write or hash the sample.
_MOST_PROCESSES = {"text": 8, "chat": 16}


class Spec(Struct, frozen=True):
    """The register, its bytes in the sample, and whether `sample.order` is `hashed`."""

    selection: Selection
    budget: int
    hashed: bool
    conversations: ConversationFilter | None = None


class SampleResult(Struct):
    """What the task `draw_sample/<register>` returns."""

    bytes: int
    texts: int


def sample_task(register: str) -> str:
    """Return the id of the task that draws this register's sample."""
    return f"draw_sample/{register}"


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each register that has a budget."""
    settings = layout.settings
    hashed = settings.sample.order == "hashed"
    for name, budget in settings.sampled.items():
        kept = min(budget, layout.size(name))
        size = layout.size(name) if hashed else kept
        yield Task(
            wildcards={"register": name},
            spec=Spec(layout.selection(name), budget, hashed, ConversationFilter.of(layout, name)),
            sources=sources_of(layout, name),
            needs={"removals": removal_tasks(layout, layout.shards[name])},
            most_threads=min(1 + size // (16 * MB), _MOST_PROCESSES[settings.registers[name].kind]),
            thread_mb=100,
            mem_mb=400 + (kept // MB if hashed else 0),
            seconds=0.05 + size / (150 * MB),
            size=size,
        )


@step(plan, stage="sample", version=2)
def draw_sample(context: TaskContext, spec: Spec) -> SampleResult:
    """Write a register's training texts in the chosen order, up to its budget."""
    path = context.output("sample")
    stream = DocumentStream(
        spec.selection,
        context.corpus,
        removed=context.inputs("removed"),
        held_out_index=context.input("held_out"),
        advance=context.advance,
    )
    taken = SampleResult(0, 0)
    with (
        ProcessPool[DocumentFilter](spec.conversations, context.threads) as pool,
        # Compressing and decompressing the sample would take a sixth of the time to the tokenizer.
        write_table(path, SAMPLE, compress=False, threads=context.threads) as table,
    ):
        offers = (
            in_hashed_order(
                stream, pool, spec.budget, spec.selection.seed, context.store.work.local
            )
            if spec.hashed
            else _in_sorted_order(stream.texts(pool))
        )
        for offered, sources, rows in offers:
            room = spec.budget - taken.bytes
            texts = _within(offered, room)
            kept = np.flatnonzero(texts.lengths)
            table.write(texts.take(kept), sources.take(kept), rows[kept])
            taken = SampleResult(taken.bytes + len(texts.values), taken.texts + len(kept))
            if len(offered.values) >= room:
                context.corpus_used = None if spec.hashed else len(stream.fates)
                break
        else:
            name = spec.selection.register
            context.warnings.append(
                f"{name} has only {show_size(taken.bytes)} for its budget of "
                f"{show_size(spec.budget)}. Add text, or lower `registers.{name}.budget`."
            )
    context.tables[path] = table
    return taken


def _in_sorted_order(stream: Iterable[Documents]) -> Iterator[tuple[Ragged, Ragged, Array]]:
    for source, batch, held_out in stream:
        texts, rows = texts_of(batch, ~held_out)
        yield texts, repeated(source, texts.rows), rows


def _within(texts: Ragged, room: int) -> Ragged:
    """Cut the texts after the last whole character that fits. Those after it become empty."""
    if len(texts.values) <= room:
        return texts
    while texts.values[room] & 0xC0 == 0x80:
        room -= 1
    return Ragged(texts.values[:room], np.minimum(texts.offsets, room))

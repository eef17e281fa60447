"""Hashing the validation and evaluation registers, so that their copies stay out of training."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.removed import DIGEST, HeldOutIndex, digests
from tokenmill.corpus.source import Selection, Source, held_out_registers
from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.settings.types import MB
from tokenmill.tasks import Task, TaskContext, step

# The registers that a task reads whole, each with the number of its sources.
Registers = list[tuple[Selection, int]]


def registers_and_sources(
    layout: Layout, names: list[str]
) -> tuple[Registers, dict[str, list[Source]]]:
    """Return what `read_registers` needs in the spec and in the sources of a task."""
    registers = [(layout.selection(name), len(layout.sources[name])) for name in names]
    return registers, {
        "corpus": [source for name in names for source in layout.sources[name]],
        "lists": [source for name in names for source in layout.lists.get(name, ())],
    }


def source_names(context: TaskContext, registers: Registers) -> list[tuple[str, str]]:
    """Return the register and the name of each of the task's sources."""
    owners = [selection.register for selection, count in registers for _ in range(count)]
    return [(owner, source.name) for owner, source in zip(owners, context.corpus, strict=True)]


def read_registers(
    context: TaskContext, registers: Registers
) -> Iterator[tuple[int, DocumentBatch]]:
    """Yield the registers' documents, each batch with its source's index in `source_names`."""
    numbers = {name: number for number, name in enumerate(source_names(context, registers))}
    corpus = iter(context.corpus)
    for selection, count in registers:
        for source, batch, _ in DocumentStream(selection, list(islice(corpus, count))):
            yield numbers[selection.register, source], batch


def lists_copies(settings: Settings) -> bool:
    """Tell whether the bins' tasks drop held-out copies, as no pass ahead of them finds those."""
    return not settings.selects and bool(held_out_registers(settings))


def plan(layout: Layout) -> Iterator[Task]:
    """Plan one task, if the bins' own tasks drop the copies of held-out documents."""
    if lists_copies(layout.settings):
        names = held_out_registers(layout.settings)
        registers, sources = registers_and_sources(layout, names)
        size = sum(map(layout.size, names))
        yield Task(
            spec=registers,
            sources={**sources},
            # Sorting takes about 100 bytes a document, and few documents are shorter than that.
            mem_mb=400 + min(size // MB, 8000),
            seconds=0.05 + size / (400 * MB),
        )


@step(plan, stage="select", version=1)
def hash_held_out(context: TaskContext, spec: Registers) -> None:
    """Write the digest and the position of every held-out document."""
    parts = [(np.empty(0, DIGEST), np.empty(0, np.int32), np.empty(0, np.int64))]
    for number, batch in read_registers(context, spec):
        parts.append((digests(batch), np.full(len(batch.rows), number, np.int32), batch.rows))
    hashes, numbers, rows = map(np.concatenate, zip(*parts, strict=True))
    index = HeldOutIndex(context.output("held_out"))
    index.save(hashes, source_names(context, spec), numbers, rows)

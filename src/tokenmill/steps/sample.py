"""Drawing each register's share of the text that the tokenizer is trained on.

Texts come in the order of their files, or in that of their hashes, until the budget is full.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.documents import (
    DocumentFilter,
    Documents,
    DocumentStream,
    text_hashes,
    texts_of,
)
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.corpus.source import Selection
from tokenmill.layout import Layout
from tokenmill.process_pool import ProcessPool
from tokenmill.settings.chat import is_learned
from tokenmill.settings.types import MB, show_size
from tokenmill.steps.shard_inputs import removal_tasks, sources_of
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.storage.tables import SAMPLE, repeated, write_table
from tokenmill.tasks import Task, TaskContext, step

if TYPE_CHECKING:
    from tokenmill.chat.rendering import TemplateFormatter


class ConversationFilter(Struct, frozen=True, dict=True):
    """Keeps out of the sample the conversations that the bins will leave out.

    Those have nothing to learn, or the chat template refuses them. Telling them takes the special
    tokens but not the vocabulary, so it can be done before training.
    """

    learned_roles: dict[str, bool] = {}  # each with whether any text follows its messages
    template: str | None = None
    added_tokens: list[dict[str, Any]] = []
    named_tokens: dict[str, str] = {}

    @classmethod
    def of(cls, layout: Layout, register: str) -> "ConversationFilter | None":
        """Return the filter for this register, or None if it holds plain text."""
        # The imports are here and below so that the sample of plain text does not pay for them.
        from tokenmill.chat import saved
        from tokenmill.steps.tokenize.checks import planned_definition

        settings = layout.settings
        if settings.registers[register].kind != "chat":
            return None
        definition = planned_definition(layout)
        chat = saved.resolve(definition, settings.chat)
        if not isinstance(chat, str):
            learned = (role for role in sorted(chat) if is_learned(role, chat[role]))
            return cls({role: bool(chat[role].after) for role in learned})
        marker = settings.registers[register].marker
        template = saved.training_template(chat, definition, settings.tokenizer.bos, marker)
        # The real ids make no difference here, and would tie the sample to `vocab_size`.
        added = [
            {"content": token, "id": index, "special": token in definition.specials}
            for index, token in enumerate(definition.added)
        ]
        return cls({}, template, added, definition.named)

    def __call__(self, batch: DocumentBatch) -> Array:
        """Return for each conversation whether the bins will have it."""
        return np.fromiter(map(self._stays, batch.conversations), bool, len(batch.rows))

    def _stays(self, conversation: Conversation) -> bool:
        if self.template is None:
            return any(
                message["content"] or self.learned_roles[message["role"]]
                for index, message in enumerate(conversation.messages)
                if message["role"] in self.learned_roles and index not in conversation.muted
            )
        try:
            learned = self._formatter.render(conversation).learned
        except BadRow:
            return False
        return learned[::2] != learned[1::2]  # Some range has an end that is not its start.

    @cached_property
    def _formatter(self) -> "TemplateFormatter":
        from tokenmill.chat.messages import MessageAdapter
        from tokenmill.chat.rendering import TemplateFormatter
        from tokenmill.chat.template import Template
        from tokenmill.tokenizer.definition import Definition

        names = self.named_tokens
        eos, pad, bos = (names.get(f"{name}_token") for name in ("eos", "pad", "bos"))
        definition = Definition({"added_tokens": self.added_tokens}, eos, pad, bos, names)
        return TemplateFormatter(MessageAdapter(Template(self.template or "", names)), definition)


# This many processes parse as quickly as one thread can read, write or hash the sample.
_MOST_PROCESSES = {"text": 8, "chat": 16}


class SampleSpec(Struct, frozen=True):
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
        chat_filter = ConversationFilter.of(layout, name)
        yield Task(
            wildcards={"register": name},
            spec=SampleSpec(layout.selection(name), budget, hashed, chat_filter),
            sources=sources_of(layout, name),
            needs={"removals": removal_tasks(layout, layout.shards[name])},
            most_threads=min(1 + size // (16 * MB), _MOST_PROCESSES[settings.registers[name].kind]),
            thread_mb=100,
            mem_mb=400 + (kept // MB if hashed else 0),
            seconds=0.05 + size / (150 * MB),
            size=size,
        )


@step(plan, stage="sample", version=2)
def draw_sample(context: TaskContext, spec: SampleSpec) -> SampleResult:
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


# `check` is a second hash, which tells apart different texts that share the first.
_ENTRY = np.dtype(
    [("hash", "u8"), ("check", "u8")]
    + [(name, "i8") for name in ("size", "source", "row", "start", "stop")]
)
_BATCH_BYTES = 4 << 20


def in_hashed_order(
    stream: DocumentStream, pool: ProcessPool[DocumentFilter], budget: int, seed: int, folder: Path
) -> Iterator[tuple[Ragged, Ragged, Array]]:
    """Yield the training texts with the lowest hashes, with the source and the row of each."""
    # The scratch file is beside the results, because /tmp is often small or held in memory.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        lowest = _Lowest(budget, seed + 1, scratch)
        for _, batch, held_out in stream.texts(pool):
            lowest.offer(batch, ~held_out, len(stream.fates) - 1)
        entries = lowest.prune()
        scratch.flush()
        names = Ragged.from_texts(list(stream.fates))
        steps = np.cumsum(entries["size"]) // _BATCH_BYTES
        for some in np.split(entries, np.flatnonzero(np.diff(steps)) + 1):
            yield _fetch(some, scratch, names)


class _Lowest:
    """The distinct documents with the lowest hashes so far, enough of them to fill the budget.

    Their texts wait in a scratch file. Memory holds a small entry for each, and those that can no
    longer be among the lowest are dropped as reading goes on.
    """

    def __init__(self, budget: int, seed: int, scratch: IO[bytes]) -> None:
        self._budget, self._seed, self._scratch = budget, seed, scratch
        self._entries: list[Array] = [np.empty(0, _ENTRY)]
        self._added = 0
        self._ceiling = np.uint64(2**64 - 1)

    def offer(self, batch: DocumentBatch, training: Array, source: int) -> None:
        """Take in those documents of the mask `training` that may still be among the lowest."""
        keys = text_hashes(batch, self._seed)
        wanted = (keys <= self._ceiling) & training
        found = [
            self._keep(batch, document, keys[document], source)
            for document in np.flatnonzero(wanted).tolist()
        ]
        if found:
            self._entries.append(np.array(found, _ENTRY))
            self._added += int(self._entries[-1]["size"].sum())
        if self._added > self._budget // 2:
            self.prune()

    def prune(self) -> Array:
        """Sort the entries, and keep the first of equal texts, up to the one past the budget."""
        entries = np.concatenate(self._entries)
        entries = entries[np.lexsort((entries["check"], entries["hash"]))]
        identity = entries[["hash", "check"]]
        entries = np.append(entries[:1], entries[1:][identity[1:] != identity[:-1]])
        last = int(np.searchsorted(np.cumsum(entries["size"]), self._budget))
        if last < len(entries):
            self._ceiling = entries["hash"][last]
        self._entries, self._added = [entries[: last + 1]], 0
        return self._entries[0]

    def _keep(self, batch: DocumentBatch, index: int, key: int, source: int) -> tuple[int, ...]:
        first, last = (index, index + 1) if batch.turns is None else batch.turns[index : index + 2]
        texts = batch.texts.slice(first, last)
        data = msgspec.msgpack.encode(texts.views())
        start = self._scratch.tell()
        stop = start + self._scratch.write(data)
        row = int(batch.rows[index])
        return key, xxh3_64_intdigest(data), len(texts.values), source, row, start, stop


def _fetch(entries: Array, scratch: IO[bytes], names: Ragged) -> tuple[Ragged, Ragged, Array]:
    documents = [
        msgspec.msgpack.decode(os.pread(scratch.fileno(), stop - start, start))
        for start, stop in entries[["start", "stop"]].tolist()
    ]
    each = np.repeat(entries, list(map(len, documents)))
    texts = Ragged.from_bytes([text for document in documents for text in document])
    return texts, names.take(each["source"]), each["row"]

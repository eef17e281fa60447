"""Tokenizing one shard into its train and validation files, and counting what went where."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import BinaryIO

import msgspec
from msgspec import Struct

from tokenmill.corpus.batch import Rejected
from tokenmill.corpus.source import Selection, Source
from tokenmill.corpus.stamps import is_local
from tokenmill.layout import Layout, ShardResult
from tokenmill.process_pool import ProcessPool
from tokenmill.settings.selection import kept_column
from tokenmill.settings.types import MB, SPLITS
from tokenmill.steps.shard_inputs import ShardSpec, removal_tasks, shard_task
from tokenmill.steps.tokenize.checks import planned_definition
from tokenmill.steps.tokenize.rows import Refusal, RowMaker, RowSpec, ShardCounts, SplitEncoder
from tokenmill.storage.files import atomic, join_files, sha256_file
from tokenmill.storage.tables import bin_schema, write_table
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.route import encoder_cost

# Small files wait for each other, since a batch costs a millisecond however small it is.
_LEAST_BYTES = 1 << 20
# All but encoding: seconds to start, and bytes a second.
_TEXT, _ROLES, _TEMPLATE = (0.05, 150 * MB), (0.35, 35 * MB), (0.35, 15 * MB)
# One thread stores the ids of so much text a second, which further processes cannot hurry.
_STORING_RATE = 200 * MB
_MOST_WAITING = 100_000
_PRELOADED: dict[tuple[str, ...], Encoder] = {}


class TokenizeSpec(Struct, frozen=True):
    """Which documents a task reads, and how they become rows."""

    shard: ShardSpec
    rows: RowSpec


def plan(layout: Layout) -> Iterator[Task]:
    """Plan one task for each shard, with its threads, memory and time."""
    settings = layout.settings
    definition = planned_definition(layout)
    specs = {name: RowSpec.of(settings, name, definition) for name in settings.registers}
    costs = {
        chat: encoder_cost(definition, settings.engine, vocab_size=layout.vocab_size, spans=chat)
        for chat in {shard.chat for shard in layout.all_shards}
    }
    for shard in layout.all_shards:
        cost, chat = costs[shard.chat], specs[shard.register].chat
        start, rate = _TEXT if chat is None else _TEMPLATE if isinstance(chat, str) else _ROLES
        seconds = start + shard.size * (1 / cost.bytes_per_second + 1 / rate)
        yield shard_task(
            layout,
            shard,
            rule=shard.task.partition("/")[0],
            wildcards=shard.wildcards,
            spec=TokenizeSpec(ShardSpec.of(layout, shard, keep=True), specs[shard.register]),
            needs={"removals": removal_tasks(layout, [shard])},
            most_threads=1 + int(seconds / max(cost.start_seconds, shard.size / _STORING_RATE)),
            thread_mb=cost.mem_mb,
            mem_mb=cost.mem_mb + min(100 + 8 * shard.size // MB, 500),
            seconds=seconds,
            uses_numba=cost.uses_numba,
        )


def _preload(context: TaskContext) -> None:
    """Build the encoder once for all shards. Each job's fork gets an unused copy of it."""
    if (key := _encoder_key(context)) not in _PRELOADED:
        _PRELOADED.clear()
        _PRELOADED[key] = _new_encoder(context).built()


def _encoder_key(context: TaskContext) -> tuple[str, ...]:
    return context.engine, *map(sha256_file, context.inputs("tokenizer"))


def _new_encoder(context: TaskContext) -> Encoder:
    return Encoder(Definition.load(context.inputs("tokenizer")[0].parent), context.engine)


@step(plan, stage="bins", version=7, preload=_preload)
def tokenize(context: TaskContext, spec: TokenizeSpec) -> ShardResult:
    """Write one shard's bins, statistics and list of bad rows."""
    preloaded = _PRELOADED.pop(_encoder_key(context), None)
    maker = RowMaker(preloaded or _new_encoder(context), spec.rows)
    kept = map(kept_column, spec.shard.selection.keep)
    schema = bin_schema(maker.encoder.dtype, masks=spec.rows.chat is not None, kept=list(kept))
    paths = {split: path for split in SPLITS for path in context.outputs(split)}
    with ExitStack() as stack:
        encoder = SplitEncoder(maker, has_bins=bool(paths))
        pool = stack.enter_context(ProcessPool(encoder, context.threads))
        for path in paths.values():
            table = write_table(path, schema, threads=context.threads)
            context.tables[path] = stack.enter_context(table)
        listings = [stack.enter_context(atomic(path)) for path in context.outputs("rejected")]
        _hash_inputs(context, stack)
        bad_rows = BadRows(spec.shard.selection, context.corpus, listings)
        stream = spec.shard.stream(context, on_rejected=bad_rows.add)
        for splits, refusals in stream.map(pool, SplitEncoder.encode, _LEAST_BYTES):
            bad_rows.refuse(refusals, stream.fates)
            bad_rows.flush()
            for split, (ids, others) in splits.items():
                context.tables[paths[split]].write(ids, *others)
        bad_rows.flush()
        # Before the files get their names: a failed audit must leave no bin behind.
        counts = pool.each(SplitEncoder.finish)
    whole = ShardCounts.of(counts)
    whole.statistics.save(context.output("statistics"), **stream.sketches())
    engine, reason = maker.encoder.engine, maker.encoder.reason
    return ShardResult(
        whole.splits,
        {source: dict(+fates) for source, fates in stream.fates.items()},
        f"{engine} ({reason})" if reason else engine,
        whole.lost,
        stream.failed_counts(),
    )


def _hash_inputs(context: TaskContext, stack: ExitStack) -> None:
    """Hash the inputs, in a thread if possible. A file that the lock refuses leaves no bin."""
    if "parts" in context.task.needs:
        return
    # A remote file is read from the copy that hashing leaves.
    if context.threads == 1 or not all(map(is_local, context.corpus)):
        context.hash_corpus()
    else:
        thread = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(thread.submit(context.hash_corpus).result)


def plan_list(layout: Layout) -> Iterator[Task]:
    """Plan the list of bad rows, if the run skips them."""
    if layout.settings.on_bad_row == "skip":
        yield Task(needs={"shards": [shard.task for shard in layout.all_shards]}, mem_mb=200)


@step(plan_list, stage="bins", version=1)
def list_rejected(context: TaskContext, spec: None) -> None:
    """Join the shards' lists of bad rows into `rejected.jsonl`."""
    join_files(context.output("list"), context.inputs("rejected"))


class BadRows:
    """Writes a shard's bad rows to `files`, in the order of the corpus.

    A chat template refuses a row later than a reader does, so the rows wait to be sorted.
    """

    def __init__(
        self, selection: Selection, sources: Sequence[Source], files: list[BinaryIO]
    ) -> None:
        self._selection, self._sources, self._files = selection, sources, files
        self._numbers = {source.name: number for number, source in enumerate(sources)}
        self._waiting: list[tuple[int, Rejected]] = []

    def add(self, source: str, rows: list[Rejected]) -> None:
        """Queue bad rows whose fate has already been counted."""
        self._waiting += ((self._numbers[source], row) for row in rows)
        if len(self._waiting) > _MOST_WAITING:
            self.flush()

    def refuse(self, refusals: Iterable[Refusal], fates: Mapping[str, Counter[str]]) -> None:
        """Count these conversations as unlearned or rejected, or raise if bad rows stop the run."""
        kept = "evaluation" if self._selection.use == "evaluation" else "written"
        for source, row, line, bad in refusals:
            if bad is None:
                fates[source].update({kept: -1, "unlearned": 1})
                continue
            if self._selection.options.on_bad_row == "fail":
                raise bad.error(self._sources[self._numbers[source]].path, row, line)
            fates[source].update({kept: -1, "rejected": 1})
            self.add(source, [Rejected(row, bad.fault.reason)])

    def flush(self) -> None:
        """Write the queued rows."""
        waiting, self._waiting = sorted(self._waiting), []
        entries = [
            {"register": self._selection.register, "source": self._sources[number].name}
            | row._asdict()
            for number, row in waiting
        ]
        for file in self._files:
            file.write(msgspec.json.Encoder().encode_lines(entries))

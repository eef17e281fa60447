"""Tokenizing one shard into its train and validation files, and counting what went where."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from msgspec import Struct

from tokenmill.corpus.stamps import is_local
from tokenmill.layout import Layout, ShardResult
from tokenmill.process_pool import ProcessPool
from tokenmill.settings.selection import kept_column
from tokenmill.settings.types import MB, SPLITS
from tokenmill.steps.shard_inputs import ShardSpec, removal_tasks, shard_task
from tokenmill.steps.tokenize.bad_rows import BadRows
from tokenmill.steps.tokenize.checks import planned_definition
from tokenmill.steps.tokenize.rows import RowMaker, RowSpec
from tokenmill.steps.tokenize.splits import ShardCounts, SplitEncoder
from tokenmill.storage.files import atomic, join_files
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


class Spec(Struct, frozen=True):
    shard: ShardSpec
    rows: RowSpec


def plan(layout: Layout) -> Iterator[Task]:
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
            spec=Spec(ShardSpec.of(layout, shard, keep=True), specs[shard.register]),
            needs={"removals": removal_tasks(layout, [shard])},
            most_threads=1 + int(seconds / max(cost.start_seconds, shard.size / _STORING_RATE)),
            thread_mb=cost.mem_mb,
            mem_mb=cost.mem_mb + min(100 + 8 * shard.size // MB, 500),
            seconds=seconds,
        )


@step(plan, stage="bins", version=3)
def tokenize(context: TaskContext, spec: Spec) -> ShardResult:
    definition = Definition.load(context.inputs("tokenizer")[0].parent)
    maker = RowMaker(Encoder(definition, context.engine), spec.rows)
    kept = map(kept_column, spec.shard.selection.options.keep)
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
    )


def _hash_inputs(context: TaskContext, stack: ExitStack) -> None:
    """Now, or beside the other work. Even then, a file that is not the lock's leaves no bin."""
    if "parts" in context.task.needs:
        return
    # A remote file is read from the copy that hashing leaves.
    if context.threads == 1 or not all(map(is_local, context.corpus)):
        context.hash_corpus()
    else:
        thread = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(thread.submit(context.hash_corpus).result)


def plan_list(layout: Layout) -> Iterator[Task]:
    if layout.settings.on_bad_row == "skip":
        yield Task(needs={"shards": [shard.task for shard in layout.all_shards]}, mem_mb=200)


@step(plan_list, stage="bins", version=1)
def list_rejected(context: TaskContext, spec: None) -> None:
    join_files(context.output("list"), context.inputs("rejected"))

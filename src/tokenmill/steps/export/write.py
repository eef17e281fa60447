"""The jobs that export. Those that write ids return the tokens of each file, by split and stem."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from tokenmill.errors import TokenmillError
from tokenmill.settings.types import SPLITS
from tokenmill.steps.export.formats import FORMATS, SUFFIXES
from tokenmill.steps.export.plan import (
    PackExportSpec,
    Target,
    plan_pack,
    plan_pack_blend,
    plan_register_blend,
    plan_registers,
    plan_tiktoken,
)
from tokenmill.steps.pack import shuffle
from tokenmill.steps.pack.plan import for_each_pack
from tokenmill.storage.files import atomic, write_bytes, write_json
from tokenmill.storage.ragged import Ragged, id_dtype
from tokenmill.tasks import TaskContext, step
from tokenmill.tokenizer.definition import Definition


@step(plan_registers, stage="export", version=1)
def export_register(context: TaskContext, spec: list[Target]) -> dict[str, dict[str, int]]:
    """Write some shards of a text register in each format, in the order of their sources."""
    paths, tokens = iter(context.outputs("files")), {}
    for target in spec:
        batches = _read(context.inputs(target.split))
        tokens[target.split] = {target.stem: _write(context, target, paths, batches)}
    return tokens


@step(for_each_pack(plan_pack), stage="export", version=1)
def export_pack(context: TaskContext, spec: PackExportSpec) -> dict[str, dict[str, int]]:
    """Write the whole documents of one bucket in each format, in the order of the stream."""
    batches = (batch.ids for batch in shuffle.stream(context, spec.bucket))
    tokens = _write(context, spec.target, iter(context.outputs("files")), batches)
    return {spec.target.split: {spec.target.stem: tokens}}


def _read(paths: list[Path]) -> Iterator[Ragged]:
    from tokenmill.storage import tables  # which a pack's export can do without

    for path in paths:
        for (ids,) in tables.read_table(path, ["input_ids"]):
            assert isinstance(ids, Ragged)
            yield ids


def _write(
    context: TaskContext, target: Target, outputs: Iterator[Path], batches: Iterable[Ragged]
) -> int:
    """Write the documents to the next `outputs`, format by format, and return their tokens."""
    width = id_dtype(Definition.load(context.inputs("tokenizer")[0].parent).vocab_size).itemsize
    tokens = 0
    with ExitStack() as stack:
        writers, firsts = [], []
        for name in target.formats:
            paths = [next(outputs) for _ in SUFFIXES[name]]
            firsts.append(paths[0].relative_to(context.store.root))
            FORMATS[name].clear_cache(paths[0].with_suffix(""))
            files = [stack.enter_context(atomic(path)) for path in paths]
            writers.append(FORMATS[name](files, width))
        for ids in batches:
            tokens += len(ids.values)
            _check_size(target, tokens)
            for writer in writers:
                writer.write(ids)
        for writer in writers:
            writer.finish()
    for name, path in zip(target.formats, firsts, strict=True):
        if not tokens and (why := FORMATS[name].if_empty):
            context.warnings.append(f"{path} has no tokens, and {why}")
    return tokens


def _check_size(target: Target, tokens: int) -> None:
    for name in target.formats:
        if tokens > (most := FORMATS[name].max_tokens):
            raise TokenmillError(
                f"export: an {name} file holds at most {most:,} tokens, and the corpus has far "
                "more than its size suggested. Lower `bins.shard_size`, or set a pack's `tokens`."
            )


@step(plan_register_blend, stage="export", version=1, describes=True)
def blend_registers(context: TaskContext, spec: None) -> None:
    """Write Megatron's weights and path prefixes for the registers."""
    _write_blends(context)


@step(for_each_pack(plan_pack_blend), stage="export", version=1, describes=True)
def blend_pack(context: TaskContext, spec: None) -> None:
    """Write Megatron's weights and path prefixes for a pack."""
    _write_blends(context)


def _write_blends(context: TaskContext) -> None:
    """Weigh each file by its tokens. Megatron cannot map an empty one, so those stay out."""
    results = context.results("tokens", dict[str, dict[str, int]])
    for split, path in zip(SPLITS, context.outputs("blends"), strict=False):
        files = [file for result in results for file in result.get(split, {}).items()]
        write_bytes(path, "".join(f"{n} {stem}\n" for stem, n in files if n).encode())


@step(plan_tiktoken, stage="export", version=1)
def export_tiktoken(context: TaskContext, spec: str) -> None:
    """Write the tokenizer's ranks, pattern and special tokens. `spec` is the result's name."""
    from tokenmill.tokenizer.tiktoken_format import to_tiktoken

    encoding = to_tiktoken(Definition.load(context.inputs("tokenizer")[0].parent))
    ranks = encoding.ranks_file()
    write_bytes(context.output("ranks"), ranks)
    keys = {"name": spec, "pat_str": encoding.pattern, "special_tokens": encoding.special_tokens}
    write_json(
        context.output("encoding"), keys | {"ranks_sha256": hashlib.sha256(ranks).hexdigest()}
    )

"""Exports for other trainers: a writer for each format of ids, and the steps that use them."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, ClassVar

import numpy as np

from tokenmill.chat.saved import stop_ids
from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout, Shard
from tokenmill.settings.types import SPLITS, Format
from tokenmill.steps.pack import shuffle
from tokenmill.steps.pack.plan import BYTES_PER_TOKEN, PackPlan, for_each_pack, pack_plans, seconds
from tokenmill.steps.pack.stored_bins import bins_to_read
from tokenmill.steps.tokenize.checks import planned_definition
from tokenmill.storage import tables
from tokenmill.storage.files import atomic, write_bytes, write_json
from tokenmill.storage.ragged import Ragged, id_dtype, offsets_of
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.gguf_format import llama_split, write_vocabulary
from tokenmill.tokenizer.tiktoken_format import to_tiktoken

SHARDS_PER_FILE = 4  # Megatron blends fewer than 32,767 files
_STEP = 1 << 20  # index entries at a time


class Writer:
    """Writes ids to the first of its files. A format adds its header or index to that."""

    suffixes: ClassVar[tuple[str, ...]]  # of `files`, in order
    id_bits: ClassVar[int] = 32  # at most
    max_tokens: ClassVar[int] = 2**63  # in one file
    if_empty: ClassVar[str] = ""  # the warning for a file with no tokens, if its trainer minds

    def __init__(self, files: Sequence[IO[bytes]], width: int) -> None:
        """`width` is the bytes of an id."""
        self.files, self.width = files, width
        self.documents = self.tokens = 0

    @staticmethod
    def clear_cache(prefix: Path) -> None:
        """Remove what the trainer derived from the files that are about to be replaced."""

    def write(self, ids: Ragged) -> None:
        """Append whole documents."""
        self.index(ids)
        # No id reaches 2^31, so these bytes are also Megatron's int32.
        self.files[0].write(ids.values.astype(f"<u{self.width}", copy=False).data)
        self.documents += ids.rows
        self.tokens += len(ids.values)

    def index(self, ids: Ragged) -> None:
        """Add documents to the format's index, before their ids are written."""

    def finish(self) -> None:
        """Write what is known only at the end."""


class Datatrove(Writer):
    """Adds `.ds.index`, with where each document ends, and `.ds.metadata`, with the counts."""

    suffixes = (".ds", ".ds.index", ".ds.metadata")

    def index(self, ids: Ragged) -> None:
        """Append the token at which each document ends."""
        self.files[1].write((self.tokens + ids.offsets[1:]).astype("<u8").data)

    def finish(self) -> None:
        """Write the metadata file."""
        # nanotron loads the tokenizer by this name. The last line is only for people.
        lines = f"tokenizer|{self.width}\n{self.tokens}\n{self.tokens:,} tokens"
        self.files[2].write(lines.encode())


class Llmc(Writer):
    """Puts 256 int32 before the ids, with a magic number, a version and the count."""

    suffixes = (".bin",)
    id_bits = 16
    max_tokens = 2**31 - 1
    if_empty = "llm.c stops at such a file. Leave it out of the pattern that you give llm.c."
    HEADER = struct.Struct("<3i1012x")

    def __init__(self, files: Sequence[IO[bytes]], width: int) -> None:
        super().__init__(files, width)
        files[0].seek(self.HEADER.size)

    def finish(self) -> None:
        """Fill in the header, now that the count is known."""
        self.files[0].seek(0)
        self.files[0].write(self.HEADER.pack(20240520, 1, self.tokens))


class Megatron(Writer):
    """Adds `.idx`: a header, each document's length, its byte offset, and the numbers 0 to N."""

    suffixes = (".bin", ".idx")
    HEADER = struct.Struct("<9sQBQQ")

    def __init__(self, files: Sequence[IO[bytes]], width: int) -> None:
        super().__init__(files, width)
        files[1].seek(self.HEADER.size)

    @staticmethod
    def clear_cache(prefix: Path) -> None:
        """Remove Megatron's cached indices. It finds them by path, whatever the files now hold."""
        for folder in prefix.glob("cache/*Dataset_indices"):
            for path in folder.glob(f"*-{folder.name.removesuffix('_indices')}-*"):
                path.unlink(missing_ok=True)

    def index(self, ids: Ragged) -> None:
        """Append the documents' lengths."""
        self.files[1].write(ids.lengths.astype("<i4").data)

    def finish(self) -> None:
        """Fill in the header, and derive the offsets from the lengths that were written."""
        index, count, before = self.files[1], self.documents, 0
        index.seek(0)
        dtype = 8 if self.width == 2 else 4
        index.write(self.HEADER.pack(b"MMIDIDX\0\0", 1, dtype, count, count + 1))
        for start in range(0, count, _STEP):
            index.seek(self.HEADER.size + 4 * start)
            lengths = np.frombuffer(index.read(4 * min(_STEP, count - start)), "<i4")
            offsets = before + offsets_of(lengths)
            before = int(offsets[-1])
            index.seek(0, 2)
            index.write((offsets[:-1] * self.width).astype("<i8").data)
        for start in range(0, count + 1, _STEP):
            index.write(np.arange(start, min(start + _STEP, count + 1), dtype="<i8").data)


class Npy(Writer):
    """Writes OLMo-core's `.npy` files, which have no header, whatever their suffix suggests."""

    suffixes = (".npy",)


FORMATS: dict[Format, type[Writer]] = {
    "datatrove": Datatrove,
    "llmc": Llmc,
    "megatron": Megatron,
    "npy": Npy,
}
SUFFIXES = {name: writer.suffixes for name, writer in FORMATS.items()}

# What a task that writes ids returns: the tokens of its files, by split and by name in a blend.
TokenCounts = dict[str, dict[str, int]]


def plan_registers(layout: Layout) -> Iterator[Task]:
    """Plan a task for every few shards of each text register. Chat needs masks, so it stays out."""
    settings = layout.settings
    formats = tuple(name for name in settings.export if name not in ("tiktoken", "gguf"))
    texts = [
        name for name, (shard, *_) in layout.shards.items() if shard.has_bins and not shard.chat
    ]
    if formats and not texts:
        raise TokenmillError(
            "export: these formats have no assistant masks, so only text registers are exported, "
            "and there is none.\nTo export whole conversations, give a pack of them "
            "`masks: false` and an `export`."
        )
    for register in texts if formats else ():
        runs = _runs(layout.shards[register], SHARDS_PER_FILE * settings.bins.shard_size)
        for number, shards in enumerate(runs):
            size = sum(shard.size for shard in shards)
            _check("export", formats, layout, size // BYTES_PER_TOKEN, "Lower `bins.shard_size`.")
            yield Task(
                wildcards={"register": register, "part": f"{number:05d}"},
                spec=formats,
                needs={"bins": [shard.task for shard in shards]},
                seconds=seconds(size // BYTES_PER_TOKEN),
                size=size,
            )


def _runs(shards: list[Shard], limit: int) -> list[list[Shard]]:
    runs: list[list[Shard]] = []
    size = 0
    for shard in shards:
        if not runs or size + shard.size > limit:
            runs.append([])
            size = 0
        runs[-1].append(shard)
        size += shard.size
    return runs


def plan_pack(plan: PackPlan) -> Iterator[Task]:
    """Plan a task for each bucket of a pack that has an `export`."""
    formats, key = plan.pack.export, f"pack.{plan.name}.export"
    fix = "Lower `bins.shard_size` or the pack's `tokens`."
    for split, buckets in plan.buckets.items() if formats else ():
        _check(key, formats, plan.layout, plan.tokens[split] // buckets, fix)
        yield from plan.bucket_tasks(split, formats, f"export_pack_{plan.name}")


def _check(key: str, formats: tuple[Format, ...], layout: Layout, tokens: int, fix: str) -> None:
    """Refuse a vocabulary, or a file of about so many tokens, that a format cannot hold."""
    for name in formats:
        bits, most = FORMATS[name].id_bits, FORMATS[name].max_tokens
        if layout.vocab_size > 2**bits:
            raise TokenmillError(
                f"{key}: {name} holds {bits}-bit ids, and the vocabulary has "
                f"{layout.vocab_size:,} tokens. Use another format, or at most {2**bits:,} tokens."
            )
        if tokens > most:
            raise TokenmillError(
                f"{key}: an {name} file holds at most {most:,} tokens, and these would have "
                f"about {tokens:,}. {fix}"
            )


@step(plan_registers, stage="export", version=1)
def export_register(context: TaskContext, spec: tuple[Format, ...]) -> TokenCounts:
    """Write some shards of a text register in each format, in the order of their sources."""
    name, outputs, tokens = "/".join(context.task.wildcards.values()), context.outputs("files"), {}
    # The rule lists the files split by split, and has none for a split that the run lacks.
    size = sum(len(SUFFIXES[each]) for each in spec)
    for split, start in zip(SPLITS, range(0, len(outputs), size), strict=False):
        batches = _read(bins_to_read(context, split))
        tokens[split] = {name: _write(context, spec, iter(outputs[start:]), batches)}
    return tokens


@step(for_each_pack(plan_pack), stage="export", version=1)
def export_pack(context: TaskContext, spec: tuple[Format, ...]) -> TokenCounts:
    """Write the whole documents of one bucket in each format, in the order of the stream."""
    split, bucket = context.task.wildcards.values()
    batches = (batch.ids for batch in shuffle.stream(context))
    return {split: {bucket: _write(context, spec, iter(context.outputs("files")), batches)}}


def _read(paths: list[Path]) -> Iterator[Ragged]:
    for path in paths:
        for (ids,) in tables.read_table(path, ["input_ids"]):
            assert isinstance(ids, Ragged)
            yield ids


def _write(
    context: TaskContext,
    formats: Sequence[Format],
    outputs: Iterator[Path],
    batches: Iterable[Ragged],
) -> int:
    """Write the documents to the next `outputs`, format by format, and return their tokens."""
    width = id_dtype(Definition.load(context.inputs("tokenizer")[0].parent).vocab_size).itemsize
    paths = {name: [next(outputs) for _ in SUFFIXES[name]] for name in formats}
    tokens, smallest = 0, min(formats, key=lambda name: FORMATS[name].max_tokens)
    with ExitStack() as stack:
        writers = []
        for name, own in paths.items():
            FORMATS[name].clear_cache(own[0].with_suffix(""))
            files = [stack.enter_context(atomic(path)) for path in own]
            writers.append(FORMATS[name](files, width))
        for ids in batches:
            tokens += len(ids.values)
            if tokens > (most := FORMATS[smallest].max_tokens):
                raise TokenmillError(
                    f"export: an {smallest} file holds at most {most:,} tokens, and the corpus has "
                    "far more than its size suggested. Lower `bins.shard_size`, or set a pack's "
                    "`tokens`."
                )
            for writer in writers:
                writer.write(ids)
        for writer in writers:
            writer.finish()
    for name, (path, *_) in paths.items():
        if not tokens and (why := FORMATS[name].if_empty):
            shown = path.relative_to(context.store.root)
            context.warnings.append(f"{shown} has no tokens, and {why}")
    return tokens


def plan_blends(layout: Layout) -> Iterator[Task]:
    """Plan a task that lists Megatron's files, for the registers and for each pack."""
    if "megatron" in layout.settings.export:
        names = ("/".join(task.wildcards.values()) for task in plan_registers(layout))
        writers = [f"export_register/{name}" for name in names]
        yield Task(rule="blend_registers", needs={"tokens": writers})
    for plan in pack_plans(layout):
        if "megatron" in plan.pack.export:
            writers = ["/".join((task.rule, *task.wildcards.values())) for task in plan_pack(plan)]
            yield Task(rule="blend_pack", wildcards={"pack": plan.name}, needs={"tokens": writers})


@step(plan_blends, stage="export", version=1, describes=True)
def write_blends(context: TaskContext, spec: None) -> None:
    """Write Megatron's weights and path prefixes. It cannot map an empty file, so none is named."""
    results = context.results("tokens", TokenCounts)
    for split, path in zip(SPLITS, context.outputs("blends"), strict=False):
        files = [file for result in results for file in result.get(split, {}).items()]
        write_bytes(path, "".join(f"{n} {stem}\n" for stem, n in files if n).encode())


def plan_tiktoken(layout: Layout) -> Iterator[Task]:
    """Plan the export for tiktoken. Refuse now what the settings show, and not after training."""
    if "tiktoken" in layout.settings.export:
        to_tiktoken(planned_definition(layout))
        yield Task(spec=layout.settings.name, mem_mb=1000)


@step(plan_tiktoken, stage="export", version=1)
def export_tiktoken(context: TaskContext, spec: str) -> None:
    """Write the tokenizer's ranks, pattern and special tokens. `spec` is the result's name."""
    encoding = to_tiktoken(Definition.load(context.inputs("tokenizer")[0].parent))
    ranks = encoding.ranks_file()
    write_bytes(context.output("ranks"), ranks)
    keys = {"name": spec, "pat_str": encoding.pattern, "special_tokens": encoding.special_tokens}
    write_json(
        context.output("encoding"), keys | {"ranks_sha256": hashlib.sha256(ranks).hexdigest()}
    )


def plan_gguf(layout: Layout) -> Iterator[Task]:
    """Plan the export for llama.cpp. Refuse now what the settings show, and not after training."""
    if "gguf" in layout.settings.export:
        llama_split(planned_definition(layout))
        yield Task(mem_mb=1000)


@step(plan_gguf, stage="export", version=1)
def export_gguf(context: TaskContext, spec: None) -> None:
    """Write the tokenizer, with its special ids and chat template, as a GGUF file."""
    (template,) = context.inputs("template")
    definition, text = Definition.load(template.parent), template.read_bytes().decode()
    with atomic(context.output("gguf")) as file:
        write_vocabulary(Path(file.name), definition, text, stop_ids(template.parent))

"""The exports' tasks: one for each bucket of a pack, and one for a few shards of a register."""

from collections.abc import Iterator

from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout, Shard
from tokenmill.settings.types import SPLITS, Format
from tokenmill.steps.export.formats import FORMATS
from tokenmill.steps.pack.plan import BYTES_PER_TOKEN, PackPlan, seconds
from tokenmill.steps.pack.specs import Bucket
from tokenmill.tasks import Task

SHARDS_PER_FILE = 4  # Megatron blends fewer than 32,767 files


class Target(Struct, frozen=True):
    """One file of each format. `stem` is its name in a blend."""

    formats: tuple[Format, ...]
    split: str
    stem: str


class PackExportSpec(Struct, frozen=True):
    """Which bucket a task exports, and to which files."""

    target: Target
    bucket: Bucket


def plan_registers(layout: Layout) -> Iterator[Task]:
    """A task for every few shards of each text register. Chat stays out: it needs masks."""
    settings = layout.settings
    formats = tuple(name for name in settings.export if name != "tiktoken")
    splits = SPLITS if settings.has_validation else SPLITS[:1]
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
                spec=[Target(formats, s, f"{register}/{number:05d}") for s in splits],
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
    """A task for each bucket of a pack that has an `export`."""
    formats = plan.pack.export
    for split, buckets in plan.buckets.items() if formats else ():
        fix = "Lower `bins.shard_size` or the pack's `tokens`."
        _check(
            f"pack.{plan.name}.export",
            formats,
            plan.layout,
            plan.tokens[split] // len(buckets),
            fix,
        )
        for bucket in buckets:
            yield plan.bucket_task(
                bucket,
                rule=f"export_pack_{plan.name}",
                wildcards={"split": split, "bucket": bucket.name},
                spec=PackExportSpec(Target(formats, split, bucket.name), bucket),
            )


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


def plan_register_blend(layout: Layout) -> Iterator[Task]:
    """The task that lists the registers' Megatron files."""
    if "megatron" in layout.settings.export:
        writers = [
            "/".join(("export_register", *t.wildcards.values())) for t in plan_registers(layout)
        ]
        yield Task(needs={"tokens": writers})


def plan_pack_blend(plan: PackPlan) -> Iterator[Task]:
    """The task that lists a pack's Megatron files."""
    if "megatron" in plan.pack.export:
        writers = ["/".join((task.rule, *task.wildcards.values())) for task in plan_pack(plan)]
        yield Task(wildcards={"pack": plan.name}, needs={"tokens": writers})


def plan_tiktoken(layout: Layout) -> Iterator[Task]:
    """The task that exports the tokenizer for tiktoken."""
    if "tiktoken" in layout.settings.export:
        _check_tiktoken(layout)
        yield Task(spec=layout.settings.name, mem_mb=1000)


def _check_tiktoken(layout: Layout) -> None:
    """Refuse what the settings show, so that nobody waits for a training to hear it."""
    from tokenmill.tokenizer.tiktoken_format import refusal

    settings = layout.settings.tokenizer
    allowed = {"model": ("bpe", "superword"), "normalizer": ("none",), "oov": ("split",)}
    for key, values in allowed.items():
        if (value := getattr(settings, key)) not in values:
            raise refusal(f"it has `{key}: {value}`")
    if settings.added_tokens:
        raise refusal("it has `added_tokens`, which are not special")

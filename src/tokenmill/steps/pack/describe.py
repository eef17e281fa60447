"""What makes a pack's folder complete in itself, and the pack's stats."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from tokenmill.chat.saved import stop_ids
from tokenmill.errors import TokenmillError
from tokenmill.results.history import HISTORY, History
from tokenmill.results.pack import DESCRIPTION, FORMAT, Description, write_checksums
from tokenmill.settings.types import SPLITS
from tokenmill.steps.pack.draw import Draw
from tokenmill.steps.pack.plan import PackPlan, for_each_pack
from tokenmill.steps.pack.rows import WriteResult, eos_id, pad_id
from tokenmill.steps.pack.seen import known_sources
from tokenmill.steps.pack.shuffle import ScatterResult
from tokenmill.steps.pack.specs import DescribeSpec
from tokenmill.storage.files import join_files, sha256_file, write_bytes, write_json
from tokenmill.tasks import TaskContext, step
from tokenmill.tokenizer.definition import Definition

MANY_EPOCHS = 4


@step(for_each_pack(PackPlan.describers), stage="pack", version=3, describes=True)
def describe_pack(context: TaskContext, spec: DescribeSpec) -> None:
    """Write the pack's small files and stats. A pack without a training row is an error."""
    written = {s: context.results(s, WriteResult) for s in SPLITS if s in context.task.needs}
    stats = {}
    for split, results in written.items():
        earlier = _earlier_tokens(context) if spec.in_chain and split == "train" else {}
        stats[split] = _split_stats(spec, _counts(context, split), earlier, results)
    if not stats["train"]["rows"]:
        if stats["train"]["left_out"]:
            raise TokenmillError(
                f"pack.{spec.pack}.sequence_length: no training conversation fits in "
                f"{spec.rows.sequence_length:,} tokens. Raise it."
            )
        raise TokenmillError(
            f"pack.{spec.pack}: it has no training row with a label. Check that its registers "
            "have documents that `validation` does not hold out."
        )
    _complete_folder(context, spec, written)
    write_json(context.output("stats"), stats)
    for path in context.outputs("left_out"):
        join_files(path, context.inputs("left_out"))
    context.warnings += [f"pack.{spec.pack}: {text}" for text in _warnings(spec, stats)]


def _complete_folder(
    context: TaskContext, spec: DescribeSpec, written: dict[str, list[WriteResult]]
) -> None:
    folder = context.outputs("description")[0].parent
    tokenizer = Definition.load(context.inputs("tokenizer")[0].parent)
    for path in (*context.inputs("tokenizer"), *context.inputs("template")):
        write_bytes(folder / "tokenizer" / path.name, path.read_bytes())
    sources = [{"register": register, "source": source} for register, source in spec.sources]
    write_json(folder / "sources.json", sources)
    description = Description(
        format=FORMAT,
        sequence_length=spec.rows.sequence_length,
        mode=spec.rows.mode,
        vocab_size=tokenizer.vocab_size,
        pad_id=pad_id(tokenizer),
        eos_id=eos_id(tokenizer),
        bos_id=tokenizer.added[tokenizer.bos] if tokenizer.bos else None,
        stop_ids=stop_ids(folder / "tokenizer"),
        tokenizer_sha256=sha256_file(folder / "tokenizer/tokenizer.json"),
        splits={split: [result.file for result in results] for split, results in written.items()},
    )
    write_json(folder / DESCRIPTION, msgspec.to_builtins(description))
    groups = {f"{s}/{r.file.name}": r.row_groups for s, results in written.items() for r in results}
    write_checksums(folder, groups)
    first = History("", known_sources(context, spec.trained))
    history = next(iter(context.results("seen", History)), first)
    history.pack_sha256 = sha256_file(folder / DESCRIPTION)
    write_json(folder / HISTORY, msgspec.to_builtins(history))


def _counts(context: TaskContext, split: str) -> dict[str, Counter[str]]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for scattered in context.results("counts", dict[str, ScatterResult]):
        for register, counts in scattered[split].registers.items():
            totals[register].update(counts)
    return totals


def _earlier_tokens(context: TaskContext) -> dict[str, int]:
    """What the packs before this one drew from each of its registers."""
    (draws,) = context.results("mix", dict[str, Draw])
    return {register: draw.earlier for register, draw in draws.items()}


def _ratio(part: int, whole: int) -> float:
    return round(part / whole, 6) if whole else 0.0


def _split_stats(
    spec: DescribeSpec,
    counts: dict[str, Counter[str]],
    earlier: dict[str, int],
    files: list[WriteResult],
) -> dict[str, Any]:
    """Each token that a register gave is in a row, or is among the `unlabelled_tokens`."""
    unlabelled = Counter[str]()
    for source, dropped in (pair for file in files for pair in file.unlabelled_tokens):
        unlabelled[spec.sources[source][0]] += dropped
    tokens = sum(each["tokens"] for each in counts.values()) - unlabelled.total()
    registers = {
        register: {
            "documents": each["documents"],
            "tokens": each["tokens"] - unlabelled[register],
            "unlabelled_tokens": unlabelled[register],
            "share": _ratio(each["tokens"] - unlabelled[register], tokens),
            "epochs": _ratio(earlier.get(register, 0) + each["tokens"], each["available"]),
            "left_out": each["left_out"],
        }
        for register, each in counts.items()
    }
    for register, before in earlier.items():
        registers[register]["earlier_epochs"] = _ratio(before, counts[register]["available"])
    rows = sum(result.file.rows for result in files)
    padding = rows * spec.rows.sequence_length - tokens
    return {
        "rows": rows,
        "tokens": tokens,
        "padding": padding,
        "padding_share": _ratio(padding, tokens + padding),
        "unlabelled_rows": sum(file.unlabelled_rows for file in files),
        "unlabelled_tokens": unlabelled.total(),
        "left_out": sum(each["left_out"] for each in counts.values()),
        "registers": registers,
    }


def _warnings(spec: DescribeSpec, stats: dict[str, Any]) -> Iterator[str]:
    counting = ", with the packs before it" if spec.in_chain else ""
    for register, part in sorted(stats["train"]["registers"].items()):
        if part["epochs"] > MANY_EPOCHS:
            yield (
                f"`{register}` is repeated for {part['epochs']:.2f} epochs{counting}. To stay "
                f"within {MANY_EPOCHS}, lower its weight in `mix`, or `tokens`."
            )
    if left_out := sum(split["left_out"] for split in stats.values()):
        yield (
            f"left out {left_out:,} conversation{'s' if left_out > 1 else ''} longer than "
            f"{spec.rows.sequence_length:,} tokens, listed in "
            f"stats/pack/{spec.pack}.left_out.jsonl. Raise `sequence_length` to keep more."
        )

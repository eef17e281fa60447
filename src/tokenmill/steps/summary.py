"""What a run says: before its first job what it will download or retrain, and last its summary."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from typing import Any, get_args

import msgspec

from tokenmill.corpus.formats import compression_of, format_of
from tokenmill.corpus.remote import HUB, S3
from tokenmill.corpus.source import held_out_registers
from tokenmill.errors import listing, printable, printable_lines
from tokenmill.layout import Layout
from tokenmill.results.lock import load_lock
from tokenmill.results.manifest import REPORT, Input, lock_path
from tokenmill.results.recipe import recipe
from tokenmill.settings import Settings
from tokenmill.settings.types import Format, show_size
from tokenmill.steps.counts import row_tables
from tokenmill.steps.sample import SampleResult, sample_task
from tokenmill.steps.stats import fertility
from tokenmill.storage.files import sha256_file
from tokenmill.store import WORK, Store
from tokenmill.tasks import Outcome, Task
from tokenmill.terminal import table


def summary(done: Mapping[str, Outcome], settings: Settings, address: str, more: list[str]) -> str:
    """Sum up the tasks that are `done`. `more` are the warnings that come from no task."""
    outcomes = done.values()
    counted = done.get(fertility.TASK)
    overview = msgspec.convert(counted.result, fertility.Overview) if counted else None
    # Only with the overview are the bins' tasks known to be all done.
    rules = ("tokenize", "tokenize_evaluation") if overview else ("count_rows",)
    fates, failed = row_tables(done, *rules)
    is_select = not overview and any(task.startswith("count_rows/") for task in done)
    first = fates if is_select else list(_rows(done, list(settings.registers), overview))
    lines = [""] if settings.bins.origin else ["", *table(first), ""]
    lines += [*table(failed), ""] if failed[1:] else []
    lines += [line for each in outcomes if each.messages for line in (*each.messages, "")]
    warnings = [*(w for each in outcomes for w in each.warnings), *more]
    lines += [f"warning: {printable(warning)}" for warning in dict.fromkeys(warnings)]
    if overview:
        lines.append(f"engine:  {', '.join(overview.engines)}")
    verdict = done["settle_lock"].result if "settle_lock" in done else "untouched by this target"
    lines += [f"lock:    {verdict}", f"results: {address}"]
    if "write_report" in done:
        lines.append(f"report:  {address}/{REPORT}")
    return printable_lines("\n".join(lines))


def _rows(
    done: Mapping[str, Outcome], registers: list[str], overview: fertility.Overview | None
) -> Iterator[list[str]]:
    sampled = {
        name: msgspec.convert(done[sample_task(name)].result, SampleResult).bytes
        for name in registers
        if sample_task(name) in done
    }
    columns = ["documents", "tokens", "bytes/token", "chars/token"] if overview else []
    yield ["register", "sample", *columns]
    for name in registers:
        figures = _figures(overview.registers[name]) if overview else []
        yield [name, show_size(sampled[name]) if name in sampled else "-", *figures]
    total = _figures(overview.total) if overview else []
    yield ["total", show_size(sum(sampled.values())) if sampled else "-", *total]


def _figures(figures: dict[str, Any]) -> list[str]:
    ratios = (figures["bytes_per_token"], figures["characters_per_token"])
    counts = [f"{figures['documents']:,}", f"{figures['tokens']:,}"]
    return counts + ["-" if ratio is None else f"{ratio:.2f}" for ratio in ratios]


_COPY = f"{WORK}/locked-tokenizer"
# Bytes of disk for each byte of text, as docs/large-runs.md gives them.
_BINS, _SPOOL, _EXPORT, _PACK = 0.4, 0.5, 0.55, 0.95
_BYTES_A_TOKEN = 3.6
_IN_PLACE = ("json", "parquet")


def remote_notices(layout: Layout, due: list[Task]) -> Iterator[str]:
    """Say how much the due tasks will read from the Hub or from S3, if anything."""
    sizes = {s.path: s.size for task in due for s in task.sources.get("corpus", ())}
    amounts = []
    for prefix, store in ((HUB, "the Hub"), (S3, "S3")):
        if some := [size for path, size in sizes.items() if path.startswith(prefix)]:
            files = f"{len(some):,} {'files' if len(some) > 1 else 'file'}"
            amounts.append(f"{files} ({show_size(sum(some))}) from {store}")
    if amounts:
        yield (
            f"To read: {' and '.join(amounts)}. The whole result will need roughly "
            f"{show_size(_guessed_disk(layout))} of disk. A register's `limit` takes fewer files."
        )


def _guessed_disk(layout: Layout) -> float:
    texts = {name: layout.size(name) for name, some in layout.shards.items() if some[0].has_bins}
    tokens = sum(texts.values()) / _BYTES_A_TOKEN
    packs = {name: pack.tokens or tokens for name, pack in layout.settings.pack.items()}
    return disk_needed(layout, texts, tokens, packs)


def disk_needed(
    layout: Layout, texts: Mapping[str, int], tokens: float, packs: Mapping[str, float]
) -> float:
    """Estimate a run's bytes from each register's text, the bins' tokens and each pack's."""
    settings = layout.settings
    cut = [shard for shard in layout.all_shards if shard.parts > 1]
    # Parquet and uncompressed JSON lines are cut where they lie.
    sizes = ((shard.sources[0].name, shard.size) for shard in cut)
    spooled = sum(
        n for name, n in sizes if compression_of(name) or format_of(name) not in _IN_PLACE
    )
    sample = sum(min(budget, texts[name]) for name, budget in settings.sampled.items())
    # Above 65,536 tokens an id takes four bytes.
    width = 2 if layout.vocab_size > 1 << 16 else 1
    copies = tokens * _EXPORT * len(set(settings.export).intersection(get_args(Format)))
    copies += sum(
        n * (_PACK + _EXPORT * len(settings.pack[name].export)) for name, n in packs.items()
    )
    return sample + spooled * _SPOOL + (tokens * _BINS + copies * width) * _BYTES_A_TOKEN


def retraining_notice(
    layout: Layout, new_sources: Collection[str], due: list[Task], store: Store, *, writes: bool
) -> Iterator[str]:
    """Say so if changed inputs may replace the tokenizer that is in the lock.

    A run that `writes` also keeps a copy of that tokenizer, since nobody stops it in time.
    """
    settings = layout.settings
    lock = load_lock(settings.name)
    if not lock or settings.locked or lock.settings["tokenizer"] != recipe(settings)["tokenizer"]:
        return
    waiting = {task.id for task in due}
    matches_rows = settings.selects or held_out_registers(settings)
    changed = [
        name
        for name in settings.sampled
        if sample_task(name) in waiting
        and name in lock.inputs
        and (
            sample_task(name) in new_sources
            # Any file can hold the copy that wins over a sampled document.
            or (matches_rows and (new_sources or _files_differ(layout, lock.inputs)))
            or lock.inputs[name].keys() != {source.name for source in layout.sources[name]}
        )
    ]
    if not changed or not settings.tokenizer.needs_sample:
        return
    folder, locked = store.root / "tokenizer", lock.artefacts.get("tokenizer/tokenizer.json")
    file = folder / "tokenizer.json"
    if not (locked and file.exists() and sha256_file(file) == locked.sha256):
        where = "the `tokenizer` folder of the locked result"
    else:
        where = str(
            shutil.copytree(folder, store.file(_COPY), dirs_exist_ok=True) if writes else folder
        )
    yield (
        f"warning: The inputs behind the sample of {listing(changed, 4)} have changed. If the "
        f"sample does too, the tokenizer in {lock_path(settings.name)} is trained anew, and most "
        f"ids change. To keep it, copy {where} out of the result and name the copy in "
        "`tokenizer.from`."
    )


def _files_differ(layout: Layout, inputs: dict[str, dict[str, Input]]) -> bool:
    now = {name: {source.name for source in some} for name, some in layout.sources.items()}
    return now != {name: set(some) for name, some in inputs.items()}

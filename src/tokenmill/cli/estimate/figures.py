"""From the windows of each register to the figures of the whole recipe."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tokenmill.cli.estimate.windows import Window, read_windows
from tokenmill.corpus.batch import Failures, documents_of
from tokenmill.layout import Layout
from tokenmill.results.manifest import MANIFEST
from tokenmill.results.recipe import recipe
from tokenmill.settings import Settings
from tokenmill.settings.packs import chain, trained_registers
from tokenmill.settings.types import show_size
from tokenmill.steps.pack.mix import quotas_of
from tokenmill.steps.sample import ConversationFilter
from tokenmill.steps.summary import disk_needed
from tokenmill.steps.tokenize.rows import RowMaker, RowSpec
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.store import PLAN, Store
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.training import run

UNITS = ("documents", "bytes", "tokens")
# How far a quick tokenizer's counts are from the real one's, as a rule: in all, and of a register.
_QUICK_TOTAL, _QUICK_REGISTER = 0.05, 0.15
# The spread between windows that is taken for granted, since a few of them show too little.
_LEAST_SPREAD = 0.15


class Amounts(Struct):
    """What the bins will hold. `tokens` are without control ids, as in a run's summary."""

    documents: int
    bytes: int
    tokens: int
    margins: dict[str, int]  # half the width of each one's 95% interval


class Removal(Struct):
    """The share of a register's rows that fail one test first, with the start of a few."""

    share: float
    examples: list[str]


class RegisterAmounts(Amounts):
    """The same of one register, with what was measured on the way."""

    ids: int  # with the control ids
    share_read: float
    removed: dict[str, Removal]
    core_hours: float


class Estimate(Struct):
    """The content of `tokenmill estimate --json`."""

    tokenizer: str  # `recipe` or `quick`
    registers: dict[str, RegisterAmounts]
    total: Amounts  # of the registers that get bins
    packs: dict[str, dict[str, dict[str, float]]]  # the tokens and epochs of each register
    disk_bytes: int
    core_hours: float
    notes: list[str]


def estimate(layout: Layout, store: Store) -> Estimate:
    """Read and encode a sample of each register, and scale what it shows."""
    settings, windows = layout.settings, read_windows(layout)
    own = _recipe_tokenizer(layout, store)
    encoder = Encoder(own or _quick_tokenizer(layout, windows), settings.engine)
    registers = {name: _register(layout, name, some, encoder) for name, some in windows.items()}
    binned = {n: each for n, each in registers.items() if settings.registers[n].use != "evaluation"}
    documents, size, tokens = (sum(getattr(each, u) for each in binned.values()) for u in UNITS)
    margins = {u: round(math.hypot(*(each.margins[u] for each in binned.values()))) for u in UNITS}
    total = Amounts(documents, size, tokens, margins)
    for each in () if own else (total, *registers.values()):
        each.margins["tokens"] += round(
            each.tokens * (_QUICK_TOTAL if each is total else _QUICK_REGISTER)
        )
    packs = _packs(
        settings, {n: round(r.ids * (1 - settings.validation)) for n, r in binned.items()}
    )
    packed = {name: sum(part["tokens"] for part in pack.values()) for name, pack in packs.items()}
    texts = {name: each.bytes for name, each in binned.items()}
    return Estimate(
        "recipe" if own else "quick",
        registers,
        total,
        packs,
        round(disk_needed(layout, texts, sum(each.ids for each in binned.values()), packed)),
        sum(each.core_hours for each in registers.values()),
        list(_notes(settings, registers, windows, is_quick=not own)),
    )


def _recipe_tokenizer(layout: Layout, store: Store) -> Definition | None:
    """Return the imported tokenizer, or the one that a run with these settings has trained."""
    settings = layout.settings
    if not settings.tokenizer.needs_sample:
        return layout.imported[None].definition
    files = [file for file in (store.file(MANIFEST), store.file(PLAN)) if file.is_file()]
    try:
        then = msgspec.convert(json.loads(files[0].read_bytes())["settings"], Settings)
        alike = recipe(then)["tokenizer"] == recipe(settings)["tokenizer"]
        is_current = alike and then.sampled == settings.sampled
        return Definition.load(store.file("tokenizer")) if is_current else None
    except (LookupError, ValueError, OSError):
        return None


def _quick_tokenizer(layout: Layout, windows: dict[str, list[Window]]) -> Definition:
    """Train a BPE on the sample, in the proportions of the budgets. An import is not extended."""
    settings = layout.settings
    if None in layout.imported:
        return layout.imported[None].definition
    samples = {n: [b.texts for w in windows[n] for b in w.sample] for n in settings.sampled}
    texts = {name: Ragged.concatenate(some) for name, some in samples.items() if some}
    budgets = {
        name: min(
            settings.sampled[name], _scaled(windows[name], [w.bytes for w in windows[name]])[0]
        )
        for name in texts
    }
    scale = sum(len(each.values) for each in texts.values()) / max(sum(budgets.values()), 1)
    batches = [
        # Evenly spaced pieces, and where there are too few each of them several times.
        each.take(np.arange(0, each.rows, len(each.values) / (budgets[name] * scale)).astype(int))
        for name, each in texts.items()
        if budgets[name]
    ]
    plain = replace(settings.tokenizer, model="bpe", strategy="bpe", oov="split", translations=None)
    data = run.data_of(lambda: iter(batches), plain, "fast", 1)
    return next(run.train(data, [plain])).definition


def _scaled(windows: list[Window], values: Any) -> tuple[float, float]:
    """Return the register's sum of what each window has, and the variance of that estimate."""
    if not windows:
        return 0, 0
    weights, covered = np.array([(each.weight, each.covered) for each in windows]).T
    densities = np.array(values) / covered
    mean = np.average(densities, weights=weights)
    spread = np.average((densities - mean) ** 2, weights=weights)
    spread += (_LEAST_SPREAD * mean) ** 2 / len(windows)
    return weights @ densities, spread * (weights @ (weights - covered).clip(0))


def _register(
    layout: Layout, name: str, windows: list[Window], encoder: Encoder
) -> RegisterAmounts:
    maker = RowMaker(encoder, RowSpec.of(layout.settings, name, encoder.definition))
    has_bins = layout.settings.registers[name].use != "evaluation"
    is_learned = ConversationFilter.of(layout, name) if has_bins else None
    counts = np.zeros((len(windows), 4))  # each window's documents, bytes, tokens and control ids
    pieces: list[Array] = [np.zeros((2, 0))]  # the bytes and tokens of each that was encoded
    began = time.process_time()
    for row, window in zip(counts, windows, strict=True):
        if not window.sample:
            continue
        sample = documents_of(window.sample)
        kept = sample.select(is_learned(sample)) if is_learned else sample
        ((ids, *_), tokens), refused = maker.encode(kept, np.zeros(len(kept.rows), bool))
        by_row, by_byte = window.documents / len(sample.rows), window.bytes / max(sample.size, 1)
        row[:3] = ids.rows * by_row, kept.size * by_byte, tokens.sum() * by_byte
        row[3] = (len(ids.values) - tokens.sum()) * by_row
        bounds = kept.texts.offsets if kept.turns is None else kept.texts.offsets[kept.turns]
        pieces.append(np.array([np.delete(np.diff(bounds), list(refused)), tokens]))
    encoding = time.process_time() - began
    sums, variances = np.array([_scaled(windows, column) for column in counts.T]).T
    sizes, tokens = np.hstack(pieces)
    if tokens.any():
        errors = (tokens - sizes * tokens.sum() / sizes.sum()) * sums[2] / tokens.sum()
        variances[2] += errors @ errors * max(0, 1 - sizes.sum() / counts[:, 1].sum())
    documents, size, text_tokens, controls = map(round, sums)
    reading, _ = _scaled(windows, [window.seconds for window in windows])
    stored = sum(window.weight for window in windows)
    return RegisterAmounts(
        documents,
        size,
        text_tokens,
        {unit: round(2 * math.sqrt(each)) for unit, each in zip(UNITS, variances, strict=False)},
        ids=text_tokens + controls,
        share_read=min(1, sum(window.covered for window in windows) / stored) if stored else 1,
        removed=_removals(windows),
        core_hours=float(reading + encoding * size / max(sizes.sum(), 1)) / 3600,
    )


def _removals(windows: list[Window]) -> dict[str, Removal]:
    failed, (rows, _) = Failures(), _scaled(windows, [each.fates.total() for each in windows])
    for window in windows:
        failed.update(window.failed)
    return {
        test: Removal(
            float(_scaled(windows, [each.failed.counts[test] for each in windows])[0] / rows),
            failed.examples[test],
        )
        for test, _ in failed.counts.most_common()
    }


def _packs(settings: Settings, sizes: dict[str, int]) -> dict[str, dict[str, dict[str, float]]]:
    """Share out each pack's tokens as a run does. `sizes` are the ids of each register."""
    packs: dict[str, dict[str, dict[str, float]]] = {}
    before: dict[str, Counter[str]] = {}
    for name in sorted(settings.pack, key=lambda name: len(chain(name, settings.pack))):
        pack, before[name] = settings.pack[name], Counter()
        if (after := pack.follows) and after.pack in packs:
            drawn = {key: part["tokens"] for key, part in packs[after.pack].items()}
            rows = sum(drawn.values()) / settings.pack[after.pack].sequence_length
            part = 1 if after.rows is None else min(1, after.rows / rows)
            before[name] = before[after.pack] + Counter(
                {k: int(n * part) for k, n in drawn.items()}
            )
        own = {key: sizes[key] for key in trained_registers(pack, settings.registers)}
        left = {key: size - before[name][key] for key, size in own.items()}
        packs[name] = {
            key: {"tokens": tokens, "epochs": (before[name][key] + tokens) / own[key]}
            for key, tokens in quotas_of(name, pack.mix, pack.tokens, own, left).items()
        }
    return packs


def _notes(
    settings: Settings,
    registers: dict[str, RegisterAmounts],
    windows: dict[str, list[Window]],
    *,
    is_quick: bool,
) -> Iterator[str]:
    """Say what a run would complain of, and what no sample can show."""
    for name, budget in settings.sampled.items():
        if (size := registers[name].bytes * (1 - settings.validation)) < budget:
            yield f"{name} has about {show_size(size)} for its budget of {show_size(budget)}."
    for name, some in windows.items():
        if bad := [each.bad_row for each in some if each.bad_row]:
            fate = "stop at" if settings.on_bad_row == "fail" else "leave out"
            yield f"A run will {fate} bad rows of {name}, as in {min(bad)}."
    if is_quick:
        used = "the import without `extend`" if settings.tokenizer.origin else "a quick BPE"
        yield f"The recipe's tokenizer is not trained yet, so {used} has counted the tokens."
    if any(p.follows and p.follows.pack not in settings.pack for p in settings.pack.values()):
        yield "The packs' figures do not count what a stored pack has drawn."
    yield (
        "A sample cannot show which rows match others across the corpus, so none is taken off for "
        "`dedup`, `decontaminate`, `takedown` or copies of held-out text. Of a large compressed "
        "file it has only the start."
    )

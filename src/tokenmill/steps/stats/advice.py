"""What the figures tell the user: warnings that say what to change, and the comparison table.

A change is written as `key: value`, so that it can be pasted, and the tests do paste it.
"""

import json
from collections.abc import Iterator

from tokenmill.errors import listing
from tokenmill.report.spelling import label, language
from tokenmill.results.metrics import FEW_USES, MAIN, Compared, Compression, Corpus, Translated
from tokenmill.settings.types import show_size
from tokenmill.steps.stats.plan import MeasureSpec, Origin, Translations
from tokenmill.terminal import table

# Beyond these, a figure is worth a warning.
LANGUAGE_COST = 3
LARGE_REGISTER = 0.1
UNDERSAMPLED = 4

NAMES_SHOWN = 4

_BUDGETS = "Every register then needs a `budget`, which may be 0"
_TRAIN = f"train your own, with `tokenizer: {{model: bpe}}`. {_BUDGETS}"
_FIRST_STEP: dict[Origin, str] = {
    "imported": f"learn more tokens, with `tokenizer.extend: 4000`. {_BUDGETS}. Also ",
    "fixed": f"{_TRAIN}. Also ",
}


def lost_text(compression: Compression, lost: int, size: int, origin: Origin) -> Iterator[str]:
    """Warn if the main tokenizer changes text, or lost so many of the bins' `size` bytes."""
    rates = {n: t.tokenizers[MAIN].scores.round_trip_rate for n, t in compression.registers.items()}
    changed = [name for name, rate in rates.items() if rate not in (None, 1)]
    fix = "set `tokenizer.model: bpe`, `tokenizer.oov: split` and `tokenizer.normalizer: none`"
    fix = f"For a tokenizer that keeps it all, {fix if origin == 'trained' else _TRAIN}."
    if lost:
        yield (
            f"The tokenizer is lossy: {lost:,} bytes of the corpus ({100 * lost / size:.2g}%) "
            f"became unknown tokens or were dropped. {fix}"
        )
    elif changed:
        yield f"Some text of {listing(changed, NAMES_SHOWN)} does not decode to what it was. {fix}"


def tokenizer_warnings(
    spec: MeasureSpec, compression: Compression, corpus: Corpus
) -> Iterator[str]:
    """Warn of untrained ids, undersampled registers, and translations in the sample."""
    size = compression.size
    # An imported tokenizer's model has trained its ids elsewhere.
    if spec.origin in ("trained", "extended") and size and size.is_undertrained:
        kind, key = ("new", "extend") if spec.origin == "extended" else ("learned", "vocab_size")
        yield (
            f"{size.untrained / size.learned:.0%} of the {kind} ids occur fewer than {FEW_USES} "
            "times in the training bins, so their embeddings will stay untrained. Add text, or "
            f"lower `tokenizer.{key}`."
        )
    for name, share in corpus.registers.items() if spec.origin == "trained" else ():
        sample, bins = share.sample_share or 0, share.train_share or 0
        # A budget of 0 is a decision.
        if sample and bins >= max(LARGE_REGISTER, UNDERSAMPLED * sample):
            budget = show_size(share.sample_bytes * bins / sample)
            yield (
                f"{name} is {bins:.0%} of the training tokens but {sample:.1%} of the tokenizer's "
                f"sample. With `registers.{name}.budget: {budget}`, it will take fewer tokens."
            )
    for name in spec.sampled_translations:
        yield (
            f"The languages of {name} are not compared, since it is in the tokenizer's sample. "
            f"To compare them, set `registers.{name}.budget: 0`."
        )


def language_warnings(register: Translations, found: Translated, origin: Origin) -> Iterator[str]:
    """Warn of languages that cost many tokens, or of a register with nothing to compare."""
    name, (language_field, group_field) = register.selection.register, register.selection.keep
    if found.reference is None:
        yield (
            f"No two rows of {name} have the same `{group_field}` and a "
            f"different `{language_field}`, so no languages were compared. Check its "
            "`group_field` and `language_field`."
        )
        return
    costs = [(e.tokenizers[MAIN].cost.value or 0, code) for code, e in found.supported().items()]
    if costly := [each for each in sorted(costs, reverse=True) if each[0] > LANGUAGE_COST]:
        named = [f"{language(code) or code} {cost:.1f}×" for cost, code in costly]
        more = f"{{files: more/*, language: {json.dumps(costly[0][1])}, budget: 20 MB}}"
        yield (
            f"In {len(costly)} of the {len(costs)} well-covered languages of {name}, "
            f"the same content takes over {LANGUAGE_COST} times the tokens of "
            f"{language(found.reference) or found.reference}: {listing(named, NAMES_SHOWN)}. "
            f"If the model is meant for them, {_FIRST_STEP.get(origin, '')}give the sample more "
            f"of their text. You may have to add some, as in `registers.more: {more}`."
        )


def comparison_lines(compression: Compression) -> list[str]:
    """Lay out the table of bytes a token for the terminal, if there is more than one tokenizer."""
    folders = compression.folders
    if len(folders) < 2:
        return []
    rows = [
        ["bytes/token", *map(label, folders), "fewest tokens"],
        *(
            [n, *_figures(text, folders), _winner(text)]
            for n, text in compression.registers.items()
        ),
        ["total", *_figures(compression.total, folders), ""],
    ]
    lines = list(table(rows))
    if any("*" in cell for row in rows for cell in row[1:-1]):
        lines.append("* It loses text. Only what comes back is counted.")
    return lines


def _figures(text: Compared, folders: list[str]) -> Iterator[str]:
    for measured in map(text.tokenizers.__getitem__, folders):
        value = measured.bytes_per_token.value
        yield "-" if value is None else f"{'' if measured.kept_rate == 1 else '*'}{value:.2f}"


def _winner(text: Compared) -> str:
    if text.contest is None:
        return "-"
    if text.contest.won:
        return label(text.contest.leader)
    return "(too little text)" if text.contest.lead.low is None else "(too close)"

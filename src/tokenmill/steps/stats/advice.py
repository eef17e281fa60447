"""What the figures tell the user: warnings that say what to change, and the comparison table."""

from collections.abc import Iterator

from tokenmill.errors import listing
from tokenmill.report import spelling
from tokenmill.report.spelling import language
from tokenmill.results.metrics import (
    FEW_USES,
    MAIN,
    Compared,
    Compression,
    Corpus,
    Translated,
    in_order,
)
from tokenmill.steps.stats.plan import MeasureSpec, Origin, Translations

# Beyond these, a figure is worth a warning.
LANGUAGE_COST = 3
LARGE_REGISTER = 0.1
UNDERSAMPLED = 4

NAMES_SHOWN = 4

_CHEAPER_LANGUAGES: dict[Origin, str] = {
    "trained": "raise their text's `registers.<name>.budget`, or set `tokenizer.strategy: parity`",
    "imported": "add tokens for them with `tokenizer.extend`",
    "extended": "raise their text's `registers.<name>.budget`, or `tokenizer.extend`",
}
_MORE_PARITY = "give each a register with its `language` and a `budget`, or lower `pooled`"


def tokenizer_warnings(
    spec: MeasureSpec, compression: Compression, corpus: Corpus, *, lossy: bool
) -> Iterator[str]:
    """Warn of changed text, untrained ids and undersampled registers.

    `lossy` is whether the bins' tasks found lost text, which has a warning of its own.
    """
    if not lossy:
        yield from _changed_text(compression, spec.origin)
    yield from _untrained_ids(compression, spec.origin)
    if spec.origin == "trained":
        yield from _undersampled(corpus)
    for name in spec.sampled_translations:
        yield (
            f"The languages of {name} are not compared, since it is in the tokenizer's sample. "
            f"To compare them, set `registers.{name}.use: evaluation` in place of its `budget`."
        )


def seen_text_lines(compression: Compression) -> Iterator[str]:
    """Tell the user if a register's figures come from text in the tokenizer's sample."""
    if seen := [name for name, basis in compression.basis.items() if basis == "training"]:
        yield (
            f"No document of {listing(seen, NAMES_SHOWN)} is held out, so the figures come from "
            "text that a tokenizer may have been trained on. Raise `validation` for a fair test."
        )


def _changed_text(compression: Compression, origin: Origin) -> Iterator[str]:
    rates = {n: t.tokenizers[MAIN].scores.round_trip_rate for n, t in compression.registers.items()}
    if changed := [name for name, rate in rates.items() if rate not in (None, 1)]:
        fix = "a tokenizer with all 256 bytes and no normalizer in `from`"
        if origin == "trained":
            fix = "`model: bpe`, `oov: split` and `normalizer: none`"
        yield (
            f"Some text of {listing(changed, NAMES_SHOWN)} does not decode to what it was. "
            f"If the model must see it exactly, use {fix}."
        )


def _untrained_ids(compression: Compression, origin: Origin) -> Iterator[str]:
    # An imported tokenizer's model has trained its ids elsewhere.
    if origin != "imported" and (size := compression.size) and size.verdict == "too large":
        kind, key = ("new", "extend") if origin == "extended" else ("learned", "vocab_size")
        yield (
            f"{size.untrained:,} of {size.learned:,} {kind} ids occur fewer than {FEW_USES} times "
            "in the training bins, so their embeddings will stay untrained. Add text, or lower "
            f"`tokenizer.{key}`."
        )


def _undersampled(corpus: Corpus) -> Iterator[str]:
    for name, share in corpus.registers.items():
        sample, bins = share.sample_share or 0, share.train_share or 0
        # A budget of 0 is a decision.
        if sample and bins >= max(LARGE_REGISTER, UNDERSAMPLED * sample):
            yield (
                f"{name} is {bins:.0%} of the training tokens but {sample:.1%} of the tokenizer's "
                f"sample. Raise `registers.{name}.budget`, and it will take fewer tokens."
            )


def language_warnings(register: Translations, found: Translated, origin: Origin) -> Iterator[str]:
    """Warn of languages that cost many tokens, or of a register with nothing to compare."""
    if found.reference is None:
        yield (
            f"No two rows of {register.register} have the same `{register.group_field}` and a "
            f"different `{register.language_field}`, so no languages were compared. Check its "
            "`group_field` and `language_field`."
        )
        return
    costs = [(e.tokenizers[MAIN].cost.value or 0, name) for name, e in found.supported().items()]
    costly = [
        f"{language(code) or code} {cost:.1f}×"
        for cost, code in sorted(costs, reverse=True)
        if cost > LANGUAGE_COST
    ]
    if costly:
        fix = _MORE_PARITY if register.steers else _CHEAPER_LANGUAGES[origin]
        yield (
            f"In {len(costly)} of the {len(costs)} well-covered languages of {register.register}, "
            f"the same content takes over {LANGUAGE_COST} times the tokens of "
            f"{language(found.reference) or found.reference}: "
            f"{listing(costly, NAMES_SHOWN)}. If the model is meant for them, {fix}."
        )


def comparison_lines(compression: Compression) -> list[str]:
    """Lay out the table of bytes a token for the terminal, if there is more than one tokenizer."""
    folders = in_order(compression.vocab_sizes)
    if len(folders) < 2:
        return []
    texts = [*compression.registers.items(), ("total", compression.total)]
    rows = [[name, *(_figure(text, f) for f in folders), _winner(text)] for name, text in texts]
    heads = ["bytes/token", *map(spelling.label, folders), "winner"]
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), winner])
        for name, *figures, winner in (heads, *rows)
    ]
    if any("*" in cell for row in rows for cell in row[1:-1]):
        lines.append("* It loses text. Only what comes back is counted.")
    return lines


def _figure(text: Compared, folder: str) -> str:
    measured = text.tokenizers[folder]
    value = measured.bytes_per_token.value
    mark = "" if measured.kept_rate == 1 else "*"
    return "-" if value is None else f"{mark}{value:.2f}"


def _winner(text: Compared) -> str:
    if text.contest is None:
        return "-"
    if text.contest.won:
        return spelling.label(text.contest.leader)
    return "(too little text)" if text.contest.lead.low is None else "(too close)"

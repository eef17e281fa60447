"""The charts' geometry. `parts.html` draws them in HTML, so that no lettering shrinks."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tokenmill.report import spelling
from tokenmill.results.metrics import MAIN, Compression, Corpus, Usage

Series = Mapping[str, Sequence[float | None]]


class Bar(NamedTuple):
    """One bar, with the figure that stands beside it."""

    colour: str
    length: float  # from 0 to 1
    text: str


class Bars(NamedTuple):
    """A bar chart: for each labelled row, one bar of each series."""

    legend: dict[str, str]  # each series' colour
    rows: list[tuple[str, list[Bar]]]


class Lines(NamedTuple):
    """A line chart. Positions are percentages from the left and from the top."""

    legend: dict[str, str]
    points: dict[str, list[tuple[float, float]]]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]


def colours(names: Sequence[str]) -> dict[str, str]:
    """Give each name a colour. The hues are spread evenly, and neighbours differ in lightness."""
    return {
        name: f"oklch({(0.58, 0.73)[index % 2]} 0.13 {220 + 360 * index // len(names)})"
        for index, name in enumerate(names)
    }


def by_register(compression: Compression, figure: str, spell: Callable[[Any], str]) -> Bars:
    """Chart one of the main tokenizer's `Scores` for each register."""
    scores = {name: text.tokenizers[MAIN].scores for name, text in compression.registers.items()}
    names = sorted(scores, key=lambda name: -(scores[name].bytes_per_token or 0))
    return _bars(names, {figure: [getattr(scores[name], figure) for name in names]}, spell)


def curves(compression: Compression) -> Lines:
    """Chart bytes a token against the vocabulary's size."""
    drawn = {
        spelling.label(folder): [(math.log2(p.vocab_size), p.bytes_per_token) for p in curve]
        for folder in compression.folders
        if (curve := compression.curves[folder])
    }
    powers, heights = zip(*(point for points in drawn.values() for point in points), strict=True)
    left, top = math.ceil(min(powers)) - 1, math.floor(max(heights)) + 1
    width = math.ceil(max(powers)) - left + 0.5

    def place(power: float, height: float) -> tuple[float, float]:
        return round(100 * (power - left) / width, 1), round(100 - 100 * height / top, 1)

    across = range(left + 1, math.ceil(max(powers)) + 1, 1 + int(width) // 10)
    legend = colours(list(map(spelling.label, compression.folders)))
    return Lines(
        {label: legend[label] for label in drawn},
        {label: [place(*point) for point in points] for label, points in drawn.items()},
        {place(power, 0)[0]: spelling.power_of_two(1 << power) for power in across},
        {place(left, height)[1]: str(height) for height in range(0, top + 1, 1 + top // 8)},
    )


def uses(usage: Usage) -> Bars:
    """Chart how many ids have 0 uses, 1 to 9, 10 to 99, and so on."""
    labels = ["0", *(f"{spelling.count(10**power)}+" for power in range(len(usage.by_digits) - 1))]
    return _bars(labels[: len(usage.by_digits)], {"ids": usage.by_digits}, spelling.whole)


def shares(corpus: Corpus) -> Bars:
    """Chart each register's share of the training tokens and of the sample."""
    known = corpus.registers
    names = sorted(known, key=lambda name: -known[name].train_ids)
    series = {"training tokens": [known[name].train_share for name in names]}
    if any(share.sample_bytes for share in known.values()):
        series["tokenizer's sample"] = [known[name].sample_share for name in names]
    return _bars(names, series, spelling.percent)


def lengths(corpus: Corpus) -> Bars:
    """Chart the share of documents and of tokens in each class of length."""
    documents: Counter[int] = Counter()
    ids: Counter[int] = Counter()
    for classes in corpus.lengths.values():
        documents.update({each.up_to: each.documents for each in classes})
        ids.update({each.up_to: each.ids for each in classes})
    first, last = min(ids, default=1).bit_length(), max(ids, default=1).bit_length()
    limits = [1 << power for power in range(first - 1, last)]
    series = {
        name: [counts[limit] / (counts.total() or 1) for limit in limits]
        for name, counts in (("documents", documents), ("tokens", ids))
    }
    labels = [f"≤ {spelling.power_of_two(limit)}" for limit in limits]
    return _bars(labels, series, spelling.percent)


def _bars(labels: Sequence[str], series: Series, spell: Callable[[Any], str]) -> Bars:
    legend = colours(list(series))
    top = max((value or 0 for values in series.values() for value in values), default=0) or 1

    def bar(name: str, value: float | None) -> Bar:
        return Bar(legend[name], round((value or 0) / top, 4), spell(value))

    rows = ([bar(name, series[name][row]) for name in series] for row in range(len(labels)))
    return Bars(legend, list(zip(labels, rows, strict=True)))

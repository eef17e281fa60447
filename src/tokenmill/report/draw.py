"""Charts as inline SVG. pygal lays them out, and the page's style sheet colours them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pygal
from markupsafe import Markup
from pygal.style import Style

from tokenmill.report.spelling import visible

# Drawn for a phone. A wide screen shows two side by side, each a little larger.
_WIDTH, _HEIGHT = 400, 240
_STYLE = Style(label_font_size=11, major_label_font_size=11, value_font_size=10, title_font_size=11)
_COLOURS = 6
_DRAWN = ("g", "path", "rect", "circle", "text")

Series = Mapping[str, Sequence[float | None]]
Spell = Callable[[Any], str]


class Chart(NamedTuple):
    svg: Markup
    legend: dict[str, int]  # the colour of each series that has something to draw


def bars(labels: Sequence[str], series: Series, spell: Spell, top: float | None = None) -> Chart:
    """Horizontal, with the first label and the first series on top."""
    chart = pygal.HorizontalBar(
        _config(spell, top or _highest(series), 12 + len(labels) * (6 + 12 * len(series))),
        show_y_labels=True,
        show_x_labels=False,
        print_values=True,
        print_values_position="top",
        margin_right=44,
    )
    # pygal lists them from the bottom up.
    chart.x_labels = [visible(label) for label in reversed(labels)]
    for values in series.values():
        chart.add("", values[::-1])
    return _finish(chart, series)


def columns(
    labels: Sequence[str], series: Series, spell: Spell, title: str, height: int = _HEIGHT
) -> Chart:
    alone = len(series) == 1
    chart = pygal.Bar(
        _config(spell, _highest(series) * 1.1, height),
        x_title=title,
        print_values=alone,
        print_values_position="top",
        show_y_labels=not alone,
        show_minor_x_labels=False,
        x_labels_major_every=1 + len(labels) // 11,
    )
    chart.x_labels = list(labels)
    for values in series.values():
        chart.add("", values)
    return _finish(chart, series)


def lines(
    ticks: Mapping[int, str], series: Mapping[str, Sequence[tuple[float, float]]], title: str
) -> Chart:
    heights = {name: [y for _, y in points] for name, points in series.items()}
    config = _config("{:g}".format, _highest(heights) * 1.1, _HEIGHT)
    chart = pygal.XY(config, x_title=title, dots_size=3, margin_right=16)
    chart.x_labels = [{"value": value, "label": label} for value, label in ticks.items()]
    for points in series.values():
        chart.add("", points)
    return _finish(chart, series)


def _highest(series: Series) -> float:
    return max((value or 0 for values in series.values() for value in values), default=0) or 1


def _config(spell: Spell, top: float, height: int) -> Any:
    return pygal.Config(
        width=_WIDTH,
        height=height,
        range=(0, top),
        value_formatter=spell,
        style=_STYLE,
        css=[],
        js=[],
        margin=6,
        max_scale=6,
        truncate_label=16,
        show_legend=False,
        no_data_text="",
        disable_xml_declaration=True,
    )


def _finish(chart: Any, series: Mapping[str, Sequence[object]]) -> Chart:
    def for_page(root: Any) -> Any:
        """Without pygal's script, style, tooltips and date, and with our colour classes."""
        for parent in list(root.iter()):
            parent[:] = [node for node in parent if node.tag in _DRAWN]
            parent.attrib.pop("id", None)
            _, coloured, index = parent.get("class", "").rpartition(" color-")
            if coloured:
                parent.set("class", f"series c{int(index) % _COLOURS}")
        return root

    chart.add_xml_filter(for_page)
    legend = {name: index % _COLOURS for index, name in enumerate(series) if series[name]}
    # The serializer has escaped every label.
    return Chart(Markup(chart.render()), legend)

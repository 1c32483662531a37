"""Draws our curves with the published figures, a panel for each task."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from refrl.scripts import report_plots as style
from refrl.scripts.reproduce.comparison import SLACK, Series
from refrl.scripts.reproduce.papers import DEVIATIONS

CAPTION = (
    "Thin: each seed. Thick: their mean.\n"
    f"Diamonds: the published mean ± {DEVIATIONS} standard deviations."
)


def draw(all_series: list[Series]) -> Figure:
    tasks = list(dict.fromkeys(series.task for series in all_series))
    colours = style.colours(list(dict.fromkeys(series.label for series in all_series)))
    columns = min(len(tasks), style.COLUMNS)
    rows = math.ceil(len(tasks) / columns)
    height = rows * (style.PANEL_HEIGHT + style.LINE_HEIGHT * len(colours)) + 0.5
    figure = Figure(figsize=(columns * style.PANEL_WIDTH, height), dpi=110, layout="constrained")
    for place, task in enumerate(tasks, 1):
        axes = figure.add_subplot(rows, columns, place)
        members = [series for series in all_series if series.task == task]
        length = max(series.reached for series in members)
        for order, series in enumerate(members):
            # Side by side, or one step's bars would hide each other.
            shift = 0.012 * length * (order - (len(members) - 1) / 2)
            _draw_series(axes, series, colours[series.label], shift)
        style.decorate(axes, task, "simulator steps", "evaluation return")
    figure.supxlabel(CAPTION, fontsize=8, color="0.35")
    return figure


def _draw_series(axes: Axes, series: Series, colour: Any, shift: float) -> None:
    curves = [result.curve for result in series.results if result.curve]
    for curve in curves:
        axes.plot(list(curve), list(curve.values()), color=colour, linewidth=0.7, alpha=0.55)
    shared = sorted(set(curves[0]).intersection(*curves))
    mean = [np.mean([curve[step] for curve in curves]) for step in shared]
    label = f"{series.label} ({len(curves)} seed{'s' * (len(curves) != 1)})"
    marker = "o" if len(shared) == 1 else None
    legend = textwrap.fill(label, style.LEGEND_CHARACTERS)
    axes.plot(shared, mean, color=colour, linewidth=2, marker=marker, label=legend)
    for step, (centre, std, _) in series.figures.items():
        if step <= SLACK * series.reached:
            bar: dict[str, Any] = {"fmt": "D", "markerfacecolor": "white", "capsize": 3}
            axes.errorbar(step + shift, centre, DEVIATIONS * std, color=colour, zorder=3, **bar)

"""A report as one HTML page. The template escapes all text, and each plot is an image inside the page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from outfold.checks.sections import Check, Plot, Table
from outfold.core.display import shown

_MOST_BARS = 24  # so that a chart fits on one screen. The tables hold every value
_LIMIT_COLOUR = "#b3261e"


def render(title: str, verdict: str, checks: Sequence[Check], tables: Sequence[Table], plots: Sequence[Plot]) -> str:
    template = Environment(autoescape=True).from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        title=title,
        verdict=verdict,
        failed=[check for check in checks if not check.passed],
        passed=[check for check in checks if check.passed],
        tables=tables,
        images=[(_caption(plot), _image(plot)) for plot in map(_shortened, plots)],
        shown=shown,
    )


def _caption(plot: Plot) -> str:
    return plot.title if plot.kind == "bars" else f"The {plot.measure} of {plot.title} at each m"


def _shortened(plot: Plot) -> Plot:
    """Only the longest bars, if there are many."""
    most = _MOST_BARS // max(len(plot.series), 2)
    if plot.kind != "bars" or len(plot.x) <= most:
        return plot
    longest = np.nan_to_num(np.array(list(plot.series.values()), dtype=float)).max(axis=0)
    kept = np.argsort(-longest, kind="stable")[:most]
    series = {name: [values[at] for at in kept] for name, values in plot.series.items()}
    title = f"{plot.title}: the largest {most} of {len(plot.x):,}"
    return replace(plot, title=title, x=[plot.x[at] for at in kept], series=series)


def _image(plot: Plot) -> str:
    """The plot as a `data:` address."""
    inches_high = 1.0 + 0.17 * len(plot.x) * max(len(plot.series), 2) if plot.kind == "bars" else 3.6
    svg = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(8, inches_high), layout="constrained")
        axes = figure.subplots()
        drawn = _draw_bars(axes, plot) if plot.kind == "bars" else _draw_lines(axes, plot)
        axes.spines[["top", "right"]].set_visible(False)
        if len(plot.series) > 1:
            figure.legend(drawn, [_label(name) for name in plot.series], loc="outside right upper", frameon=False)
        figure.savefig(svg, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _draw_bars(axes: Axes, plot: Plot) -> list[Any]:
    drawn = []
    for index, values in enumerate(plot.series.values()):
        thickness = 0.8 / len(plot.series)
        centres = np.arange(len(plot.x)) - 0.4 + (index + 0.5) * thickness
        drawn.append(axes.barh(centres, np.array(values, dtype=float) - plot.start, thickness, left=plot.start))
    axes.set_yticks(range(len(plot.x)), [_label(name) for name in plot.x])
    axes.set(xlabel=plot.measure)
    if plot.mark is not None:
        axes.axvline(plot.mark, color=_LIMIT_COLOUR, linestyle="--", linewidth=1)
    axes.invert_yaxis()
    return drawn


def _draw_lines(axes: Axes, plot: Plot) -> list[Any]:
    drawn = []
    for values in plot.series.values():
        drawn += axes.semilogx(plot.x, np.array(values, dtype=float), marker=".")
    axes.set(xlabel="m", ylabel=plot.measure)
    axes.xaxis.set_major_formatter("{x:g}")
    return drawn


def _label(text: str) -> str:
    return "\n".join("".join(filter(str.isprintable, line))[:60] for line in text.split("\n")[:2])

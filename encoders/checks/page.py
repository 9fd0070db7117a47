"""A report as one HTML page. The template escapes all text, and each plot is an image inside the page."""

import base64
import io
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import pandas as pd
from jinja2 import Environment
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from outfold.checks.sections import Plot
from outfold.core.display import shown

if TYPE_CHECKING:
    from outfold.checks.report import Report

_MOST_BARS = 24  # so that a chart fits on one screen. The tables hold every value


def render(report: "Report") -> str:
    template = Environment(autoescape=True).from_string((files(__package__) / "report.html").read_text("utf-8"))
    plots = [plot for plot in report.plots if plot is not report.chart]
    images = [_image(plot) for plot in [report.chart, *plots] if plot]
    passed = [check for check in report.checks if check.passed]
    return template.render(report=report, passed=passed, failed=report._failed, images=images, shown=shown)


def _image(plot: Plot) -> tuple[str, str]:
    """The plot's caption, and the plot as a `data:` address."""
    svg, draw = io.BytesIO(), _draw_bars if plot.kind == "bars" else _draw_lines
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(8, 3.6), layout="constrained")
        axes = figure.subplots()
        caption = draw(axes, plot, pd.DataFrame(plot.series, plot.x, dtype=float))
        axes.spines[["top", "right"]].set_visible(False)
        if len(plot.series) > 1:
            drawn: Any = axes.containers or axes.lines
            figure.legend(drawn, [*map(_label, plot.series)], loc="outside right upper", frameon=False)
        figure.savefig(svg, format="svg")
    return caption, "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _draw_bars(axes: Axes, plot: Plot, values: pd.DataFrame) -> str:
    """Only the longest, if there are many."""
    caption, slots, thickness = plot.title, max(len(plot.series), 2), 0.8 / len(plot.series)
    most = _MOST_BARS // slots
    if len(values) > most:
        caption += f": the largest {most} of {len(values):,}"
        values = values.iloc[np.argsort(-values.max(axis=1).to_numpy(), kind="stable")[:most]]
    tops = np.arange(len(values)) - 0.4
    for index, name in enumerate(values):
        axes.barh(tops + index * thickness, values[name] - plot.start, thickness, left=plot.start, align="edge")
    axes.set_yticks(tops + 0.4, values.index.map(_label))
    axes.set(xlabel=plot.measure)
    if plot.mark is not None:
        axes.axvline(plot.mark, color="#b3261e", linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.figure.set(figheight=1.0 + 0.17 * len(values) * slots)
    return caption


def _draw_lines(axes: Axes, plot: Plot, values: pd.DataFrame) -> str:
    axes.semilogx(plot.x, values.to_numpy(), marker=".")
    axes.set(xlabel="m", ylabel=plot.measure)
    axes.xaxis.set_major_formatter("{x:g}")
    return f"The {plot.measure} of {plot.title} at each m"


def _label(text: str) -> str:
    return "\n".join("".join(filter(str.isprintable, line))[:60] for line in text.split("\n")[:2])

"""A report as one HTML page. The template escapes all text, and each plot is an image inside the page."""

import base64
import io
from importlib.resources import files
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment
from matplotlib.figure import Figure

from outfold.checks.report import Plot, Report, shown


def render(report: Report) -> str:
    template = Environment(autoescape=True).from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(report=report, shown=shown, images=[(plot.title, _image(plot)) for plot in report.plots])


def _image(plot: Plot) -> str:
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(
            figsize=(8, 1.6 + 0.2 * len(plot.x) * len(plot.series) if plot.kind == "bars" else 3.6),
            layout="constrained",
        )
        axes = figure.subplots()
        drawn: list[Any] = []
        for at, values in enumerate(np.array(each, dtype=float) for each in plot.series.values()):
            if plot.kind == "bars":
                height = 0.8 / len(plot.series)
                drawn.append(axes.barh(np.arange(len(plot.x)) + (at + 0.5) * height - 0.4, values, height))
            else:
                drawn.append(axes.semilogx(plot.x, values, marker=".")[0])
        if plot.kind == "bars":
            axes.set_yticks(range(len(plot.x)), [_label(name) for name in plot.x])
            axes.set(xlabel=plot.measure)
            axes.invert_yaxis()
        else:
            axes.set(xlabel="m", ylabel=plot.measure)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(drawn, [*map(_label, plot.series)], loc="outside right upper", frameon=False)
        figure.savefig(svg := io.BytesIO(), format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _label(text: str) -> str:
    return "".join(filter(str.isprintable, text))[:40]

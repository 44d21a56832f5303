"""The figures' common look."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
RISING = ("#0072B2", "#009E73", "#E69F00", "#D55E00", "#7A1F5C")  # for groups in order of risk
GREY = "#66717c"
STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9.5,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "prostafed",  # The same results give the same bytes.
    "text.parse_math": False,
}
MAX_LEGEND = 12


def square(title: str, **settings: Any) -> tuple[Figure, Axes]:
    figure = Figure((4.4, 4.1))
    axes = figure.add_axes((0.145, 0.15, 0.82, 0.77))
    axes.set(title=title, **settings)
    return figure, axes


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def as_svg(draw: Callable[[], Figure], synthetic: bool) -> str:
    with matplotlib.rc_context(STYLE):
        figure, text = draw(), io.StringIO()
        if synthetic:  # A figure can be lifted out of the report, so it carries the label itself.
            figure.text(0.995, 0.005, "synthetic data", ha="right", va="bottom", color=GREY, size=7, style="italic")
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()

"""Forest plots."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from server.report.blocks import Json, in_words
from server.report.figures.drawing import COLOURS, GREY

ROW_INCHES, WIDTH_INCHES = 0.22, 9.0
RATIOS = np.array([0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50])


def forest(rows: Sequence[tuple[str, Json | None]], title: str, axis: str, ratios: bool) -> Figure:
    """A row with no estimate is a heading. `ratios` are drawn on a log scale about 1, and others from 0 to 1."""
    height = ROW_INCHES * len(rows) + 1
    figure = Figure((WIDTH_INCHES, height))
    axes = figure.add_axes((0.36, 0.6 / height, 0.44, 1 - 1 / height), facecolor="none")
    found = [each for _, each in rows if each]
    least, most = min(each["low"] for each in found), max(each["high"] for each in found)
    if ratios:
        limits = np.clip([min(least, 0.5) / 1.1, max(most, 2) * 1.1], RATIOS[0], RATIOS[-1])
        ticks = RATIOS[(limits[0] <= RATIOS) & (limits[1] >= RATIOS)]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        limits = np.array([min(least, 0.45) - 0.02, 1.01])
    axes.set(title=title, xlabel=axis, xlim=tuple(limits), ylim=(len(rows) - 0.4, -0.6), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.axvline(1 if ratios else 0.5, color=GREY, linewidth=0.8, linestyle=":")
    places, beside = [place for place, (_, each) in enumerate(rows) if each], axes.get_yaxis_transform()
    axes.hlines(places, *(np.clip([each[key] for each in found], *limits) for key in ("low", "high")), color=COLOURS[0])
    axes.plot([each["value"] for each in found], places, "s", color=COLOURS[0], markersize=4.5)
    for place, (name, each) in enumerate(rows):
        axes.text(
            -0.77 if each else -0.8, place, name[:58], transform=beside, va="center", weight=None if each else "bold"
        )
        if each:
            axes.text(1.04, place, in_words(each), transform=beside, va="center")
    return figure

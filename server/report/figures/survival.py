"""Kaplan-Meier curves with their bands and numbers at risk, and the table of who changes risk group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from common.stats.site_counts import Headcount
from server.report.blocks import Json, is_missing, p_in_words
from server.report.figures.drawing import GREY, RISING, colour

PANEL_INCHES, CURVE_INCHES, LINE_INCHES = 3.2, 2.0, 0.16
LEFT_INCHES = 0.62


def survival_curves(panels: Mapping[str, Json], heading: str, per_row: int) -> Figure:
    """A panel for each comparison, by its title."""
    lines = max(len(panel["groups"]) for panel in panels.values())
    width, below = PANEL_INCHES * 3 / per_row, 0.75 + lines * LINE_INCHES
    height, rows = CURVE_INCHES + below + 0.35, -(-len(panels) // per_row)
    size = np.array([width * per_row, height * rows + 0.3])
    figure = Figure(tuple(size))
    figure.text(0.01, 1 - 0.05 / size[1], heading, va="top", weight="bold")
    curves = [curve for panel in panels.values() for curve in panel["groups"].values()]
    years = min(max(max(points_of(curve), default=12) for curve in curves) / 12, 15)
    for index, (title, panel) in enumerate(panels.items()):
        corner = np.array([index % per_row * width + LEFT_INCHES, (rows - 1 - index // per_row) * height + below])
        extent = np.array([width - LEFT_INCHES - 0.18, CURVE_INCHES])
        axes = figure.add_axes((*corner / size, *extent / size))
        axes.set(title=title, xlim=(0, years), ylim=(0, 1.02), xlabel="Years")
        axes.set_ylabel("" if index % per_row else "Recurrence-free")
        _panel(axes, panel, years)
    return figure


def points_of(curve: Json) -> dict[int, tuple[float, float, float]]:
    """By month: the survival and its limits. A reported year is among them if the steps end before it."""
    points = dict(zip(curve["months"], zip(curve["survival"], curve["low"], curve["high"], strict=True), strict=True))
    for years, rate in curve["rates"].items():
        last = max(points, default=0)
        if curve["coarsened"] and not is_missing(rate) and 12 * int(years) > last:
            points[12 * int(years)] = rate["value"], rate["low"], rate["high"]
    return points


def _at_risk(curve: Json, month: float) -> str:
    """Between the ends of two steps it is read off a straight line, and after the last it is not known."""
    at_risk = [*curve["at_risk"], curve["unending"]]
    if "sizes" not in curve:
        return f"{at_risk[np.searchsorted(curve['months'], month, 'right')]:,}"
    if not month:
        return str(Headcount(**curve["sizes"][0]))
    if month > max(curve["months"], default=0):
        return ""
    return f"~{max(5 * round(np.interp(month, [0, *curve['months']], at_risk) / 5), 5):,}"


def _panel(axes: Axes, panel: Json, years: float) -> None:
    ticks = np.arange(0, years + 1e-9, 1 if years <= 6 else 2 if years <= 11 else 3)
    axes.set(xticks=ticks, yticks=(0, 0.25, 0.5, 0.75, 1))
    groups, place = panel["groups"], axes.get_xaxis_transform()
    shades = np.linspace(0, 3 + (len(groups) > 3), len(groups)).round().astype(int)
    axes.text(0, -0.5 / CURVE_INCHES, "At risk", transform=place, size=7.5, color=GREY, ha="center", va="center")
    for index, (name, curve) in enumerate(groups.items()):
        tint = RISING[shades[index]] if len(groups) <= len(RISING) else colour(index)
        points = {0: (1, 1, 1), **points_of(curve)}
        times = np.array(list(points)) / 12
        survival, low, high = np.array(list(points.values())).T
        if curve["coarsened"]:  # Nothing is known between its points.
            axes.plot(times, survival, ".-", color=tint, label=name, linewidth=1.1, markersize=4)
            axes.fill_between(times, low, high, color=tint, alpha=0.12, lw=0)
        else:
            axes.step(times, survival, where="post", color=tint, label=name, linewidth=1.3)
            axes.fill_between(times, low, high, step="post", color=tint, alpha=0.12, lw=0)
        height = -(0.67 + index * LINE_INCHES) / CURVE_INCHES
        for tick in ticks:
            left = _at_risk(curve, 12 * tick)
            axes.text(tick, height, left, transform=place, size=7.5, color=tint, ha="center", va="center")
    test = None if is_missing(panel["log_rank"]) else f"Log-rank {p_in_words(panel['log_rank'])}"
    falls_early = any(s < 0.4 and m < 5 * years for c in groups.values() for m, (s, *_) in points_of(c).items())
    corner: Any = "best" if falls_early else "lower left"
    legend = axes.legend(loc=corner, title=test, title_fontsize=8, fontsize=7.5, handlelength=1.2, labelspacing=0.2)
    legend.set(alignment="left", frame_on=True, zorder=1.5)
    legend.get_frame().set(alpha=0.7, linewidth=0)


def reclassification_grid(found: Json, old: str, new: str) -> Figure:
    counts, names = np.array(found["counts"]), [name.replace(" ", "\n", 1) for name in found["groups"]]
    about = "~" if found.get("under") else ""
    up, down = found.get("moves") or (f"{'at least ' * found['coarsened']}{found[way]:,}" for way in ("up", "down"))
    figure = Figure((4.4, 4.1))
    axes = figure.add_axes((0.27, 0.27, 0.7, 0.65))
    direction = np.sign(np.subtract.outer(np.arange(len(counts)), np.arange(len(counts))))
    strength = -direction * (0.2 + 0.5 * counts / max(counts.max(), 1)) * (counts > 0)
    axes.pcolormesh(strength, cmap="RdBu_r", vmin=-1, vmax=1, edgecolors="white")
    for (row, column), value in np.ndenumerate(counts):
        axes.text(column + 0.5, row + 0.5, f"{about}{value:,}" if value else "", ha="center", va="center")
    centres = np.arange(len(counts)) + 0.5
    axes.set_xticks(centres, names, size=7.5, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(centres, names, size=7.5)
    axes.set(xlabel=new, ylabel=old, title=f"{up} move up (red), {down} down (blue)")
    axes.invert_yaxis()
    return figure

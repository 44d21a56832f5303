"""The diagram of patient flow."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from server.report.figures.drawing import GREY

LINE_INCHES = 0.17
BOX = {"boxstyle": "round,pad=0.6", "facecolor": "#f2f5f8", "edgecolor": GREY}


def patient_flow(everyone: str, excluded: Sequence[str], eligible: str, arms: Mapping[str, Sequence[str]]) -> Figure:
    """`arms` has the lines of each box into which the eligible patients go."""
    upper = 0.9 + len(excluded) * LINE_INCHES if excluded else 0
    lower = 0.75 + LINE_INCHES * max(map(len, arms.values()), default=0)
    height = upper + 1.05 + lower
    figure = Figure((9, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(height, 0))
    axes.set_axis_off()

    def box(x: float, top: float, lines: Sequence[str], align: str = "center") -> None:
        axes.text(x, top, "\n".join(lines), ha=align, va="top", bbox=BOX, linespacing=1.35)

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0})

    if excluded:
        box(0.5, 0.15, [everyone])
        box(0.56, 0.6, excluded, "left")
        arrow((0.5, 0.37), (0.5, upper + 0.07))
        arrow((0.5, 0.68), (0.55, 0.68))
    box(0.5, upper + 0.15, [eligible])
    for index, (name, lines) in enumerate(arms.items()):
        x = (index + 0.5) / len(arms)
        axes.plot((0.5, 0.5, x), (upper + 0.37, upper + 0.65, upper + 0.65), color=GREY, linewidth=1)
        arrow((x, upper + 0.65), (x, upper + 0.97))
        box(x, upper + 1.05, [name, *lines])
    return figure

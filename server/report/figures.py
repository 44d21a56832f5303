"""The report's figures, as SVG."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "prostafed",  # The same results give the same bytes.
}
SIZE_INCHES = (4.4, 4.3)
MAX_LEGEND_SITES = 12


@matplotlib.rc_context(STYLE)
def learning_curves(task: Mapping[str, Any], title: str) -> str:
    figure = Figure(SIZE_INCHES)
    axes = figure.subplots()
    rounds = [row["round"] for row in task["history"]]
    for name, colour in zip(("training", "validation"), COLOURS, strict=False):
        losses = [row[f"{name}_loss"] for row in task["history"]]
        if any(loss is not None for loss in losses):
            axes.plot(rounds, losses, ".-", color=colour, label=name.capitalize())
    axes.axvline(task["chosen_round"], color="grey", linestyle=":", label="Chosen model")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Round", ylabel="Binary cross-entropy", title=title, ylim=(0, 1.05 * axes.get_ylim()[1]))
    figure.legend(loc="outside lower center", ncols=3)
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def roc_curves(task: Mapping[str, Any], title: str) -> str | None:
    sites = {name: site for name, site in task["sites"].items() if site["roc"]}
    if not sites:
        return None
    figure = Figure(SIZE_INCHES)
    axes = figure.subplots()
    axes.plot((0, 1), (0, 1), color="lightgrey", linewidth=1)
    for index, (name, site) in enumerate(sites.items()):
        held_out = site["group"] == "held_out"
        axes.plot(
            site["roc"]["false_positive_rate"],
            site["roc"]["true_positive_rate"],
            ".-" if held_out else ".--",
            color=COLOURS[index % len(COLOURS)],
            linewidth=2 if held_out else 1.2,
            label=f"{name}, {'held out' if held_out else 'test'}: AUC {site['auc']['value']:.2f}",
        )
    axes.set(xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity", title=title)
    if len(sites) <= MAX_LEGEND_SITES:
        figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return _svg(figure)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()

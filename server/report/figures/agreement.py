"""Distances between readers, with their dendrogram."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from server.report.figures.drawing import GREY


def clustered_distances(names: Sequence[str], distances: Sequence[float], title: str) -> Figure:
    """`distances` are for each pair in turn. The linkage is by average."""
    figure = Figure((4.4, 4.6))
    tree, cells = figure.add_axes((0.3, 0.76, 0.66, 0.17), title=title), figure.add_axes((0.3, 0.2, 0.66, 0.55))
    linkage = hierarchy.linkage(distances, "average")
    order = hierarchy.dendrogram(linkage, ax=tree, no_labels=True, link_color_func=lambda _: GREY)["leaves"]
    table, centres = squareform(distances)[np.ix_(order, order)], np.arange(len(names)) + 0.5
    cells.pcolormesh(table, cmap="Blues_r", vmin=-0.6, vmax=1, edgecolors="white")
    for (row, column), value in np.ndenumerate(table):
        text = f"{value:.2f}" if row != column else ""
        cells.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=min(8, 52 / len(names)))
    cells.set_xticks(centres, [names[i] for i in order], size=7.5, rotation=40, ha="right", rotation_mode="anchor")
    cells.set_yticks(centres, [names[i] for i in order], size=7.5)
    cells.invert_yaxis()
    tree.spines["bottom"].set_visible(False)
    return figure

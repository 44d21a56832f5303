"""A network's features for a site's patients: their clusters, and their pictures in two dimensions."""

import base64
import contextlib
import importlib.util
import io
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

from common.imaging.separable import Floats

MAX_CLUSTERED = 2000  # patients; the others go to the nearer cluster
LEAST_EMBEDDED = 10
CLASSES = ListedColormap(["#0072B2", "#D55E00"])
EXTRA = "it needs the extra: pip install 'prostafed[embeddings]'"


@dataclass(frozen=True)
class Clusters:
    scaled: Floats  # to 0..1 over the patients that it was learnt on
    learnt_on: Any  # their places
    tree: Floats
    assigned: Any  # 0 or 1, for every patient


def cluster(features: Floats, learn: Any) -> Clusters:
    """Ward's two clusters of the patients in `learn`. Everyone else goes to the nearer of their centres."""
    places = np.flatnonzero(learn)[:MAX_CLUSTERED]
    low, span = features[places].min(axis=0), np.ptp(features[places], axis=0)
    scaled = (features - low) / np.where(span > 0, span, np.inf)
    tree = hierarchy.linkage(scaled[places], "ward")
    own = hierarchy.cut_tree(tree, 2).ravel()
    assigned = cdist(scaled, [scaled[places[own == each]].mean(axis=0) for each in (0, 1)]).argmin(axis=1)
    assigned[places] = own
    return Clusters(scaled, places, tree, assigned)


def heat_map(found: Clusters, labels: Any) -> str:
    figure = Figure((9, 5.5), layout="constrained")
    tree, bar, cells = figure.subplots(3, height_ratios=(3, 0.5, 12))
    drawn = hierarchy.dendrogram(found.tree, ax=tree, no_labels=True, color_threshold=0, above_threshold_color="#444")
    patients = found.learnt_on[drawn["leaves"]]
    values = found.scaled[patients].T
    bar.imshow(labels[None, patients], CLASSES, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    image = cells.imshow(
        values[hierarchy.leaves_list(hierarchy.linkage(values, "ward"))], aspect="auto", interpolation="nearest"
    )
    tree.set_axis_off()
    bar.set(xticks=[], yticks=[0], yticklabels=["Label"])
    cells.set(xticks=[], yticks=[], xlabel=f"{len(patients):,} patients", ylabel=f"{len(values):,} features")
    figure.colorbar(image, ax=cells, label="Scaled value", pad=0.01)
    return _png(figure)


def embeddings(scaled: Floats, labels: Any, seen: Any) -> Iterator[tuple[str, str | None, str | None]]:
    """Each method's name, and its picture or else why there is none."""
    centred = scaled - scaled.mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    components = (left * sizes)[:, :50]
    yield "PCA", _scatter(components, labels, seen), None
    for name in ("UMAP", "PHATE"):
        if importlib.util.find_spec(name.lower()) is None:
            yield name, None, EXTRA
        elif len(scaled) < LEAST_EMBEDDED:
            yield name, None, f"it needs {LEAST_EMBEDDED} patients"
        else:
            # They comment on seeds and on small samples.
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
                library, near = importlib.import_module(name.lower()), min(15, len(scaled) - 2)
                options = (
                    {"n_neighbors": near} if name == "UMAP" else {"knn": min(5, near), "n_pca": None, "verbose": 0}
                )
                points = getattr(library, name)(random_state=0, **options).fit_transform(components)
            yield name, _scatter(points, labels, seen), None


def _scatter(points: Floats, labels: Any, seen: Any) -> str:
    figure = Figure((3.6, 3.4), layout="constrained")
    axes = figure.subplots()
    colours = CLASSES(labels.astype(float))
    axes.scatter(points[seen, 0], points[seen, 1], s=18, facecolors="none", edgecolors=colours[seen], linewidths=0.8)
    axes.scatter(points[~seen, 0], points[~seen, 1], s=18, c=colours[~seen])
    axes.set(xticks=[], yticks=[])
    return _png(figure)


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()

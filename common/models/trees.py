"""A tree, a forest or boosted trees, grown from a table of counts and kept as plain numbers."""

from typing import Any, Literal

import numpy as np

from common.imaging.separable import Floats

Method = Literal["tree", "forest", "boosted"]
# A leaf's value; or a column, a level, and the nodes for patients at or below that level and for those above.
Node = float | tuple[int, int, Any, Any]
TREES, BOOSTING_RATE = 200, 0.03


def grow(counts: Any, method: Method, depth: int, least: int, seed: int) -> tuple[list[Node], Floats]:
    """`counts` crosses each column's levels and then the outcome. No leaf rests on fewer than `least` patients.

    Returns nodes whose values add up to a probability, or for boosting to a logit; and each column's importance.
    """
    from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

    cells = np.repeat(np.indices(counts.shape).reshape(counts.ndim, -1).T, counts.ravel(), axis=0)
    columns, outcome = cells[:, :-1], cells[:, -1]
    limits = {"max_depth": depth, "min_samples_leaf": least, "random_state": seed % 2**32}
    if method == "boosted":
        model = GradientBoostingClassifier(n_estimators=TREES, learning_rate=BOOSTING_RATE, **limits)
        trees = [_node(tree.tree_, 0, BOOSTING_RATE) for tree in model.fit(columns, outcome).estimators_[:, 0]]
        return [float(np.log(outcome.mean() / (1 - outcome.mean()))), *trees], model.feature_importances_
    alone = {"n_estimators": 1, "bootstrap": False, "max_features": None}
    model = RandomForestClassifier(**(alone if method == "tree" else {"n_estimators": TREES}), **limits)
    estimators = model.fit(columns, outcome).estimators_
    return [_node(tree.tree_, 0, 1 / len(estimators)) for tree in estimators], model.feature_importances_


def values(node: Node, levels: Any) -> Any:
    """`levels` has a row for each column."""
    if not isinstance(node, tuple | list):
        return np.full(levels.shape[1], node)
    column, level, lower, upper = node
    return np.where(levels[column] <= level, values(lower, levels), values(upper, levels))


def _node(tree: Any, at: int, weight: float) -> Node:
    if tree.children_left[at] < 0:
        return float(weight * tree.value[at, 0, -1])
    below, above = (_node(tree, child[at], weight) for child in (tree.children_left, tree.children_right))
    return int(tree.feature[at]), int(tree.threshold[at]), below, above

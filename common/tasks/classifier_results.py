"""A classifier's part of `results.json`."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from common.protocol.plugin import Answers
from common.protocol.study import Study
from common.settings import Frozen
from common.stats.classification import METRICS, Performance
from common.stats.estimate import Estimate, Unavailable
from common.tasks.exclusions import Excluded
from common.tasks.rounds import Round

Group = Literal["test", "held_out"]


class Roc(Frozen):
    false_positive_rate: tuple[float, ...]
    true_positive_rate: tuple[float, ...]
    coarsened: bool  # whether it has steps of several patients


class SiteResult(Frozen):
    group: Group
    positives: int | None = None
    negatives: int | None = None
    auc: Estimate
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    f1: Estimate
    roc: Roc | None = None


class ClassifierResult(Frozen):
    chosen_round: int
    threshold: float
    training_patients: Mapping[str, int]
    validation_patients: Mapping[str, int]
    devices: Mapping[str, str]
    ineligible: Mapping[str, Excluded | str]
    sites: Mapping[str, SiteResult]
    pooled: Mapping[Group, Mapping[str, Estimate]]
    history: tuple[Round, ...]
    notes: tuple[str, ...]


def site_results(study: Study, answers: Answers[Performance]) -> dict[str, SiteResult]:
    results = {}
    for site in study.sites:
        fields: dict[str, object] = {"group": "test" if site in study.train_sites else "held_out"}
        if found := answers.released.get(site):
            reason = f"undefined: every patient is {'positive' if found.positives else 'negative'}"
            fields |= {"positives": found.positives, "negatives": found.negatives, "roc": _roc(found)}
        else:
            reason = answers.withheld[site]
        estimates = {name: getattr(found, name, None) or Unavailable(reason=reason) for name in METRICS}
        results[site] = SiteResult.model_validate(fields | estimates)
    return results


def pooled_results(sites: Mapping[str, SiteResult]) -> dict[Group, Mapping[str, Estimate]]:
    """A pooled AUC is not a mean of the sites' own, so it is known only where a group is one site."""
    several = Unavailable(reason="withheld: pooling sites needs finer tables than may leave in the clear")
    pooled: dict[Group, Mapping[str, Estimate]] = {}
    for group in dict.fromkeys(result.group for result in sites.values()):
        first, *others = (result for result in sites.values() if result.group == group)
        pooled[group] = {name: several if others else getattr(first, name) for name in METRICS}
    return pooled


def _roc(found: Performance) -> Roc | None:
    # One step is the diagonal whatever the scores, and would read as a useless model.
    if not (found.positives and found.negatives) or len(found.roc_steps) == 1:
        return None
    true, false = (np.cumsum([(0, 0), *found.roc_steps], axis=0) / (found.positives, found.negatives)).T
    coarsened = len(found.roc_steps) < found.positives + found.negatives
    return Roc(false_positive_rate=tuple(false), true_positive_rate=tuple(true), coarsened=coarsened)

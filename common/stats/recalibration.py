"""Make a score into a probability, by a regression on it alone, and choose where to cut it."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from common.clinical.variables import DAYS_IN_YEAR
from common.disclosure.tables import cross_table
from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import Question
from common.protocol.rows import Factor, Who
from common.stats.calibration import SumRiskBands, risk_bands
from common.stats.cox import CoxLikelihood, SumBaselineHazard
from common.stats.cuts import number_cuts
from common.stats.design import Linear, SumColumns, plan_design
from common.stats.logistic import LogisticLikelihood
from common.stats.moments import SumMoments
from common.stats.newton import Problem, maximise
from common.stats.predictions import KeepPredictions, Predictor
from common.stats.target import Target

Rule = Literal["accuracy", "youden"]
PROBABILITY_QUESTIONS: Sequence[type[Question]] = (SumColumns, LogisticLikelihood)
RISK_QUESTIONS: Sequence[type[Question]] = (SumColumns, CoxLikelihood, SumBaselineHazard)
THRESHOLD_QUESTIONS: Sequence[type[Question]] = (KeepPredictions, SumMoments, SumRiskBands)
# It keeps the slope finite for a score that separates the classes.
SLIGHT_RIDGE = 0.5


def as_probability(run: Run, who: Who, score: str, label: str) -> Conversation[Predictor]:
    """Platt's scaling."""
    design = (yield from plan_design(run, who, label, [score], ())).design
    problem = Problem(np.zeros(1 + len(design.terms)), np.ones(1 + len(design.terms), bool), SLIGHT_RIDGE)
    (fit,) = yield from maximise(run, LogisticLikelihood(who=who, design=design, outcome=label), [problem])
    intercept, *slopes = fit.coefficients
    return Predictor(linear=Linear(design=design, coefficients=tuple(slopes), intercept=intercept))


def as_risk(run: Run, who: Who, score: str, years: float, ridge: float = 0) -> Conversation[Predictor]:
    design = (yield from plan_design(run, who, "recurrence", [score], ())).design
    problem = Problem(np.zeros(len(design.terms)), np.ones(len(design.terms), bool), ridge)
    (fit,) = yield from maximise(run, CoxLikelihood(who=who, design=design), [problem])
    return (yield from cox_predictor(run, who, Linear(design=design, coefficients=tuple(fit.coefficients)), years))


def cox_predictor(run: Run, who: Who, linear: Linear, years: float) -> Conversation[Predictor]:
    """A call is positive where the risk is above that of the mean patient."""
    question = SumBaselineHazard(
        who=who, design=linear.design, coefficients=linear.coefficients, days=years * DAYS_IN_YEAR
    )
    weight, hazard = (yield from run.pool(question)).statistics
    return Predictor(linear=linear, years=years, baseline_hazard=hazard / weight if weight else None)


def with_threshold(run: Run, who: Who, target: Target, predictor: Predictor, rule: Rule) -> Conversation[Predictor]:
    """The best of the edges between bands of risk that hold enough patients, or the middle one of several."""
    model = f"{run.key}.uncut"
    yield from run.collect(KeepPredictions(model=model, predictor=predictor), run.sites_for(who))
    try:
        bands, negative, positive = yield from _classes_by_band(run, who, target, f"{model}_probability")
        if not (bands.edges and negative.any() and positive.any()):
            raise Undefined("withheld: there are too few patients to compare thresholds")
    except Undefined as why:
        run.note(f"The threshold was not tuned ({why}).")
        return predictor
    missed, spared = positive.cumsum(), negative.cumsum()
    merit = (spared - missed if rule == "accuracy" else spared / spared[-1] - missed / missed[-1])[:-1]
    best = np.flatnonzero(merit >= merit.max() - 1e-9)
    return predictor.model_copy(update={"threshold": predictor.score_at(bands.edges[best[len(best) // 2]])})


def _classes_by_band(run: Run, who: Who, target: Target, probability: str) -> Conversation[tuple[Factor, Any, Any]]:
    """The bands, with the negatives and the positives in each."""
    who = who.knowing(probability)
    if target.years:
        bands, pool = yield from risk_bands(run, who, target, probability)
        _, _, weight, positive, _ = pool.parts((5, bands.size), 3)[0]
        return bands, weight - positive, positive
    # A good cut leaves only a few on the wrong side, so exact counts could not be had there.
    bands = yield from number_cuts(run, who, probability)
    table = yield from cross_table(run, who, bands, *target.factors, rough=True)
    return bands, table.counts[:, 0], table.counts[:, 1]

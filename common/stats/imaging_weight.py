"""A clinical risk score with imaging, in which the imaging counts for as much as the training patients bear out.

The published sum gives each positive call a point, so it moves patients between groups even if the calls are noise.
"""

from collections.abc import Sequence

import numpy as np

from common.clinical.patient import Split
from common.clinical.variables import OUTCOME, VARIABLES
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Done, Keep, Question, Visit
from common.protocol.rows import EVERYONE, IN_SAMPLE
from common.stats.cox import CoxLikelihood
from common.stats.design import SumColumns, plan_design
from common.stats.estimate import Z
from common.stats.newton import Problem, maximise

CALLS = "biomarkers"
MOST_POINTS = 2  # for each positive call


class KeepWithImaging(Keep):
    sends = "Nothing: the site adds the weighted imaging calls to a clinical risk score, and keeps the sums"
    splits: tuple[Split, ...] = EVERYONE.splits

    score: str
    points: float
    usual_calls: float

    def answer(self, visit: Visit) -> Done:
        total = visit.rows[self.score] + self.points * (visit.rows[CALLS] - self.usual_calls)
        group = np.rint(total).clip(0, len(VARIABLES[self.score].levels) - 1)
        if (bands := VARIABLES.get(f"{self.score}_group")) and bands.derive:
            group = bands.derive(group)
        visit.keep(f"{visit.plugin.key}.{self.score}", {"score": total, "group": group})
        return Done()


QUESTIONS: Sequence[type[Question]] = (SumColumns, CoxLikelihood, KeepWithImaging)


def weigh_imaging(run: Run, score: str) -> Conversation[float]:
    """The points of the score that one positive call is worth, by a Cox model of both. None, unless it is significant.

    The sites then keep KEY.SCORE_score and KEY.SCORE_group. A patient with the usual number of calls does not move.
    """
    who = IN_SAMPLE.knowing(*OUTCOME, score, CALLS)
    design = (yield from plan_design(run, who, "recurrence", [score, CALLS], ())).design
    points = usual = 0.0
    if len(design.terms) == 2:
        problem = Problem(np.zeros(2), np.ones(2, bool))
        (fit,) = yield from maximise(run, CoxLikelihood(who=who, design=design), [problem])
        if fit.coefficients[1] > Z * np.sqrt(fit.covariance[1, 1]):
            clinical, imaging = fit.coefficients / [term.scale for term in design.terms]
            points, usual = imaging / max(clinical, imaging / MOST_POINTS), design.terms[1].mean
    yield from run.collect(KeepWithImaging(score=score, points=points, usual_calls=usual), run.sites)
    return points

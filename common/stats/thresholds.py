"""Where to cut a model's score into positive and negative calls. Test and held-out patients have no part in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.clinical.patient import Split
from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import Done, Keep, PooledQuestion, Question, Visit
from common.protocol.rows import EVERYONE, IN_SAMPLE, VALIDATION, Factor, Rows, Who
from common.stats.estimate import Unavailable, attempt
from common.stats.moments import SumMoments, moments


class SumScoresByClass(PooledQuestion):
    sends = "For a threshold, the summed scores of the positive and of the negative validation patients"

    label: str
    score: str

    @property
    def length(self) -> int:
        return 4

    def tables(self) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),)]

    def terms(self, rows: Rows) -> Sequence[Any]:
        labels = rows[self.label].astype(int)
        return np.bincount(labels, minlength=2), np.bincount(labels, rows[self.score], 2)


class KeepCalls(Keep):
    sends = "Nothing: the site calls its patients positive or negative, by the chosen threshold"
    splits: tuple[Split, ...] = EVERYONE.splits

    model: str
    threshold: float  # of the score

    def answer(self, visit: Visit) -> Done:
        score, probability = visit.rows.matrix([f"{self.model}_score", f"{self.model}_probability"])
        visit.keep(
            self.model, {"score": score, "probability": probability, "call": (score >= self.threshold) + 0 * score}
        )
        return Done()


QUESTIONS: Sequence[type[Question]] = (SumScoresByClass, SumMoments, KeepCalls)


def choose_threshold(run: Run, label: str, half: float) -> Conversation[float]:
    """For the scores that the sites have kept, whose calls it then renews. `half` is the score at a probability of 0.5.

    It lies midway between the classes' mean scores, which is Youden's best cut if they are normal and equally wide.
    """
    ways = [
        (_midpoint(run, VALIDATION, label), None),
        (
            _midpoint(run, IN_SAMPLE, label),
            "Validation patients alone could not set the threshold, so training ones helped.",
        ),
        (_mean(run, IN_SAMPLE, label), "The classes could not be described apart, so the threshold is the mean score."),
    ]
    for way, note in ways:
        threshold = yield from attempt(way)
        if not isinstance(threshold, Unavailable):
            if note:
                run.note(note)
            yield from run.collect(KeepCalls(model=run.key, threshold=threshold), run.sites)
            return threshold
    run.note("The threshold stays at 0.5, since there were too few patients to choose one.")
    return half


def _mean(run: Run, who: Who, label: str) -> Conversation[float]:
    """Of a calibrated probability that is the prevalence, which is also Youden's best cut."""
    return (yield from moments(run, who.knowing(label), f"{run.key}_score")).mean


def _midpoint(run: Run, who: Who, label: str) -> Conversation[float]:
    score = f"{run.key}_score"
    pool = yield from run.pool(SumScoresByClass(who=who.knowing(label, score), label=label, score=score))
    patients, sums = pool.parts(2, 2)
    if not patients.all():
        raise Undefined("undefined: the patients are all of one class")
    return float((sums / patients).mean())

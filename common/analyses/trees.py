"""`kind = "trees"`: the tree models of Khosravi et al. (2024), on a few clinical values and a network's call.

One summed table of the covariates' levels holds all that any split needs, so a whole forest takes one round. The trees
are then as good as a table of predictions for each cell, and that is the model.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import scipy
from pydantic import Field, StrictInt, model_validator

from common.analyses.analysis import Analysis, Binary, Names
from common.clinical.patient import Split
from common.clinical.variables import model_of, variable
from common.disclosure.merging import Merge
from common.disclosure.tables import cross_table
from common.imaging.separable import Floats
from common.models.trees import Method
from common.protocol.plugin import Conversation, Run, Undefined, nothing, together
from common.protocol.questions import Done, Keep, Question, Visit
from common.protocol.rows import EVERYONE, TRAINING, Factor, Rows, Who
from common.stats import classifier_evaluation, thresholds
from common.stats.classifier_evaluation import Outputs, evaluate_classifier
from common.stats.cuts import number_cuts
from common.stats.target import Threshold
from common.tasks.model_files import ModelInfo, provenance, read_info
from common.tasks.publishing import KeepModel, publish
from common.tasks.scorer import Finding

MOST_BANDS = 6  # of a number


class TreesInfo(ModelInfo):
    """It is its own scorer."""

    factors: tuple[Factor, ...]
    probabilities: tuple[float, ...]  # for each cell of their crossing
    threshold: float = 0.5  # a call is positive at or above this probability

    @property
    def info(self) -> "TreesInfo":
        return self

    def outputs(self, rows: Rows) -> dict[str, Floats]:
        table = np.reshape(self.probabilities, [factor.size for factor in self.factors])
        known = 0 * rows.matrix([factor.variable for factor in self.factors]).sum(axis=0)
        chances = table[tuple(factor.codes(rows) for factor in self.factors)] + known
        return {"score": chances, "probability": chances, "call": (chances >= self.threshold) + known}

    def apply(self, exam: Any, value_of: Callable[[str], float], hardware: Any) -> Finding:
        return Finding.of_values(self.name, [factor.variable for factor in self.factors], self.outputs, value_of)


class KeepTreePredictions(Keep):
    sends = "Nothing: the site applies fitted trees to its patients and keeps the predictions"
    splits: tuple[Split, ...] = EVERYONE.splits

    info: TreesInfo

    def answer(self, visit: Visit) -> Done:
        visit.keep(self.info.name, self.info.outputs(visit.rows))
        return Done()


class Trees(Analysis):
    purpose = "Grows decision trees that tell a yes-or-no outcome from a few values, and tests them."

    outcome: Binary
    covariates: Annotated[Names, Field(min_length=1, max_length=3)]
    method: Method = "forest"
    depth: Annotated[StrictInt, Field(ge=1, le=8)] = 4
    threshold: Threshold = "validation"

    @model_validator(mode="after")
    def _one_number(self) -> Self:
        if len(numbers := [name for name in self.covariates if not variable(name).levels]) > 1:
            raise ValueError(f"no table may cross {' with '.join(numbers)}; use a banded one, such as psa_group")
        if self.outcome in self.covariates or self.name in map(model_of, self.covariates):
            raise ValueError("the covariates cannot hold the outcome, or the trees' own predictions")
        return self

    @property
    def learns(self) -> bool:
        return True

    @property
    def predicts(self) -> bool:
        return True

    @property
    def required(self) -> Sequence[str]:
        return (self.outcome, *self.covariates)

    @property
    def predictors(self) -> Sequence[str]:
        return self.covariates

    def own_questions(self) -> Sequence[type[Question]]:
        return [KeepTreePredictions, KeepModel, *classifier_evaluation.QUESTIONS, *thresholds.QUESTIONS]

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        from common.models.trees import grow, values

        who, classes = TRAINING.knowing(*self.required), Factor.binary(self.outcome)
        factors = yield from self._cells(run, who)
        patients, table = yield from together(cross_table(run, who), cross_table(run, who, *factors, classes))
        counts = table.counts
        if not counts.reshape(-1, 2).any(axis=0).all():
            raise Undefined(f"undefined: all training patients, or all but a few, have the same {self.outcome}")
        if not table.is_exact:
            run.note("It grew from a table whose counts were rounded, since some were small.")
        self.note_in_sample(run)
        sites = run.sites_for(who)
        nodes, importances = grow(counts, self.method, self.depth, max(map(run.min_patients, sites)), run.study.seed)
        cells = np.indices(counts.shape[:-1]).reshape(len(factors), -1)
        total = np.sum([values(node, cells) for node in nodes], axis=0)
        chances = scipy.special.expit(total) if self.method == "boosted" else total.clip(0, 1)
        info = TreesInfo(**provenance(run, sites), factors=tuple(factors), probabilities=tuple(chances))
        yield from run.collect(KeepTreePredictions(info=info), run.sites)
        if self.threshold == "validation":
            cut = yield from thresholds.choose_threshold(run, self.outcome, half=0.5)
            info = info.model_copy(update={"threshold": cut})
        evaluation = yield from evaluate_classifier(run, self.outcome, Outputs.of(self.key))
        yield from publish(run, info, {}, evaluation, dict.fromkeys(sites, who))
        importance = dict(zip(self.covariates, importances.tolist(), strict=True))
        return {
            "patients": patients.counts.item(),
            "importance": importance,
            "threshold": info.threshold,
            **dict(evaluation),
        }

    def _cells(self, run: Run, who: Who) -> Conversation[list[Factor]]:
        """Each covariate's groups, merged until every cell is large. Those with the fewest levels keep theirs first."""
        levels = yield from together(*(_levels(run, who, name) for name in self.covariates))
        chosen: dict[str, Factor] = {}
        for factor in sorted(levels, key=lambda factor: (not factor.has_levels, factor.size)):
            most = None if factor.has_levels else MOST_BANDS
            merged = yield from run.merge(
                Merge(who=who, factors=(factor,), crossed=tuple(chosen.values()), most_groups=most)
            )
            chosen[factor.variable] = merged.factors[0]
        return [chosen[name] for name in self.covariates]

    @classmethod
    def scorer(cls, folder: Path) -> TreesInfo:
        return read_info(folder, TreesInfo)


def _levels(run: Run, who: Who, name: str) -> Conversation[Factor]:
    return nothing(Factor.of(name)) if variable(name).levels else number_cuts(run, who, name)

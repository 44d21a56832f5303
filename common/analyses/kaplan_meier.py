"""`kind = "kaplan_meier"`: recurrence-free survival by group, with the log-rank test."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import model_validator

from common.analyses.analysis import Groupings, count
from common.analyses.parts import PartedAnalysis
from common.clinical.variables import OUTCOME, RISK_GROUPS, model_of
from common.protocol.plugin import Conversation, Run, nothing, together
from common.protocol.questions import Question
from common.protocol.rows import WHOLE, Factor, Who
from common.settings import Frozen
from common.stats.census import census
from common.stats.estimate import Test, Unavailable, attempt
from common.stats.kaplan_meier import EVENT, Curve, curves
from common.stats.log_rank import SumLogRank, log_rank
from common.stats.tables import CrossTable

ALL = "all"


class Comparison(Frozen):
    groups: Mapping[str, Curve]
    log_rank: Test | Unavailable | None


class Survival(Frozen):
    patients: int
    left_out: int
    by: Mapping[str, Comparison | Unavailable]


class KaplanMeier(PartedAnalysis):
    purpose = "Draws curves of recurrence-free survival for groups of patients, and tests whether they differ."
    has_fine_tables = True

    by: Groupings = ()

    @model_validator(mode="after")
    def _one_variable_at_a_time(self) -> Self:
        if self.subgroups and (others := [name for name in self.by if name not in RISK_GROUPS and not model_of(name)]):
            raise ValueError(f"only a model's calls and risk groups may be drawn within subgroups, not {others[0]}")
        return self

    @property
    def required(self) -> Sequence[str]:
        return (*OUTCOME, *self.by)

    def own_questions(self) -> Sequence[type[Question]]:
        return CrossTable, SumLogRank

    def part(self, run: Run, who: Who) -> Conversation[Survival]:
        complete, names = who.knowing(*self.required), self.by or (ALL,)
        everyone, patients, *found = yield from together(
            count(run, who), count(run, complete), *(attempt(_compare(run, complete, name)) for name in names)
        )
        return Survival(patients=patients, left_out=everyone - patients, by=dict(zip(names, found, strict=True)))


def _compare(run: Run, who: Who, name: str) -> Conversation[Comparison]:
    factor = WHOLE if name == ALL else Factor.of(name)
    found = yield from census(run, who, [factor], crossed_in_the_clear=[EVENT], spread=True)
    (factor,) = found.factors
    drawn, test = yield from together(
        curves(run, who, factor, found.masked), attempt(log_rank(run, who, factor)) if name != ALL else nothing()
    )
    groups = {level: curve for level, curve in zip([ALL] if name == ALL else factor.names, drawn, strict=True) if curve}
    if name != ALL and len(groups) < 2 and factor != Factor.of(name):
        test = Unavailable(reason="withheld: the groups are too small, or from too few sites, to be told apart")
    return Comparison(groups=groups, log_rank=test)

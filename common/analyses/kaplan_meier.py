"""`kind = "kaplan_meier"`: recurrence-free survival by group, with the log-rank test."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import model_validator

from common.analyses.analysis import Groupings
from common.analyses.parts import PartedAnalysis
from common.clinical.variables import OUTCOME, RISK_GROUPS, model_of
from common.disclosure.merging import Merge, Merged
from common.disclosure.tables import cross_table
from common.protocol.plugin import Conversation, Run, together
from common.protocol.questions import Question
from common.protocol.rows import Factor, Who
from common.settings import Frozen
from common.stats.cuts import time_cuts
from common.stats.estimate import Test, Unavailable, attempt
from common.stats.flow import Gaps, gaps
from common.stats.kaplan_meier import Curve, SumRisks, curve
from common.stats.log_rank import SumLogRank, log_rank

ALL = "all"


class Comparison(Frozen):
    groups: Mapping[str, Curve | Unavailable]
    log_rank: Test | Unavailable | None


class Survival(Gaps):
    patients: int
    by: Mapping[str, Comparison | Unavailable]


class KaplanMeier(PartedAnalysis):
    purpose = "Draws curves of recurrence-free survival for groups of patients, and tests whether they differ."

    by: Groupings = ()

    @model_validator(mode="after")
    def _one_variable_at_a_time(self) -> Self:
        if self.subgroups and (others := [name for name in self.by if name not in RISK_GROUPS and not model_of(name)]):
            raise ValueError(f"only a model's calls and risk groups may be drawn within subgroups, not {others[0]}")
        return self

    @property
    def required(self) -> Sequence[str]:
        return (*OUTCOME, *self.by)

    @property
    def predictors(self) -> Sequence[str]:
        return self.by

    def own_questions(self) -> Sequence[type[Question]]:
        return SumRisks, SumLogRank

    def part(self, run: Run, who: Who) -> Conversation[Survival]:
        complete, names = who.knowing(*self.required), self.by or (ALL,)
        missing, patients, cuts = yield from together(
            gaps(run, who, self.required), cross_table(run, complete), time_cuts(run, complete.undivided)
        )
        found = yield from together(*(attempt(_compare(run, complete, name, cuts)) for name in names))
        return Survival(**dict(missing), patients=patients.counts.item(), by=dict(zip(names, found, strict=True)))


def _compare(run: Run, who: Who, name: str, cuts: Merged) -> Conversation[Comparison]:
    if name == ALL:
        return Comparison(groups={ALL: (yield from curve(run, who, cuts))}, log_rank=None)
    merged = yield from run.merge(Merge(who=who, factors=(Factor.of(name),)))
    levels = merged.subgroups()
    test, *curves = yield from together(
        attempt(log_rank(run, who, merged.compact())),
        *(attempt(curve(run, who.inside(level), cuts)) for level in levels),
    )
    if len(levels) < 2 and merged.factors[0] != Factor.of(name):
        test = Unavailable(reason="withheld: the groups are too small to be told apart")
    return Comparison(groups={level.name: found for level, found in zip(levels, curves, strict=True)}, log_rank=test)

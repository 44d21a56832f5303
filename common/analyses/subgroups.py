"""`kind = "subgroups"`: a classifier's figures within each level of some variables."""

from collections.abc import Mapping, Sequence
from typing import Any

from common.analyses.analysis import Analysis, Binary, Groupings
from common.analyses.parts import subgroups_of
from common.analyses.roc import outputs_of, resolved
from common.protocol.plugin import Conversation, Run, nothing, together
from common.protocol.questions import Question
from common.protocol.rows import EVERYONE, GROUPS, Factor, Subgroup, Who
from common.settings import Frozen, Name
from common.stats.calls import Calls, pooled_calls
from common.stats.estimate import Estimate, Unavailable, attempt
from common.stats.pairs import SumRankedPairs, auc_within_sites


class Row(Frozen):
    group: str
    variable: str
    level: str
    auc: Estimate  # of the pairs that share a site
    calls: Calls | Unavailable | None


class Subgroups(Analysis):
    purpose = "Measures how well a score tells a yes-or-no outcome within subgroups, one variable at a time."

    outcome: Binary
    score: Name
    by: Groupings

    @property
    def required(self) -> Sequence[str]:
        return self.outcome, self.score

    @property
    def optional(self) -> Sequence[str]:
        return (*outputs_of(self.score).variables, *self.by)

    @property
    def predictors(self) -> Sequence[str]:
        return (self.score,)

    def own_questions(self) -> Sequence[type[Question]]:
        return (SumRankedPairs,)

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        groups = GROUPS if self.uses_models(run.study) else {"everyone": EVERYONE}
        asked = [(group, name) for group, who in groups.items() if run.sites_for(who) for name in self.by]
        found = yield from together(*(self._by(run, group, groups[group], name) for group, name in asked))
        return {
            "rows": [row for rows in found for row in rows],
            # Those whose patients are of one level, or too few to be told apart.
            "undivided": [
                {"group": g, "variable": name} for (g, name), rows in zip(asked, found, strict=True) if not rows
            ],
        }

    def _by(self, run: Run, group: str, who: Who, name: str) -> Conversation[list[Row]]:
        call = resolved(run, self.score).call
        who = who.knowing(*self.required, *filter(None, [call]))

        def row(level: Subgroup) -> Conversation[Row]:
            auc, calls = yield from together(
                attempt(auc_within_sites(run, who.inside(level), self.outcome, self.score)),
                attempt(pooled_calls(run, who.inside(level), self.outcome, call)) if call else nothing(),
            )
            return Row(group=group, variable=name, level=level.name, auc=auc, calls=calls)

        levels = yield from subgroups_of(run, who, name, crossed=[Factor.binary(self.outcome)])
        return (yield from together(*map(row, levels)))

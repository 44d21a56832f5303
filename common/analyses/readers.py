"""`kind = "readers"`: radiologists' calls and models', against the truth and against each other."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from common.analyses.analysis import Analysis, Binary, Names
from common.clinical.variables import variable
from common.protocol.plugin import Conversation, Run, together
from common.protocol.questions import Question
from common.protocol.rows import EVERYONE, GROUPS, Who
from common.settings import Frozen
from common.stats.agreement import AgainstTruth, Agreement, against_truth, agreement, fleiss_kappa
from common.stats.calls import Calls, McNemar, call_table, exact, mcnemar, pooled_calls
from common.stats.estimate import Unavailable, attempt


class Pair(Frozen):
    first: str
    second: str
    agreement: Agreement | Unavailable
    mcnemar: McNemar | Unavailable


class Panel(Frozen):
    """On the patients whom every reader has called."""

    readers: Mapping[str, AgainstTruth | Unavailable]
    calls: Mapping[str, Calls]  # which are bounded where a table cannot be given exactly
    pairs: Sequence[Pair]
    fleiss_kappa: float | None  # among those that are not the study's own models


class Readers(Analysis):
    purpose = "Compares readers' yes-or-no calls with the truth and with each other."

    outcome: Binary
    readers: Annotated[Names, Field(min_length=1, max_length=12)]

    @model_validator(mode="after")
    def _calls(self) -> Self:
        if others := [name for name in self.readers if len(variable(name).levels) != 2 or name == self.outcome]:
            raise ValueError(f"{others[0]!r} is no reader's yes or no; the name of a site's own must end in _call")
        return self

    @property
    def required(self) -> Sequence[str]:
        return (self.outcome, *self.readers)

    @property
    def predictors(self) -> Sequence[str]:
        return self.readers

    def own_questions(self) -> Sequence[type[Question]]:
        return ()

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        groups = GROUPS if self.uses_models(run.study) else {"everyone": EVERYONE}
        present = {name: who.knowing(*self.required) for name, who in groups.items() if run.sites_for(who)}
        panels = yield from together(*(attempt(self._panel(run, who)) for who in present.values()))
        return {"groups": dict(zip(present, panels, strict=True))}

    def _panel(self, run: Run, who: Who) -> Conversation[Panel]:
        pairs = list(combinations(self.readers, 2))
        calls, truths, tables, tests = yield from together(
            together(*(pooled_calls(run, who, self.outcome, reader) for reader in self.readers)),
            together(*(attempt(exact(call_table(run, who, self.outcome, reader))) for reader in self.readers)),
            together(*(attempt(exact(call_table(run, who, *pair))) for pair in pairs)),
            together(*(attempt(mcnemar(run, who, self.outcome, *pair)) for pair in pairs)),
        )
        human = [table for pair, table in zip(pairs, tables, strict=True) if not any(map(run.study.owner_of, pair))]
        whole = human and not any(isinstance(table, Unavailable) for table in human)
        return Panel(
            readers={
                reader: table if isinstance(table, Unavailable) else against_truth(table)
                for reader, table in zip(self.readers, truths, strict=True)
            },
            calls=dict(zip(self.readers, calls, strict=True)),
            pairs=[
                Pair(first=a, second=b, agreement=t if isinstance(t, Unavailable) else agreement(t), mcnemar=test)
                for (a, b), t, test in zip(pairs, tables, tests, strict=True)
            ],
            fleiss_kappa=fleiss_kappa(human) if whole else None,
        )

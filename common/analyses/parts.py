"""An analysis that is repeated: for patients that its models did and did not see, and within subgroups."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from common.analyses.analysis import Analysis, Groupings
from common.disclosure.merging import Merge
from common.protocol.plugin import Conversation, Run, Undefined, nothing, together
from common.protocol.rows import EVERYONE, IN_SAMPLE, UNKNOWN, UNSEEN, Factor, Subgroup, Who
from common.settings import Frozen
from common.stats.design import CannotFit
from common.stats.estimate import Unavailable, attempt

Sample = Literal["everyone", "unseen", "in_sample"]
SAMPLES: dict[Sample, Who] = {"everyone": EVERYONE, "unseen": UNSEEN, "in_sample": IN_SAMPLE}


class PartedAnalysis(Analysis):
    """Its result is that of the first part, with the others under `parts`."""

    subgroups: Groupings = ()

    @property
    def optional(self) -> Sequence[str]:
        return self.subgroups

    @abstractmethod
    def part(self, run: Run, who: Who) -> Conversation[Frozen]: ...

    def complete_cases(self, run: Run, who: Who) -> Conversation[Who]:
        """Those of `who` that a part is about."""
        return nothing(who.knowing(*self.required))

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        samples: list[Sample] = ["unseen", "in_sample"] if self.uses_models(run.study) else ["everyone"]
        samples = [sample for sample in samples if run.sites_for(SAMPLES[sample])]
        found = yield from together(
            *(
                self._within(run, sample, name) if name else self._whole(run, sample, sample == samples[0])
                for sample in samples
                for name in (None, *self.subgroups)
            )
        )
        first, *others = (part for parts in found for part in parts)
        return {**first, "parts": others}

    def _whole(self, run: Run, sample: Sample, first: bool) -> Conversation[list[dict[str, Any]]]:
        result: Frozen
        try:
            result = yield from self.part(run, SAMPLES[sample])
        except Undefined as why:
            if first and isinstance(why, CannotFit) and self in run.study.analysis:
                raise
            result = Unavailable(reason=str(why))
        return [{"sample": sample, "subgroup": None, **dict(result)}]

    def _within(self, run: Run, sample: Sample, name: str) -> Conversation[list[dict[str, Any]]]:
        who = SAMPLES[sample]
        levels = yield from subgroups_of(run, (yield from self.complete_cases(run, who)), name)
        found = yield from together(*(attempt(self.part(run, who.inside(level))) for level in levels))
        return [{"sample": sample, "subgroup": level.title, **dict(r)} for level, r in zip(levels, found, strict=True)]


def subgroups_of(run: Run, who: Who, name: str, crossed: Sequence[Factor] = ()) -> Conversation[list[Subgroup]]:
    """Those that have patients, if there are several. Rare ones are merged, so that none is what the others leave."""
    try:
        merged = yield from run.merge(Merge(who=who, factors=(Factor.of(name, True),), crossed=tuple(crossed)))
    except Undefined:
        return []
    levels = merged.subgroups()
    return [level for level in levels if level.last != UNKNOWN] if len(levels) > 1 else []

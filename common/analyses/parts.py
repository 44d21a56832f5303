"""An analysis that is repeated: for patients that its models did and did not see, and within subgroups."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from common.analyses.analysis import Analysis, Groupings
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.rows import EVERYONE, IN_SAMPLE, UNSEEN, Factor, Subgroup, Who
from common.settings import Frozen
from common.stats.census import Tally, census
from common.stats.design import CannotFit
from common.stats.estimate import Unavailable, attempt

Sample = Literal["everyone", "unseen", "in_sample"]
SAMPLES: dict[Sample, Who] = {"everyone": EVERYONE, "unseen": UNSEEN, "in_sample": IN_SAMPLE}


class PartedAnalysis(Analysis):
    """Its result is that of the first part, with the others under `parts`."""

    # Whether it sums fine tables. A subgroup's, taken from the whole, must then not leave that of a site or two.
    has_fine_tables: ClassVar[bool] = False

    subgroups: Groupings = ()

    @property
    def optional(self) -> Sequence[str]:
        return self.subgroups

    @abstractmethod
    def part(self, run: Run, who: Who) -> Conversation[Frozen]: ...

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
        levels = yield from subgroups_of(run, who.knowing(*self.required), name, spread=self.has_fine_tables)
        found = yield from together(*(attempt(self.part(run, who.inside(level))) for level in levels))
        return [{"sample": sample, "subgroup": level.title, **dict(r)} for level, r in zip(levels, found, strict=True)]


def subgroups_of(
    run: Run, who: Who, name: str, crossed: Sequence[Factor] = (), spread: bool = False
) -> Conversation[list[Subgroup]]:
    """Those that have patients, if there are several. Rare ones are merged, so that none is what the others leave."""
    try:
        (factor,) = (yield from census(run, who, [Factor.of(name, True)], crossed=crossed, spread=spread)).factors
    except Undefined:
        return []
    levels = factor.subgroups(with_unknown=True)
    present = yield from together(*(run.probe(Tally(who=who.inside(level), factors=())) for level in levels))
    levels = [level for level, answers in zip(levels, present, strict=True) if answers.released]
    return [level for level in levels if level.last >= 0] if len(levels) > 1 else []

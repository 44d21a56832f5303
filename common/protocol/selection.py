"""Names for the sets of patients that figures are about. They say how a set is picked, never who is in it."""

import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from common.clinical.patient import Split
from common.protocol.rows import Factor, Subgroup, Who
from common.settings import Frozen


class Condition(Frozen):
    """Keeps the patients of a subgroup, or all the others."""

    subgroup: Subgroup
    inside: bool = True


class Thinning(Frozen):
    """Sets aside about this share of the patients, by a lot that ignores all their values."""

    share: Annotated[float, Field(gt=0, lt=1)]


class Selection(Frozen):
    """A plug-in's complete cases in some splits at some sites, narrowed step by step."""

    plugin: str
    sites: tuple[str, ...]
    splits: tuple[Split, ...]
    known: tuple[str, ...] = ()
    steps: tuple[Condition | Thinning, ...] = ()
    # Whether each site's part is read by itself, so that the site must also settle it against its own releases.
    in_the_clear: bool = False

    @classmethod
    def of(cls, plugin: str, who: Who, sites: Sequence[str], in_the_clear: bool = False) -> "Selection":
        steps = [Condition(subgroup=subgroup) for subgroup in (who.within, who.and_within) if subgroup]
        if who.without_fold:
            steps.append(Condition(subgroup=who.without_fold, inside=False))
        return cls(
            plugin=plugin,
            sites=tuple(sites),
            splits=who.splits,
            known=who.known,
            steps=tuple(steps),
            in_the_clear=in_the_clear,
        )

    def with_steps(self, *steps: Condition | Thinning) -> "Selection":
        return self.model_copy(update={"steps": steps})

    def then(self, step: Condition | Thinning) -> "Selection":
        return self.with_steps(*self.steps, step)

    @property
    def parent(self) -> "Selection":
        return self.with_steps(*self.steps[:-1])

    @property
    def conditions(self) -> list[Condition]:
        """Those since it was last thinned."""
        conditions: list[Condition] = []
        for step in self.steps:
            conditions = [*conditions, step] if isinstance(step, Condition) else []
        return conditions

    @property
    def population(self) -> "Selection":
        """The patients whom its `conditions` divide."""
        return self.with_steps(*self.steps[: len(self.steps) - len(self.conditions)])


class Partition(Frozen):
    """A selection cut into the cells of a table. With no factors it is the selection itself."""

    selection: Selection
    factors: tuple[Factor, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(factor.size for factor in self.factors)

"""A run's register of the sets of patients that figures have been about.

No figure is computed until its set is settled here. A set stands as it was asked for unless, beside the earlier ones,
it would leave 1 to k-1 patients. It then gives way to an earlier set that lacks only a few of its patients, or else k
or more of them are set aside by lot. A table that would leave a few is rounded. Nothing that is settled ever changes.

The driver keeps one for all sites, from masked counts. Each site keeps one for what it sends in the clear.
"""

from collections.abc import Collection, Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from common.disclosure.patterns import Overlap
from common.disclosure.remainders import Combinations, family_of, widest
from common.disclosure.survey import SHARES, Findings, Survey, outlines
from common.protocol.rows import Counts, Factor
from common.protocol.selection import Partition, Selection, Thinning
from common.settings import Frozen

Surveys = Generator[Survey, Counts, None]
MOST_THINNINGS = 4  # of one set, with those of its population


class Decision(Frozen):
    """A new or empty one stands as asked. One that is the same as `instead`, or is replaced, gives way to that."""

    partition: Partition
    outcome: Literal["new", "empty", "same", "replaced", "refused"]
    instead: Selection | None = None


@dataclass(frozen=True)
class Claim:
    """A figure's patients, and the tables of them that it would show."""

    selection: Selection
    tables: tuple[tuple[Factor, ...], ...] = ()


@dataclass(frozen=True)
class Grant:
    selection: Selection | None  # None if too few patients would be left
    sets_aside: bool = False
    exact_tables: bool = True


class Unsettled(Exception):
    def __init__(self, *partitions: Partition) -> None:
        self.partitions = partitions


class Register:
    def __init__(self, decisions: Iterable[Decision] = ()) -> None:
        self.decisions = {decision.partition: decision for decision in decisions}
        self.buckets = 48  # of each overlap. It grows when they do not suffice, which changes no decision.

    def note(self, selection: Selection) -> None:
        """Enter a set that has been described already."""
        partition = Partition(selection=selection)
        self.decisions.setdefault(partition, Decision(partition=partition, outcome="new"))

    def grant(self, claim: Claim) -> Grant:
        """Raises `Unsettled` unless the claim has been settled."""
        found = self._resolve(claim.selection)
        if found.selection is None:
            return found
        partitions = [each for factors in claim.tables for each in _with_margins(found.selection, factors)]
        if unsettled := [partition for partition in partitions if partition not in self.decisions]:
            raise Unsettled(*unsettled)
        exact = all(self.decisions[partition].outcome != "refused" for partition in partitions)
        return Grant(found.selection, found.sets_aside, exact)

    def settle(self, claims: Sequence[Claim], least: int, away: Collection[str] = ()) -> Surveys:
        """Populations come first, then their subgroups, and tables last. `away` are the sites that cannot be asked."""
        while True:
            waiting: dict[Partition, None] = {}
            for claim in claims:
                try:
                    self.grant(claim)
                except Unsettled as unsettled:
                    waiting |= dict.fromkeys(unsettled.partitions)
            if not waiting:
                return
            candidates = [partition for partition in waiting if not partition.factors] or list(waiting)
            yield from _Sitting(self, candidates, least, away).decide()

    def _resolve(self, selection: Selection) -> Grant:
        sets_aside = False
        if selection.steps:
            parent = self._resolve(selection.parent)
            if parent.selection is None:
                return parent
            selection, sets_aside = parent.selection.then(selection.steps[-1]), parent.sets_aside
        if (wider := _without_first_condition(selection)) is not None:
            self._follow(wider)
        found = self._follow(selection)
        return Grant(found.selection, found.sets_aside or sets_aside)

    def _follow(self, selection: Selection) -> Grant:
        """To the set that stands for it."""
        partition = Partition(selection=selection)
        if partition not in self.decisions:
            raise Unsettled(partition)
        decision = self.decisions[partition]
        if decision.instead is None:
            return Grant(None if decision.outcome == "refused" else selection)
        found = self._follow(decision.instead)
        return Grant(found.selection, found.sets_aside or decision.outcome == "replaced")


def _without_first_condition(selection: Selection) -> Selection | None:
    """For one with two conditions. Adding it to its like gives this set, which must therefore stand as asked."""
    conditions = selection.conditions
    return selection.population.then(conditions[-1]) if len(conditions) > 1 else None


def _with_margins(selection: Selection, factors: tuple[Factor, ...]) -> list[Partition]:
    """A table, and those that adding up its cells, or its like for other subgroups, would give."""
    crossings = dict.fromkeys([*zip(factors), factors])
    wider = dict.fromkeys([selection.population, selection])
    return [Partition(selection=each, factors=crossing) for each in wider for crossing in crossings]


class _Sitting:
    """Decides on some candidates, one after another, from the same survey."""

    def __init__(self, register: Register, candidates: Sequence[Partition], least: int, away: Collection[str]) -> None:
        self._register, self._candidates, self._least, self._away = register, candidates, least, set(away)
        self._decisions = register.decisions
        # One that was replaced is kept in view, so that its like is replaced in the same way.
        self._earlier = [each.partition for each in self._decisions.values() if each.outcome in ("new", "replaced")]
        self._everything = [*self._earlier, *candidates]
        ends = np.cumsum([0, *(len(outlines(partition)) for partition in self._everything)])
        self._spans = dict(zip(self._everything, pairwise(ends.tolist()), strict=True))
        self._owners = np.repeat(np.arange(len(self._everything)), np.diff(ends))
        self._first_row = int(ends[len(self._earlier)])

    def decide(self) -> Surveys:
        found = yield from self._survey()
        self._distances = found.distances
        self._sizes = dict(zip(self._everything, found.sizes.tolist(), strict=True))
        selections = [candidate for candidate in self._candidates if not candidate.factors]
        self._thinned = dict(zip(selections, found.thinned, strict=True))
        families = [
            Combinations(patterns, [partition for partition in patterns.cells if partition in self._decisions])
            for patterns in filter(None, found.patterns)
        ]
        # Of two nearly equal sets the smaller stands, since the larger can then give way to it and lose only a few.
        for candidate in sorted(self._candidates, key=lambda each: 0 if each.factors else self._sizes[each]):
            own = [family for family in families if family.covers(candidate)]
            decision = self._on_table(candidate, own) if candidate.factors else self._on_set(candidate, own)
            self._decisions[candidate] = decision
            for family in own if decision.outcome == "new" else ():
                family.add(candidate)

    def _survey(self) -> Generator[Survey, Counts, Findings]:
        members = self._members()
        while True:
            survey = Survey(
                least=self._least,
                earlier=tuple(self._earlier),
                candidates=tuple(self._candidates),
                overlaps=tuple(Overlap(places=places, buckets=self._register.buckets) for places in members),
            )
            found = survey.findings((yield survey))
            if all(found.patterns):
                return found
            self._register.buckets *= 3

    def _members(self) -> list[tuple[int, ...]]:
        """The places of the released sets and the candidates, in each family that a candidate would join."""
        families = {
            place: family
            for place, partition in enumerate(self._everything)
            if (partition not in self._decisions or self._decisions[partition].outcome == "new")
            and (family := family_of(partition)) is not None
        }
        members = [tuple(place for place in families if families[place] <= each) for each in widest(families.values())]
        return [places for places in members if places[-1] >= len(self._earlier)]

    def _may_differ(self, partition: Partition) -> bool:
        """Whether it has patients at a site that is away, who may be few."""
        return not partition.selection.in_the_clear and not self._away.isdisjoint(partition.selection.sites)

    def _near(self, candidate: Partition) -> dict[Partition, int]:
        """The others that have a set within k-1 patients of one of its own. 0 means that these sets are all equal."""
        start, end = self._spans[candidate]
        distances = self._distances[start - self._first_row : end - self._first_row]
        near: dict[Partition, int] = {}
        for row, column in np.argwhere(distances < self._least):
            other = self._everything[self._owners[column]]
            near[other] = max(near.get(other, 0), int(distances[row, column]), self._may_differ(other))
        near.pop(candidate, None)
        return near

    def _clashes(self, candidate: Partition, families: Sequence[Combinations]) -> bool:
        for other, distance in self._near(candidate).items():
            if distance and other in self._decisions and self._decisions[other].outcome == "new":
                return True
        return not all(family.stay_large(candidate, self._least) for family in families)

    def _on_table(self, table: Partition, families: Sequence[Combinations]) -> Decision:
        if not self._sizes[table]:
            return Decision(partition=table, outcome="empty")
        return Decision(partition=table, outcome="refused" if self._clashes(table, families) else "new")

    def _on_set(self, candidate: Partition, families: Sequence[Combinations]) -> Decision:
        selection, size = candidate.selection, self._sizes[candidate]
        if size < self._least:
            return Decision(partition=candidate, outcome="refused" if size else "empty")
        near = {
            other: distance
            for other, distance in self._near(candidate).items()
            if other in self._decisions
            and _can_stand_for(other, candidate)
            and not self._may_differ(other)
            and not self._gives_way(other, selection)
        }
        for other, distance in near.items():
            if not distance:
                return Decision(partition=candidate, outcome="same", instead=other.selection)
        if not self._clashes(candidate, families) and not self._adds_up_to_a_replaced_set(selection):
            return Decision(partition=candidate, outcome="new")
        for other, distance in near.items():
            if self._sizes[other] == size - distance and self._decisions[other].outcome != "refused":
                return Decision(partition=candidate, outcome="replaced", instead=other.selection)
        enough = np.flatnonzero(self._thinned[candidate] >= self._least)
        thinnings = sum(isinstance(step, Thinning) for step in selection.steps)
        if thinnings >= MOST_THINNINGS or not len(enough) or size - self._thinned[candidate][enough[0]] < self._least:
            return Decision(partition=candidate, outcome="refused")
        thinned = selection.then(Thinning(share=SHARES[enough[0]]))
        return Decision(partition=candidate, outcome="replaced", instead=thinned)

    def _gives_way(self, other: Partition, to: Selection) -> bool:
        """It cannot then stand in for that one. This happens when a site's own register undoes a thinning."""
        decision = self._decisions.get(other)
        if decision is None or decision.instead is None:
            return False
        return decision.instead == to or self._gives_way(Partition(selection=decision.instead), to)

    def _adds_up_to_a_replaced_set(self, selection: Selection) -> bool:
        wider = _without_first_condition(selection)
        return wider is not None and self._decisions[Partition(selection=wider)].outcome in ("replaced", "refused")


def _can_stand_for(other: Partition, candidate: Partition) -> bool:
    """It must be in all the candidate's families. What a site settles for itself has only that site's stand-ins."""
    own, its = candidate.selection, other.selection
    if other.factors or not (family_of(other) or set()) <= (family_of(candidate) or set()):
        return False
    return not own.in_the_clear or (its.in_the_clear and set(own.sites) <= set(its.sites))

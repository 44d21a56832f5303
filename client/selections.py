"""Which of a site's patients a selection names, and the site's own register of what it sends in the clear."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from client.columns import Columns
from client.history import Hashes, History, patient_keys, selection_key
from common.disclosure.register import Claim, Decision, Grant, Register, Unsettled
from common.disclosure.sizes import scrambled
from common.imaging.separable import Floats
from common.protocol.rows import Counts, Mask
from common.protocol.selection import Condition, Partition, Selection
from common.storage import read_json, write_json

REGISTER = "register.json"  # in a run's folder


def stored_decisions(folder: Path) -> list[Decision]:
    path = folder / REGISTER
    return list(map(Decision.model_validate, read_json(path)["decisions"])) if path.exists() else []


class Members:
    """Selections as they are written, less only those who must wait because of earlier runs."""

    def __init__(
        self, site: str, columns: Columns, population: Callable[[Selection], Mask], history: History | None
    ) -> None:
        self._site, self._columns, self._population, self._history = site, columns, population, history
        self.everyone = len(columns.patients)
        self._found: dict[Selection, Mask] = {}
        self.held_back: dict[Selection, Mask] = {}  # because of earlier runs

    def of(self, selection: Selection) -> Mask:
        if selection not in self._found:
            chosen = self._narrowed(selection) if selection.steps else self._population(selection)
            cleared = self._history.cleared(selection, chosen) if self._history else chosen
            if (cleared != chosen).any():
                self.held_back[selection] = chosen & ~cleared
            self._found[selection] = cleared
        return self._found[selection]

    def forget(self) -> None:
        """A model has kept new outputs."""
        self._found.clear()

    def cells(self, partition: Partition) -> Counts:
        cells = np.zeros(self.everyone, np.int64)
        for factor in partition.factors:
            cells = cells * factor.size + factor.codes(self._columns.everyone)
        return (cells + 1) * self.of(partition.selection)

    def lots(self, selection: Selection) -> Floats:
        return scrambled(self._keys ^ np.uint64(selection_key(selection))) / 2.0**64

    @functools.cached_property
    def _keys(self) -> Hashes:
        return patient_keys(self._site, self._columns.patients)

    def _narrowed(self, selection: Selection) -> Mask:
        parent, step = selection.parent, selection.steps[-1]
        if isinstance(step, Condition):
            return np.asarray(self.of(parent) & (step.subgroup.holds(self._columns.everyone) == step.inside))
        return self.of(parent) & (self.lots(parent) >= step.share)


class Selections:
    """Selections as the site answers for them: one that is read in the clear is first settled in its own register."""

    def __init__(self, site: str, least: int, members: Members, history: History | None, folder: Path) -> None:
        self._site, self._least, self._history, self._folder = site, least, history, folder
        self.members = members
        self.everyone, self.lots = members.everyone, members.lots
        self._register = Register(stored_decisions(folder))
        self._saved = len(self._register.decisions)

    def settle(self, claims: Iterable[Claim]) -> None:
        """Those of one request are settled together, which sets fewer patients aside than one by one."""
        mine = [self._own(claim) for claim in claims if self._must_settle(claim.selection)]
        surveys = self._register.settle(mine, self._least)
        try:
            survey = next(surveys)
            while True:
                survey = surveys.send(survey.count(self.members))
        except StopIteration:
            pass

    def take_as_settled(self, selection: Selection) -> None:
        self._register.note(self._own(Claim(selection)).selection)

    def grant(self, claim: Claim) -> Grant:
        if not self._must_settle(claim.selection):
            return Grant(claim.selection)
        try:
            return self._register.grant(self._own(claim))
        except Unsettled:
            self.settle([claim])
            return self._register.grant(self._own(claim))

    def cells(self, partition: Partition) -> Counts:
        """What the site would not release counts as nobody, so that a survey shows nothing of it."""
        grant = self.grant(as_claim(partition))
        if grant.selection is None or not grant.exact_tables or self._site not in partition.selection.sites:
            return np.zeros(self.everyone, np.int64)
        return self.members.cells(Partition(selection=grant.selection, factors=partition.factors))

    def lacks_any(self, selection: Selection) -> bool:
        """Whether anyone is held back from it because of an earlier run."""
        return any(each in self.members.held_back for each in _lineage(selection))

    def note_answered(self, selection: Selection) -> None:
        if self._history:
            for each in _lineage(selection):
                self._history.note(each, self.members.of(each))

    def save(self) -> None:
        """Before the reply that rests on them leaves."""
        if self._saved != len(self._register.decisions):
            decisions = [each.model_dump(mode="json") for each in self._register.decisions.values()]
            write_json(self._folder / REGISTER, {"decisions": decisions}, indent=None)
            self._saved = len(decisions)
        if self._history:
            self._history.save()

    def _must_settle(self, selection: Selection) -> bool:
        return selection.in_the_clear and self._site in selection.sites and self._least > 1

    def _own(self, claim: Claim) -> Claim:
        return replace(claim, selection=claim.selection.model_copy(update={"sites": (self._site,)}))


def as_claim(partition: Partition) -> Claim:
    return Claim(partition.selection, (partition.factors,) if partition.factors else ())


def _lineage(selection: Selection) -> Sequence[Selection]:
    return [selection.with_steps(*selection.steps[:count]) for count in range(len(selection.steps) + 1)]

"""Keeps the run's register. No plug-in's pooled question reaches a site until its patients are settled here."""

from collections.abc import Callable, Sequence

import numpy as np

from common.disclosure.register import Claim, Decision, Grant, Register
from common.disclosure.tables import CrossTable
from common.protocol.masking import MIN_ROSTER
from common.protocol.plugin import Ask
from common.protocol.rows import EVERYONE, Factor
from common.protocol.selection import Selection
from common.protocol.study import Study
from server.errands import Adding, Errands, Probing, item_for, quorum_rule
from server.journal import Journal


class Registrar:
    """Claims wait until no question can go on without them, so that no decision depends on timing or on a restart."""

    def __init__(self, study: Study, journal: Journal, min_patients: Callable[[str], int]) -> None:
        self._study, self._journal, self._min_patients = study, journal, min_patients
        self._sittings = 0
        decisions: list[Decision] = []
        while saved := journal.recall(f"register {self._sittings}"):
            decisions += map(Decision.model_validate, saved["decisions"])
            self._sittings += 1
        self._register = Register(decisions)
        self._grants: dict[Claim, Grant] = {}
        self._waiting: dict[Claim, Ask] = {}

    def grant(self, ask: Ask, claim: Claim) -> Errands[Grant]:
        while claim not in self._grants:
            self._waiting.setdefault(claim, ask)
            yield []
        return self._grants[claim]

    def note(self, selection: Selection) -> None:
        """For what each site settles by itself, such as its training patients. Later figures keep clear of it."""
        noted = (self._journal.recall("noted") or {}).get("selections", [])
        if (entry := selection.model_dump_json()) not in noted:
            self._journal.record("noted", {"selections": sorted([*noted, entry])})

    def require_cuts(self, intervals: Sequence[Factor]) -> None:
        for factor in intervals:
            saved = self._journal.recall(cuts_key(factor.variable))
            if factor.minus or not set(factor.edges) <= set(saved["factors"][0]["edges"] if saved else ()):
                raise ValueError(f"{factor.variable} may be cut only at the run's own cuts")

    def settle(self) -> Errands[None]:
        """Decide on all that waits."""
        claims, ask = list(self._waiting), next(iter(self._waiting.values()))
        self._waiting = {}
        sites = yield from self._at_hand(ask)
        least = max(map(self._min_patients, sites), default=1)
        if len(sites) < MIN_ROSTER or least == 1:  # Nothing is masked, so each site's own register has the last word.
            self._grants |= {claim: Grant(claim.selection) for claim in claims}
            return
        decided = len(self._register.decisions)
        for entry in (self._journal.recall("noted") or {}).get("selections", []):
            self._register.note(Selection.model_validate_json(entry))
        surveys = self._register.settle(claims, least, away=set(self._study.sites) - set(sites))
        survey = next(surveys, None)
        while survey is not None:
            asked = Ask(ask.plugin, survey, sites)
            item = item_for(asked).model_copy(update={"step": "tally"})
            adding = Adding(asked, item, sites, least, (survey.length, 0), set(sites).isdisjoint)
            yield [adding]
            try:
                survey = surveys.send(np.rint(adding.decoded()[0]).astype(np.int64))
            except StopIteration:
                break
        self._grants |= {claim: self._register.grant(claim) for claim in claims}
        if new := list(self._register.decisions.values())[decided:]:
            saved = [decision.model_dump(mode="json", exclude_defaults=True) for decision in new]
            self._journal.record(f"register {self._sittings}", {"decisions": saved})
            self._sittings += 1

    def _at_hand(self, ask: Ask) -> Errands[Sequence[str]]:
        """All sites, or under a quorum those that answer now."""
        study = self._study
        if not study.quorum:
            return study.sites
        asked = Ask(ask.plugin, CrossTable(who=EVERYONE, rough=True), study.sites)
        item = item_for(asked).model_copy(update={"step": "probe"})
        probing = Probing(asked, item, study.sites, quorum_rule(study, study.sites))
        yield [probing]
        return [site for site in study.sites if site not in probing.missed]


def cuts_key(variable: str) -> str:
    """The journal's entry for the run's one set of cuts."""
    return f"cuts {variable}"

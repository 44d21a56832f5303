"""The coordinator's half of `collect` and `sum`, as generators of errands. Journal, quorum and masks are here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from common.disclosure.merging import Merge, Merged
from common.disclosure.tables import CrossTable
from common.protocol.masking import MIN_ROSTER, apply_masks
from common.protocol.messages import Item
from common.protocol.plugin import Answers, Ask, Pool, Total
from common.protocol.questions import CollectQuestion, PooledQuestion, TrainQuestion
from common.protocol.selection import Selection
from common.protocol.study import Study
from common.storage import digest
from server.errands import (
    Adding,
    CanSpare,
    Collecting,
    Counting,
    Errand,
    Errands,
    Probing,
    Unmasking,
    item_for,
    quorum_rule,
    rosters_of,
)
from server.journal import Journal
from server.pooling import Pooling
from server.registrar import Registrar
from server.troubles import Trouble, as_reason

T = TypeVar("T")

UNMASKABLE = f"withheld: a masked sum needs {MIN_ROSTER} sites with enough patients"
UNOPENED = "missed: a site dropped out between its reply and the unmasking"


@dataclass(frozen=True)
class Primitives:
    study: Study
    journal: Journal
    absent: Callable[[], Mapping[str, Trouble]]
    min_patients: Callable[[str], int]
    note_incident: Callable[[str, Trouble, str, Ask], None]
    registrar: Registrar

    def handle(self, ask: Ask, attachment: str | None) -> Errands[Total | Pool | Merged | Answers[Any]]:
        question = ask.question
        if question.is_settled and not ask.probe and not self.journal.is_kept:
            raise TypeError(f"{type(question).__name__} is exact, so it cannot be asked before the run has a register")
        if isinstance(question, PooledQuestion | Merge):
            return self._presence(ask) if ask.probe else self._pool(ask)
        item = item_for(ask, attachment)
        if ask.probe:
            return self._probe(ask, item)
        if question.is_settled:
            self._note_patients(ask)
        return self._collect(ask, item) if isinstance(question, CollectQuestion) else self._sum(ask, item)

    def _note_patients(self, ask: Ask) -> None:
        for roster in rosters_of(ask.sites):
            self.registrar.note(Selection.of(ask.plugin, ask.question.about, roster, in_the_clear=True))

    def _rule(self, ask: Ask, sites: Collection[str]) -> CanSpare:
        return quorum_rule(self.study, sites, self.study.plugins[ask.plugin].takes_quorum)

    def _gather(self, errand: Errand, key: str | None, ask_again: bool = True) -> Errands[None]:
        """Fill `errand` from the journal's entry `key`, and then from the sites that the entry lacks."""
        everyone, saved = errand.sites, self.journal.recall(key) if key else None
        if saved:
            errand.released, errand.withheld = dict(saved["released"]), dict(saved["withheld"])
            errand.missed = {} if ask_again else dict(saved["missed"])
            errand.set_aside = list(saved.get("set_aside", ()))
            errand.causes = dict(saved.get("causes", {}))
        errand.sites = [s for s in everyone if s not in errand.released | errand.withheld | errand.missed]
        if errand.sites:
            yield [errand]
        # In the study's order, whatever the order of arrival.
        errand.set_aside = [site for site in everyone if site in errand.set_aside]
        kept: dict[str, Any] = {"set_aside": errand.set_aside}
        kept |= {
            name: _in_order(getattr(errand, name), everyone) for name in ("released", "withheld", "causes", "missed")
        }
        if key and errand.sites and kept != saved:
            self.journal.record(key, kept)
        errand.released, errand.withheld = kept["released"], kept["withheld"]

    def _collect(self, ask: Ask, item: Item) -> Errands[Answers[Any]]:
        assert isinstance(ask.question, CollectQuestion)
        errand = Collecting(ask, item, ask.sites, self._rule(ask, ask.sites))
        yield from self._gather(errand, digest(item.subject, *ask.sites) if ask.question.journalled else None)
        answers = {site: ask.question.answer_type.model_validate(fields) for site, fields in errand.released.items()}
        return Answers(answers, _reasons(ask.sites, errand), errand.causes)

    def _probe(self, ask: Ask, item: Item) -> Errands[Answers[None]]:
        errand = Probing(ask, item.model_copy(update={"step": "probe"}), ask.sites, self._rule(ask, ask.sites))
        yield from self._gather(errand, digest("probe", item.subject, *ask.sites), ask_again=False)
        return Answers(errand.released, _reasons(ask.sites, errand), errand.causes)

    def _presence(self, ask: Ask) -> Errands[Answers[None]]:
        """The sites that have anyone in the question's population. None says whether it has anyone in a subgroup."""
        whole = Ask(ask.plugin, CrossTable(who=ask.question.about.undivided, rough=True), ask.sites)
        return self._probe(whole, item_for(whole))

    def _pool(self, ask: Ask) -> Errands[Pool | Merged]:
        sites = list((yield from self._presence(ask)).released)
        pooling = Pooling(self.journal, self.registrar, self.min_patients)
        if isinstance(ask.question, Merge):
            return (yield from pooling.merge(ask, sites))
        return (yield from pooling.pool(ask, sites))

    def _sum(self, ask: Ask, item: Item) -> Errands[Total]:
        if not ask.sites:
            return Total({}, {})
        key = digest(item.subject, *ask.sites) if ask.question.journalled else None
        if key and (saved := self.journal.recall(key)):
            statistics = np.array(saved["statistics"])
            return Total(saved["patients"], saved["withheld"], statistics, set_aside=saved.get("set_aside", ()))

        # A statistic keeps the roster of its first count. Training takes in a site that turns up later.
        trains = isinstance(ask.question, TrainQuestion)
        to_count = item.model_copy(update={"step": "count", "attachment": None})
        count = Counting(ask, to_count, ask.sites, self._rule(ask, ask.sites))
        yield from self._gather(count, digest(ask.plugin, *ask.question.scope, *ask.sites), trains)

        if not self.study.masks_sum(ask.question):
            total = yield from self._add_in_the_clear(ask, item, count)
        elif len(count.released) < MIN_ROSTER:
            total = Total({}, _reasons(ask.sites, count, otherwise=UNMASKABLE))
        elif self.study.self_masks(ask.plugin, ask.question):
            total = yield from self._add_with_quorum(ask, item, count)
        else:
            adding = Adding.counted(ask, item, count.released, quorum_rule(self.study, count.released, applies=False))
            yield [adding]
            total = Total(count.released, _reasons(ask.sites, count), *adding.decoded())
        if key:
            saved = {"patients": total.patients, "withheld": total.withheld, "statistics": total.statistics.tolist()}
            self.journal.record(key, saved | {"set_aside": count.set_aside})
        return replace(total, set_aside=count.set_aside)

    def _add_in_the_clear(self, ask: Ask, item: Item, count: Counting) -> Errands[Total]:
        if not count.released:
            return Total({}, _reasons(ask.sites, count))
        adding = Adding.counted(ask, item, count.released, self._rule(ask, count.released))
        yield [adding]
        patients = {site: number for site, number in count.released.items() if site in adding.released}
        share = sum(patients.values()) / sum(count.released.values())
        return Total(patients, _reasons(ask.sites, count, adding), *adding.decoded(share))

    def _add_with_quorum(self, ask: Ask, item: Item, count: Counting) -> Errands[Total]:
        """Masks cancel only over a whole roster, so a round that a site misses is redone without it.

        The other sites send their stored update again under new masks. A late reply would complete the first
        total, but that stays under self-masks, whose seeds are never asked for.
        """
        needed = min(self.study.quorum or 0, len(count.released))

        def available(missing: Collection[str]) -> dict[str, int]:
            gone = {*missing, *self.absent()}
            return {site: number for site, number in count.released.items() if site not in gone}

        def can_spare(missing: Collection[str]) -> bool:
            return not missing or len(available(missing)) >= needed

        attempts: list[Adding] = []
        gone: set[str] = set()
        away: dict[str, Trouble] = {}
        while True:
            patients = available(gone) if len(available(gone)) >= needed else count.released
            attempts.append(adding := Adding.counted(ask, item, patients, can_spare))
            away |= {site: why for site, why in self.absent().items() if site in count.released}
            yield [adding]
            # A site that replied and has gone since could not give its seed.
            if (left := {site for site in patients if site in self.absent()}) and can_spare(left):
                adding.missed |= dict.fromkeys(left, "offline")
                away |= dict.fromkeys(left, "offline")
            if not (gone := set(adding.missed)):
                break
        for site in away.keys() - patients.keys():  # It was not even asked, or its reply went unused.
            self.note_incident(site, away[site], "missed", ask)
        changes = {"step": "unmask", "receipts": adding.released}
        unmasking = Unmasking(ask, adding.item.model_copy(update=changes), adding.sites, can_spare)
        yield [unmasking]
        seeds = [bytes.fromhex(seed) for seed in unmasking.released.values() if seed]
        if len(seeds) < len(patients):
            # Some seeds are out, so no other roster may open this round.
            return Total({}, _reasons(ask.sites, count, *attempts, unmasking, otherwise=UNOPENED))
        apply_masks(adding.total, [(seed, -1) for seed in seeds])
        left_out = [site for site in ask.sites if site not in patients]
        return Total(patients, _reasons(left_out, count, *attempts, otherwise=as_reason("offline")), *adding.decoded())


def _in_order(by_site: Mapping[str, T], sites: Sequence[str]) -> dict[str, T]:
    return {site: by_site[site] for site in sites if site in by_site}


def _reasons(sites: Sequence[str], *errands: Errand, otherwise: str | None = None) -> dict[str, str]:
    """Why each of `sites` that withheld or missed one of the errands did so."""
    reasons = dict.fromkeys(sites, otherwise) if otherwise else {}
    for errand in errands:
        reasons |= errand.withheld | {site: as_reason(trouble) for site, trouble in errand.missed.items()}
    return _in_order(reasons, sites)

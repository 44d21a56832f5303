"""The coordinator's half of pooled sums and merges. A count that may be small is only decided on, never journalled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.disclosure.merging import Merge, Merged
from common.disclosure.register import Claim, Grant
from common.disclosure.rounding import is_small, rounded, rounded_table
from common.disclosure.sizes import Cause, Sizes, reason_for
from common.disclosure.tables import CrossTable
from common.imaging.separable import Floats
from common.protocol.masking import MIN_ROSTER
from common.protocol.messages import Item
from common.protocol.plugin import Ask, Pool, Term, together
from common.protocol.questions import PooledQuestion
from common.protocol.rows import Counts
from common.protocol.selection import Selection
from common.storage import digest
from server.errands import Adding, AddingInTheClear, Errands, Merging, item_for, rosters_of
from server.journal import Journal
from server.registrar import Registrar, cuts_key

NOBODY = Pool(refusal=reason_for("no_patients", 1))
Saved = dict[str, Any]  # an entry of the journal


@dataclass(frozen=True)
class Pooling:
    """Its methods take the sites that have such patients. Three or more mask their sum; fewer answer one by one."""

    journal: Journal
    registrar: Registrar
    min_patients: Callable[[str], int]

    def pool(self, ask: Ask, sites: Sequence[str]) -> Errands[Pool]:
        assert isinstance(ask.question, PooledQuestion)
        if not sites:
            return NOBODY
        self.registrar.require_cuts(ask.question.intervals())
        rosters = rosters_of(sites)
        found: list[Saved] = yield from together(*(self._recalled(self._term, ask, roster) for roster in rosters))
        terms = [Term(f["patients"], np.array(f["statistics"]), f["rounded_to"]) for f in found if not f["cause"]]
        withheld = {
            roster[0]: reason_for(saved["cause"], self._least(roster))
            for roster, saved in zip(rosters, found, strict=True)
            if saved["cause"] not in (None, "no_patients")
        }
        if terms:
            return Pool(terms, withheld, set_aside=any(saved.get("set_aside") for saved in found))
        if not withheld:
            return NOBODY
        where = "" if len(sites) >= MIN_ROSTER else f", at {' and at '.join(withheld)}"
        return Pool(refusal=next(iter(withheld.values())) + where)

    def merge(self, ask: Ask, sites: Sequence[str]) -> Errands[Merged | Pool]:
        question = ask.question
        assert isinstance(question, Merge)
        if not sites:
            return NOBODY
        decide = self._merge_masked if len(sites) >= MIN_ROSTER else self._merge_in_turn
        key = cuts_key(question.factors[0].variable) if question.fixes_cuts else None
        saved = yield from self._recalled(decide, ask, sites, key)
        if "cause" in saved:
            return Pool(refusal=reason_for(saved["cause"], self._least(sites)))
        return Merged.model_validate(saved)

    def _recalled(
        self,
        work: Callable[[Ask, Sequence[str]], Errands[Saved]],
        ask: Ask,
        sites: Sequence[str],
        key: str | None = None,
    ) -> Errands[Saved]:
        key = key or digest("pooled", item_for(ask).subject, *sites)
        if (saved := self.journal.recall(key)) is None:
            found = yield from work(ask, sites)
            saved = self.journal.recall(key) or found  # Another plug-in may have fixed the same cuts meanwhile.
            self.journal.record(key, saved)
        return saved

    def _least(self, sites: Sequence[str]) -> int:
        return max(map(self.min_patients, sites))

    def _grant(self, ask: Ask, sites: Sequence[str]) -> Errands[Grant]:
        question = ask.question
        if not question.is_settled:
            return Grant(Selection.of(ask.plugin, question.about, sites))
        selection = Selection.of(ask.plugin, question.about, sites, in_the_clear=len(sites) < MIN_ROSTER)
        tables = question.tables() if isinstance(question, PooledQuestion) else ()
        return (yield from self.registrar.grant(ask, Claim(selection, tuple(map(tuple, tables)))))

    def _term(self, ask: Ask, sites: Sequence[str]) -> Errands[Saved]:
        question = ask.question
        assert isinstance(question, PooledQuestion)
        grant = yield from self._grant(ask, sites)
        if grant.selection is None:
            return {"cause": "few_patients"}
        if not grant.exact_tables and not isinstance(question, CrossTable):
            return {"cause": "overlap"}
        item = item_for(ask).model_copy(update={"selection": grant.selection, "exact_tables": grant.exact_tables})
        add = self._add_masked if len(sites) >= MIN_ROSTER else self._add_own
        saved = yield from add(ask, item, sites)
        return saved | {"set_aside": True} if grant.sets_aside else saved

    def _add_own(self, ask: Ask, item: Item, sites: Sequence[str]) -> Errands[Saved]:
        """The site's gate applies the rules itself."""
        assert isinstance(ask.question, PooledQuestion)
        adding = AddingInTheClear(ask, item, sites, 1, (1 + ask.question.length, 0), set(sites).isdisjoint)
        yield [adding]
        if adding.causes:
            return {"cause": adding.causes[sites[0]]}
        return _saved(adding.decoded()[0], self._least(sites) if adding.rounded else 1, bool(adding.set_aside))

    def _add_masked(self, ask: Ask, item: Item, sites: Sequence[str]) -> Errands[Saved]:
        question, least = ask.question, self._least(sites)
        assert isinstance(question, PooledQuestion)
        if not isinstance(question, CrossTable) and (cause := (yield from self._shortfall(ask, item, sites))):
            return {"cause": cause}
        adding = Adding(ask, item, sites, least, (1 + question.length, 0), set(sites).isdisjoint)
        yield [adding]
        total = adding.decoded()[0]
        if not isinstance(question, CrossTable):
            return _saved(total, 1, bool(adding.set_aside))
        counts = np.rint(total[1:]).astype(np.int64).reshape(question.shape)
        if item.exact_tables and not question.always_rounded and not is_small(counts, least).any():
            return _saved(total, 1, bool(adding.set_aside)) if counts.any() else {"cause": "no_patients"}
        rough = np.append(rounded(counts.sum(), least), rounded_table(counts, least))
        return _saved(rough, least, bool(adding.set_aside))

    def _shortfall(self, ask: Ask, item: Item, sites: Sequence[str]) -> Errands[Cause | None]:
        """The steps of a fit differ only in their coefficients, and share one tally."""
        question = ask.question
        assert isinstance(question, PooledQuestion)
        crossings = [*question.groups(), *question.tables()]
        key = digest("sizes", item.model_dump_json(include={"selection"}), crossings, question.numbers(), *sites)
        if (saved := self.journal.recall(key)) is None:
            sizes = Sizes(crossings, question.numbers())
            counts = yield from self._tally(ask, item, sites, sizes.length)
            saved = {"cause": sizes.shortfall(counts, self._least(sites))}
            self.journal.record(key, saved)
        cause: Cause | None = saved["cause"]
        return cause

    def _tally(self, ask: Ask, item: Item, sites: Sequence[str], length: int) -> Errands[Counts]:
        adding = Adding(ask, item.model_copy(update={"step": "tally"}), sites, 1, (length, 0), set(sites).isdisjoint)
        yield [adding]
        return np.asarray(np.rint(adding.decoded()[0]), np.int64)

    def _merge_masked(self, ask: Ask, sites: Sequence[str]) -> Errands[Saved]:
        question, least = ask.question, self._least(sites)
        assert isinstance(question, Merge)
        grant = yield from self._grant(ask, sites)
        if grant.selection is None:
            return {"cause": "few_patients"}
        item = item_for(ask).model_copy(update={"selection": grant.selection})
        counts = yield from self._tally(ask, item, sites, question.sizes.length)
        if not question.only and not question.fixes_cuts and counts[0] < least:
            return {"cause": "few_patients" if counts[0] else "no_patients"}
        return question.decide(counts, least).model_dump(mode="json") | {"masked": True}

    def _merge_in_turn(self, ask: Ask, sites: Sequence[str]) -> Errands[Saved]:
        """What one site leaves stays good for it when the next merges further."""
        question = ask.question
        assert isinstance(question, Merge)
        grants: list[Grant] = yield from together(*(self._grant(ask, [site]) for site in sites))
        answers, cause = list[Merged](), "few_patients"
        for site, grant in zip(sites, grants, strict=True):
            if grant.selection is None:
                continue
            asked = Ask(ask.plugin, question, [site])
            item = item_for(asked).model_copy(update={"selection": grant.selection})
            merging = Merging(asked, item, [site], {site}.isdisjoint)
            yield [merging]
            if site not in merging.released:
                cause = merging.causes[site]
                continue
            answers.append(merged := merging.released[site])
            covariates = tuple(name for name in question.covariates if name not in merged.rare)
            question = question.model_copy(update={"factors": merged.factors, "covariates": covariates})
        if question.fixes_cuts and not answers:
            answers.append(Merged(factors=(question.factors[0].cut_at(()),), occupied=((),)))
        return _joined(answers).model_dump(mode="json") if answers else {"cause": cause}


def _joined(answers: Sequence[Merged]) -> Merged:
    by_factor = zip(*(answer.occupied for answer in answers), strict=True)
    occupied = tuple(tuple(sorted(set().union(*levels))) for levels in by_factor)
    rare = tuple(name for answer in answers for name in answer.rare)
    return Merged(factors=answers[-1].factors, occupied=occupied, rare=rare)


def _saved(total: Floats, rounded_to: int, set_aside: bool) -> Saved:
    """A term starts with its number of patients."""
    patients, *statistics = total.tolist()
    saved = {"cause": None, "patients": round(patients), "statistics": statistics, "rounded_to": rounded_to}
    return saved | {"set_aside": set_aside}

"""Merge neighbouring groups until each may be described. Estimators ask this before they ask for their sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.protocol.masking import MIN_ROSTER
from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.questions import Answer, CollectQuestion, PooledQuestion, RowQuestion, Visit
from common.protocol.rows import Counts, Factor, Rows, Who, smallest_group


class Tally(PooledQuestion):
    sends = "How many patients are at each level of a variable, so that rare levels can be merged"

    factors: tuple[Factor, ...]
    crossed: tuple[Factor, ...] = ()

    @property
    def length(self) -> int:
        return 0

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return [(factor, *self.crossed) for factor in self.factors]

    def terms(self, rows: Rows) -> Sequence[Any]:
        return ()


class Merges(Answer):
    factors: tuple[Factor, ...]


class ProposeMerges(RowQuestion, CollectQuestion[Merges]):
    sends = "Where too few sites have such patients to mask a sum, which neighbouring levels the site needs merged"
    answer_type = Merges

    factors: tuple[Factor, ...]
    crossed: tuple[Factor, ...]
    required: tuple[Factor, ...]

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return [factors for factors in (self.crossed, *zip(self.required)) if factors]

    def answer(self, visit: Visit) -> Merges:
        tables = (visit.rows.counts((factor, *self.crossed)) for factor in self.factors)
        return Merges(
            factors=tuple(merged(f, t, visit.min_patients) for f, t in zip(self.factors, tables, strict=True))
        )


@dataclass(frozen=True)
class Census:
    factors: Sequence[Factor]
    masked: bool


def census(
    run: Run,
    who: Who,
    factors: Sequence[Factor],
    *,
    crossed: Sequence[Factor] = (),
    crossed_in_the_clear: Sequence[Factor] = (),
    required: Sequence[Factor] = (),
    spread: bool = False,
) -> Conversation[Census]:
    """Each factor, merged until its groups are large enough within each cell of `crossed`.

    With `spread`, a masked group must also draw on three sites. A site that could not answer anyway, because a group
    of `required` is too small there, has no say.
    """
    tally = Tally(who=who, factors=tuple(factors), crossed=tuple(crossed))
    present = list((yield from run.probe(tally)).released)
    if not present:
        raise Undefined("undefined: there are no such patients")
    if len(present) < MIN_ROSTER:
        crossing = (*crossed, *crossed_in_the_clear)
        return Census((yield from merged_at(run, present, who, factors, crossing, required)), masked=False)
    if not factors:
        return Census((), masked=True)
    least, pool = max(map(run.min_patients, present)), (yield from run.pool(tally))
    tables = zip(factors, pool.tally, strict=True)
    return Census([merged(f, counts, least, holders if spread else None) for f, (counts, holders) in tables], True)


def merged_at(
    run: Run,
    sites: Sequence[str],
    who: Who,
    factors: Sequence[Factor],
    crossed: Sequence[Factor] = (),
    required: Sequence[Factor] = (),
) -> Conversation[Sequence[Factor]]:
    """Each site in turn merges what the last left, which keeps it good for those before."""
    for site in sites if factors else ():
        question = ProposeMerges(who=who, factors=tuple(factors), crossed=tuple(crossed), required=tuple(required))
        if proposed := (yield from run.collect(question, [site])).released.get(site):
            factors = proposed.factors
    return factors


def merged(factor: Factor, counts: Counts, least: int, holders: Counts | None = None) -> Factor:
    """Cut wherever the group so far, and all that is left, have enough patients or nobody in each column."""
    if factor.grid == "indicator":
        return factor if (smallest_group([factor], counts) or least) >= least else Factor(variable=factor.variable)

    def large(part: slice) -> bool:
        patients = counts[part].sum(axis=0)
        # Merged levels draw on at least as many sites as the widest of them.
        spread = True if holders is None else holders[part].max(axis=0) >= MIN_ROSTER
        return bool(np.all((patients == 0) | ((patients >= least) & spread)))

    edges, start = [], 0
    for end, edge in enumerate(factor.edges, 1):
        if large(slice(start, end)) and large(slice(end, None)):
            edges.append(edge)
            start = end
    return Factor(variable=factor.variable, edges=tuple(edges))

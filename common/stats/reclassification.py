"""Who moves between risk groups when one score replaces another."""

from common.disclosure.tables import cross_table
from common.protocol.plugin import Conversation, Run, together
from common.protocol.rows import Factor, Who
from common.settings import Frozen
from common.stats.flow import headcounts


class Reclassification(Frozen):
    groups: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]  # a row for each old group, and a column for each new one
    under: int | None  # If those are rounded, a 0 is any number under this.
    up: int
    down: int
    moves: tuple[str, str]  # the same two, as far as they may be told


def reclassification(run: Run, who: Who, old: str, new: str) -> Conversation[Reclassification]:
    table, shifts = yield from together(
        cross_table(run, who, Factor.of(old), Factor.of(new)), cross_table(run, who, Factor.shift(old, new))
    )
    down, _, up = headcounts(shifts)
    return Reclassification(
        groups=tuple(Factor.of(new).names),
        counts=table.counts.tolist(),
        under=None if table.is_exact else int(table.high[table.counts == 0].max(initial=0)) + 1,
        up=up.patients,
        down=down.patients,
        moves=(str(up), str(down)),
    )

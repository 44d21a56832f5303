"""Who moves between risk groups when one score replaces another."""

import numpy as np

from common.protocol.plugin import Conversation, Run, Undefined
from common.protocol.rows import Factor, Who
from common.settings import Frozen
from common.stats.census import census
from common.stats.tables import cross_table


class Reclassification(Frozen):
    groups: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]  # a row for each old group, and a column for each new one
    up: int
    down: int
    coarsened: bool  # whether groups were merged, which hides the moves between them


def reclassification(run: Run, who: Who, old: str, new: str) -> Conversation[Reclassification]:
    (before,) = (yield from census(run, who, [Factor.of(old)])).factors
    after = before.model_copy(update={"variable": new})
    (after,) = (yield from census(run, who, [after], crossed_in_the_clear=[before])).factors
    if after.size < 2:
        raise Undefined("withheld: too few patients move between groups")
    counts = yield from cross_table(run, who, after.model_copy(update={"variable": old}), after)
    return Reclassification(
        groups=tuple(after.names),
        counts=counts.tolist(),
        up=np.triu(counts, 1).sum(),
        down=np.tril(counts, -1).sum(),
        coarsened=after != Factor.of(new),
    )

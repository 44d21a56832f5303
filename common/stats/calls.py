"""How positive and negative calls agree with a label, and McNemar's test between two callers."""

import math
from collections.abc import Callable

import scipy

from common.disclosure.tables import Table, cross_table
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.rows import Counts, Factor, Who
from common.settings import Frozen
from common.stats.estimate import Bounded, Estimate, Interval, Test, Unavailable, wilson

NOT_EXACT = "withheld: its table has a small cell, or would leave one beside other tables"
# Each figure is a share of right calls. These are the cells that it counts as right and as wrong, as (label, call).
TN, FP, FN, TP = (0, 0), (0, 1), (1, 0), (1, 1)
Cells = list[tuple[int, int]]
SHARES: dict[str, tuple[Cells, Cells, str]] = {
    "accuracy": ([TP, TN], [FP, FN], "scored"),
    "sensitivity": ([TP], [FN], "positive"),
    "specificity": ([TN], [FP], "negative"),
    "ppv": ([TP], [FP], "called positive"),
    "npv": ([TN], [FN], "called negative"),
    "f1": ([TP], [FP, FN], "positive"),
}


class Calls(Frozen):
    """With Wilson's intervals, which are widened if the counts were rounded."""

    positives: int | None  # None for a few
    negatives: int | None
    rounded: bool  # whether those two are
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    f1: Estimate


def call_table(run: Run, who: Who, label: str, call: str) -> Conversation[Table]:
    """The label is in rows."""
    return cross_table(run, who, Factor.binary(label), Factor.binary(call))


def exact(asking: Conversation[Table]) -> Conversation[Counts]:
    table = yield from asking
    if not table.is_exact:
        raise Undefined(NOT_EXACT)
    return table.counts


def pooled_calls(run: Run, who: Who, label: str, call: str) -> Conversation[Calls]:
    classes, table = yield from together(cross_table(run, who, Factor.binary(label)), call_table(run, who, label, call))
    return calls_from(classes, table)


def class_sizes(classes: Table) -> dict[str, int | bool | None]:
    """The fields of `Calls` that count patients."""
    negatives, positives = (int(count) if count or classes.is_exact else None for count in classes.counts)
    return {"positives": positives, "negatives": negatives, "rounded": not classes.is_exact}


def calls_from(classes: Table, table: Table) -> Calls:
    return Calls.model_validate(class_sizes(classes) | {name: _share(name, table) for name in SHARES})


def _share(name: str, table: Table) -> Estimate:
    right, wrong, whom = SHARES[name]
    scale: Callable[[float], float] = _jaccard_to_f1 if name == "f1" else float

    def interval(of_right: Counts, of_wrong: Counts) -> Interval | None:
        count = sum(int(of_right[cell]) for cell in right)
        total = count + sum(int(of_wrong[cell]) for cell in wrong)
        return Interval(**{key: scale(value) for key, value in wilson(count, total)}) if total else None

    found, worst, best = (
        interval(*pair) for pair in ((table.counts,) * 2, (table.low, table.high), (table.high, table.low))
    )
    if table.is_exact and (found is None or (name == "f1" and not table.counts[1].any())):
        return Unavailable(reason=f"undefined: nobody is {whom}")
    hidden = any(not table.low[cell] and table.high[cell] for cell in right + wrong)
    if found and worst and best and not hidden:
        return Interval(value=found.value, low=worst.low, high=best.high)
    low = math.floor(100 * worst.value) / 100 if worst else 0
    high = math.ceil(100 * best.value) / 100 if best else 1
    return Bounded(reason="withheld: a cell of its table has few patients", at_least=low, at_most=high)


def _jaccard_to_f1(share: float) -> float:
    return 2 * share / (1 + share)


class McNemar(Frozen):
    only_first_right: int
    only_second_right: int
    test: Test


def mcnemar(run: Run, who: Who, label: str, first: str, second: str) -> Conversation[McNemar]:
    """The exact test, two-sided."""
    errors = yield from exact(cross_table(run, who, Factor.errors(first, label), Factor.errors(second, label)))
    one, other = int(errors[0, 1]), int(errors[1, 0])
    p = min(2 * scipy.special.bdtr(min(one, other), one + other, 0.5), 1)
    return McNemar(only_first_right=one, only_second_right=other, test=Test(name="McNemar", p=p))

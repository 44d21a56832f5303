"""Counts that a site gives in the clear, beside a masked total that takes in the sites that withhold theirs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.protocol.masking import MIN_ROSTER
from common.protocol.plugin import Answers, Conversation, Run
from common.protocol.questions import A, Answer, CollectQuestion, Question, RowQuestion, Visit
from common.protocol.rows import Factor

HELD_BACK = "withheld: with the total, it would give away another site's small count"


def shielded(run: Run, question: Question, sites: Sequence[str]) -> Conversation[tuple[list[str], dict[str, str]]]:
    """The sites to ask, and why not the others. If only one or two would withhold, a further one is held back, so
    that no small count is a difference."""
    willing = yield from run.probe(question, sites)
    asked, withheld = list(willing.released), dict(willing.withheld)
    small = sum(reason.startswith("withheld") for reason in withheld.values())
    if asked and 0 < small < MIN_ROSTER <= small + len(asked):
        withheld[asked.pop()] = HELD_BACK
    return asked, withheld


def collect_shielded(run: Run, question: CollectQuestion[A], sites: Sequence[str]) -> Conversation[Answers[A]]:
    asked, withheld = yield from shielded(run, question, sites)
    answers = yield from run.collect(question, asked)
    return Answers(answers.released, withheld | dict(answers.withheld))


class LevelCounts(Answer):
    counts: tuple[int, ...]


class CountLevels(RowQuestion, CollectQuestion[LevelCounts]):
    sends = "The site's own count of patients at each level of a variable, rounded if any site's is small"
    answer_type = LevelCounts

    factor: Factor
    rounded: bool = False

    def groups(self, masked: bool) -> Sequence[Sequence[Factor]]:
        return () if self.rounded else [(self.factor,)]

    def answer(self, visit: Visit) -> LevelCounts:
        """When rounded, it is to the nearest multiple of `min_patients`, and 0 stands for fewer than that."""
        counts: Any = visit.rows.counts([self.factor])
        if self.rounded:
            step = visit.min_patients
            counts = np.where(counts < step, 0, (counts + step // 2) // step * step)
        return LevelCounts(counts=tuple(counts.tolist()))

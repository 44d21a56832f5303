"""Counts a site's positive and negative patients, for the readiness check."""

from typing import Literal

from common.clinical.patient import Split
from common.protocol.questions import Answer, CollectQuestion, Visit


class Classes(Answer):
    positives: int
    negatives: int
    only_class: Literal["positive", "negative"] | None = None


class CountClasses(CollectQuestion[Classes]):
    sends = "The numbers of positive and negative patients in each split, and whether all are of one class"
    answer_type = Classes
    splits: tuple[Split] = ("train",)

    def answer(self, visit: Visit) -> Classes:
        labels = visit.labels
        only: Literal["positive", "negative"] | None = None
        if labels.all() or not labels.any():
            only = "positive" if labels.all() else "negative"
        return Classes(positives=int(labels.sum()), negatives=int((~labels).sum()), only_class=only)

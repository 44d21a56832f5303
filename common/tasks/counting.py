"""Questions that count a site's usable patients. Each asks about one split, so no small group is a difference."""

from common.clinical.patient import Split
from common.protocol.questions import Answer, CollectQuestion, Visit


class Patients(Answer):
    patients: int

    def cells(self) -> list[list[int]]:
        return [[self.patients]]


class CountPatients(CollectQuestion[Patients]):
    sends = "The number of usable patients in each split"
    answer_type = Patients
    splits: tuple[Split]

    def answer(self, visit: Visit) -> Patients:
        return Patients(patients=len(visit.cases))


class Classes(Answer):
    positives: int
    negatives: int

    def cells(self) -> list[list[int]]:
        return [[self.positives, self.negatives]]

    @property
    def only_class(self) -> str | None:
        return "negative" if not self.positives else "positive" if not self.negatives else None


class CountClasses(CollectQuestion[Classes]):
    sends = "The numbers of positive and negative patients in each split"
    answer_type = Classes
    by_class = True
    splits: tuple[Split] = ("train",)

    def answer(self, visit: Visit) -> Classes:
        return Classes(positives=int(visit.labels.sum()), negatives=int((~visit.labels).sum()))

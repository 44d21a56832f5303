"""A site's own counts. The gate rounds them, so that none can be taken from a total to leave a smaller site's."""

from common.protocol.plugin import Answers
from common.protocol.questions import Answer, CollectQuestion, RowQuestion, Visit
from common.protocol.rows import Factor
from common.settings import Frozen


class Headcount(Frozen):
    """A number of patients, as far as it may be told."""

    patients: int
    rounded: bool = False
    under: int | None = None  # If `patients` was rounded to 0, the true number is under this.

    @classmethod
    def of(cls, patients: int, rounded_to: int) -> "Headcount":
        return cls.between(patients, patients, patients + rounded_to - 1)

    @classmethod
    def between(cls, patients: int, low: int, high: int) -> "Headcount":
        return cls(patients=patients, rounded=low != high, under=high + 1 if high and not patients else None)

    def __str__(self) -> str:
        return f"<{self.under}" if self.under else f"{'~' * self.rounded}{self.patients:,}"


class LevelCounts(Answer):
    counts: tuple[int, ...]


class CountLevels(RowQuestion, CollectQuestion[LevelCounts]):
    sends = "The site's own count of its patients, in all or at each level of a variable"
    answer_type = LevelCounts

    factor: Factor | None = None

    def answer(self, visit: Visit) -> LevelCounts:
        return LevelCounts(counts=visit.rows.counts([self.factor] if self.factor else []).ravel().tolist())


def own_count(answers: Answers[LevelCounts], site: str, least: int) -> Headcount | None:
    """From a count of all of a site's patients. None if the site did not answer."""
    if site in answers.released:
        return Headcount.of(answers.released[site].counts[0], least)
    if site not in answers.causes:
        return None
    return Headcount(patients=0) if answers.causes[site] == "no_patients" else Headcount.of(0, least)

"""The bases of questions and answers. A question's `answer` method is its site half."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from common.clinical.patient import Label, LabelSource, Patient, Split
from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.separable import Floats
from common.protocol.encoding import Summand
from common.settings import Frozen
from common.storage import digest

if TYPE_CHECKING:
    from common.models.hardware import Hardware


class Needs(Frozen):
    """What a patient must have to be of use to a plug-in."""

    label: Label | None = None
    label_source: LabelSource = "best"
    grid: Grid | None = None


class Scan(Protocol):
    """A patient's preprocessed organ."""

    @property
    def landmarks(self) -> Floats: ...

    def network_input(self, standard: Floats) -> tuple[Floats, Box]: ...


@dataclass(frozen=True)
class Case:
    """A patient with what the plug-in needs."""

    patient: Patient
    split: Split
    label: bool | None = None
    scan: Scan | None = None


@dataclass(frozen=True)
class Visit:
    """All that a site hands to a question."""

    site: str
    seed: int
    plugin: Any  # the plug-in's settings, from the study
    cases: Sequence[Case]
    min_patients: int
    attachment: Floats
    hardware: Callable[[], "Hardware"]
    # For a question that trains: what its last answer left here. What it leaves is stored with its reply.
    memory: dict[str, Any]

    @property
    def labels(self) -> np.ndarray[Any, np.dtype[np.bool_]]:
        return np.array([case.label for case in self.cases], bool)

    def random(self, *purpose: object) -> np.random.Generator:
        """A generator fixed by the study's seed, the site, the plug-in and `purpose`."""
        return np.random.default_rng(int(digest(self.seed, self.site, self.plugin.key, *purpose), 16))


class Answer(Frozen):
    """What a site sends in the clear. Its fields are numbers and fixed words, never free text."""

    def cells(self) -> Sequence[Sequence[int]]:
        """Each table of patient counts in the answer, for the release gate to check."""
        return ()


class Question(Frozen):
    """Asks about a site's usable patients in `splits`; with no splits, about the site itself."""

    # Whether the answer describes positives and negatives apart, so that each must be a large enough group.
    by_class: ClassVar[bool] = False

    splits: tuple[Split, ...] = ()


A = TypeVar("A", bound=Answer)


class CollectQuestion(Question, Generic[A]):
    """Fetches one small answer from each site, in the clear."""

    answer_type: ClassVar[type[Answer]]

    @abstractmethod
    def answer(self, visit: Visit) -> A: ...


class SumQuestion(Question):
    """Adds a vector over sites."""

    # Whether answering moves the site's memory on. The site then stores its reply, and the plug-in's
    # checkpoints take the place of the coordinator's journal.
    trains: ClassVar[bool] = False

    @abstractmethod
    def answer(self, visit: Visit) -> Summand: ...

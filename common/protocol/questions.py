"""The bases of questions and answers. A question's `answer` method is its site half."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Protocol, TypeVar, get_args

import numpy as np
from pydantic import Field, model_validator

from common.clinical.patient import LabelSource, Patient, Split, Truth
from common.console import progress_bar
from common.imaging.grid import OrganName
from common.imaging.recipes import Recipe
from common.imaging.separable import Floats
from common.protocol.encoding import Summand
from common.protocol.privacy import Privacy, Steps
from common.protocol.rows import Factor, Rows, Who
from common.settings import Count, Frozen
from common.storage import Arrays, digest

if TYPE_CHECKING:
    from common.models.hardware import Hardware


MaskOrigin = Literal["supplied", "reviewed", "unreviewed"]
# Takes an exam and the arrays of its `WholeScan`. What it gives makes an organ's mask, or raises `ImageError`.
Outliner = Callable[[Any, Arrays], Callable[[OrganName], Any]]


@dataclass(frozen=True)
class Needs:
    """What a patient must have to be of use to a plug-in."""

    label: Truth | None = None
    label_source: LabelSource = "best"
    recipe: Recipe | None = None
    variables: tuple[str, ...] = ()  # It may read these. A patient who lacks one is still handed to it.
    optional: bool = False  # whether a site that has no such patient may still take part in the study
    retests: bool = False  # whether it is handed patients' repeat scans too

    @property
    def label_variable(self) -> str:
        return str(self.label) if self.label_source == "best" else f"{self.label}_{self.label_source}"


class Scan(Protocol):
    """What a recipe made of a patient's exam."""

    def arrays(self, *names: str) -> Arrays: ...

    def derived(self, compute: Callable[[Arrays], Arrays], *settings: object) -> Arrays: ...


@dataclass(frozen=True)
class Case:
    """A patient with what the plug-in needs."""

    patient: Patient
    split: Split
    label: bool | None = None
    scan: Scan | None = None
    mask_origin: MaskOrigin = "supplied"
    repeat: Scan | None = None  # a second exam, for test-retest

    def arrays(self, *names: str) -> Arrays:
        """Those of the recipe, or only the ones named."""
        assert self.scan is not None
        return self.scan.arrays(*names)

    def derived(self, compute: Callable[[Arrays], Arrays], *settings: object) -> Arrays:
        """What `compute` makes of them, which is kept for the run. It may depend on nothing else but `settings`."""
        assert self.scan is not None
        return self.scan.derived(compute, *settings)


T = TypeVar("T")


class Withdrawn(Exception):
    """The coordinator no longer wants the answer that the site is working on."""


@dataclass(frozen=True)
class Visit:
    """All that a site hands to a question."""

    site: str
    seed: int
    plugin: Any  # the plug-in's settings, from the study
    cases: Sequence[Case]
    rows: Rows  # the same patients
    # Stores outputs for these patients, as the variables MODEL_score and so on. Other patients' stay. They never leave.
    keep: Callable[[str, Mapping[str, Floats]], None]
    # Has a model, given by its digest, outline these organs for every eligible patient who has no mask of them.
    supply_masks: Callable[[str, Sequence[OrganName], Outliner], None]
    folder: Path  # for what the site's admin keeps of this run: its models, and pages that show patients
    min_patients: int
    attachment: Floats
    hardware: Callable[[], "Hardware"]
    # For a question that trains: what its last answer left here. What it leaves is stored with its reply.
    memory: dict[str, Any]
    is_withdrawn: Callable[[], bool]
    privacy: Privacy | None
    # For a question that trains under `privacy`: the steps to take, which the site charges to its ledger.
    private_steps: Steps | None = None

    @property
    def labels(self) -> np.ndarray[Any, np.dtype[np.bool_]]:
        return np.array([case.label for case in self.cases], bool)

    def random(self, *purpose: object) -> np.random.Generator:
        """A generator fixed by the study's seed, the site, the plug-in and `purpose`."""
        return np.random.default_rng(int(digest(self.seed, self.site, self.plugin.key, *purpose), 16))

    def each(self, what: str, items: Sequence[T]) -> Iterator[T]:
        """Go through slow work with a progress bar, and give it up if it is withdrawn."""
        with progress_bar(f"{self.site}: {self.plugin.key} {what}", len(items)) as advance:
            for item in items:
                if self.is_withdrawn():
                    raise Withdrawn
                yield item
                advance()


class Answer(Frozen):
    """What a site sends in the clear. Its fields are numbers and fixed words, never free text.

    The gate rounds each whole number as a count of patients, and each other number to a few digits.
    """


class Question(Frozen):
    """Asks about a site's usable patients in `splits`; with no splits, about the site itself."""

    # What leaves, in words for an ethics board.
    sends: ClassVar[str]
    # Whether the coordinator keeps the answer for resuming. What is asked every round is in checkpoints instead.
    journalled: ClassVar[bool] = True

    splits: tuple[Split, ...] = ()
    among: tuple[str, ...] = ()  # for a baseline's sums: its sites

    @property
    def about(self) -> Who:
        return Who(splits=self.splits)

    @property
    def is_settled(self) -> bool:
        """Whether its answer is exact, so that its patients must first be settled against all other figures'."""
        return True

    def groups(self) -> Sequence[Sequence[Factor]]:
        """The crossings whose cells the answer rests on. Each cell must hold enough patients or nobody: at the site,
        or in the total if it is masked."""
        return ()

    def numbers(self) -> Sequence[str]:
        """The variables that it sums. In each, enough patients must differ from the rest, or nobody."""
        return ()

    @property
    def scope(self) -> tuple[object, ...]:
        """Sums with one scope keep one roster of sites."""
        return type(self).__name__, self.splits, *self.among

    @classmethod
    def possible_splits(cls) -> set[Split]:
        """Those that its type lets it be asked about."""

        def words(annotation: Any) -> set[Split]:
            return {annotation} if annotation in get_args(Split) else set().union(*map(words, get_args(annotation)))

        return words(cls.model_fields["splits"].annotation)


class RowQuestion(Question):
    """Is handed only the patients that `who` admits."""

    who: Who

    @property
    def about(self) -> Who:
        return self.who

    @property
    def scope(self) -> tuple[object, ...]:
        return (self.who.model_dump_json(),)

    @model_validator(mode="before")
    @classmethod
    def _splits_of_who(cls, fields: Any) -> Any:
        return {**fields, "splits": Who.model_validate(fields.get("who")).splits}


A = TypeVar("A", bound=Answer)


class CollectQuestion(Question, Generic[A]):
    """Fetches one small answer from each site, in the clear."""

    answer_type: ClassVar[type[Answer]]
    # Otherwise the gate rounds its answer.
    is_exact: ClassVar[bool] = False

    @property
    def is_settled(self) -> bool:
        return self.is_exact

    @abstractmethod
    def answer(self, visit: Visit) -> A: ...


class Done(Answer):
    """Says nothing, so it may be said of however few patients."""


class Keep(CollectQuestion[Done]):
    """Has the site compute something and keep it."""

    answer_type = Done


class SumQuestion(Question):
    """Adds a vector over sites."""

    update_limit: Annotated[float, Field(ge=1e-20)] | None = None  # With one, the update travels in 16 bits.

    @property
    @abstractmethod
    def lengths(self) -> tuple[int, int]:
        """Of a term's statistics and of its update. The coordinator rejects a term of any other shape."""

    @abstractmethod
    def answer(self, visit: Visit) -> Summand: ...


class PooledQuestion(RowQuestion, SumQuestion):
    """A sum of statistics that every site with such patients adds to, however few, if there are three such sites.

    It is then masked, and its groups must be large enough in the total. Otherwise it is added in the clear, by the
    sites at which they are.
    """

    def tables(self) -> Sequence[Sequence[Factor]]:
        """The crossings whose counts can be read from the answer. It is withheld unless they may be given exactly."""
        return ()

    def intervals(self) -> Sequence[Factor]:
        """Where it cuts time, a score or another number. That must be at the run's own cuts."""
        return [factor for factors in self.tables() for factor in factors if not factor.has_levels]

    @property
    def lengths(self) -> tuple[int, int]:
        return self.length, 0

    @property
    @abstractmethod
    def length(self) -> int: ...

    def answer(self, visit: Visit) -> Summand:
        return Summand(np.concatenate([np.zeros(0), *(np.ravel(part) for part in self.terms(visit.rows))]))

    @abstractmethod
    def terms(self, rows: Rows) -> Sequence[Any]:
        """Numbers and arrays, which are sent end to end."""


class TrainQuestion(SumQuestion):
    """A round of training. It moves the site's memory on, so the site stores its reply and repeats it if asked."""

    journalled = False

    round: Count
    network: str = ""  # A plug-in trains its networks one after another, and each starts with an empty memory.

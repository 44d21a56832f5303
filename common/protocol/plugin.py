"""The contract between a plug-in and the driver.

A plug-in is a generator: it yields the questions that it is ready to ask and is sent what came back.
It writes `total = yield from run.sum(...)` or `answers = yield from run.collect(...)`, and `together`
puts independent questions in one round. After a crash it is run again from its start and must ask the
same things; the driver then answers from its journal.
"""

import bisect
from abc import abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from common.clinical.variables import roots
from common.console import say
from common.disclosure.merging import Merge, Merged
from common.disclosure.sizes import Cause
from common.imaging.separable import Floats
from common.protocol.privacy import Steps
from common.protocol.questions import A, CollectQuestion, Needs, PooledQuestion, Question, SumQuestion, TrainQuestion
from common.protocol.readiness import Readiness
from common.protocol.rows import Who, split_into
from common.settings import Frozen, Settings

if TYPE_CHECKING:
    from common.protocol.study import Study
    from common.tasks.scorer import Scorer

T = TypeVar("T")
SET_ASIDE = "Some figures set a few patients aside, so that no two figures differ by only a handful."


@dataclass(frozen=True, eq=False)
class Ask:
    plugin: str
    question: Question
    sites: Sequence[str]
    attachment: Floats | None = None
    probe: bool = False


@dataclass(frozen=True)
class Total:
    """A sum over the sites that released their term. If there is none, `patients` is empty."""

    patients: Mapping[str, int]
    withheld: Mapping[str, str]  # the reason, by site; one that a quorum went on without is here too
    statistics: Floats = field(default_factory=lambda: np.zeros(0))
    update: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    set_aside: Sequence[str] = ()  # the sites that set some patients aside


@dataclass(frozen=True)
class Term:
    """What the coordinator reads of a pooled sum: a masked total, or one site's own part."""

    patients: int
    statistics: Floats
    rounded_to: int = 1  # for a table of counts


@dataclass(frozen=True)
class Pool:
    """The total of a pooled question."""

    terms: Sequence[Term] = ()
    withheld: Mapping[str, str] = field(default_factory=dict)  # the reason, by site that has such patients
    refusal: str | None = None  # why there is no total
    set_aside: bool = False  # whether some patients were, so that this figure and another would not single out a few

    @property
    def patients(self) -> int:
        return sum(term.patients for term in self.terms)

    @property
    def statistics(self) -> Floats:
        return np.asarray(np.sum([term.statistics for term in self.terms], axis=0))

    def parts(self, *shapes: int | tuple[int, ...]) -> list[Floats]:
        """The statistics, cut into arrays of these shapes."""
        return split_into(self.statistics, shapes)


class Undefined(Exception):
    """A figure cannot be had. The text is the reason, and starts with "undefined" or "withheld"."""


@dataclass(frozen=True)
class Answers(Generic[T]):
    released: Mapping[str, T]
    withheld: Mapping[str, str]  # the reason, by site; one that did not answer is here too
    causes: Mapping[str, Cause] = field(default_factory=dict)  # by site that withheld its answer


Conversation = Generator[list[Ask], list[Any], T]
Curves = Mapping[str, Sequence[float | None]]  # a value for each round so far, by name


def _answered(ask: Ask) -> Conversation[Any]:
    """Some questions take several rounds. They are yielded until then, so that no other waits for them."""
    while (answer := (yield [ask])[0]) is None:
        pass
    return answer


@dataclass(frozen=True)
class Run:
    """What the coordinator hands to a plug-in."""

    study: "Study"
    key: str
    study_folder: Path  # where the study's relative paths start
    folder: Path  # the run's output
    is_synthetic: Callable[[], bool]  # whether any site that has taken part is
    min_patients: Callable[[str], int]  # the setting of a site that has replied
    show_progress: Callable[[int, Curves], None]  # takes the number of rounds done
    sites: Sequence[str]  # those that take part in its statistics
    notes: list[str] = field(default_factory=list)  # what the reader of the results should know
    network: str = ""  # the one that is being trained, if the plug-in has several
    among: tuple[str, ...] = ()  # for a baseline: the sites that train it
    # In simulation only. It puts a plug-in's question, with its attachment, to all training sites' patients as one.
    central: Callable[[str, Question, Any], tuple[int, Any]] | None = None

    @property
    def train_sites(self) -> Sequence[str]:
        return self.among or self.study.train_sites

    def sum(self, question: SumQuestion, sites: Sequence[str], attachment: Any = None) -> Conversation[Total]:
        among = question.model_copy(update={"among": self.among})
        total: Total = yield from _answered(Ask(self.key, among, sites, attachment))
        for site in total.set_aside:
            self.note(f"{site} set a few patients aside, so that no two figures differ by only a handful.")
        return total

    def collect(
        self, question: CollectQuestion[A], sites: Sequence[str], attachment: Any = None
    ) -> Conversation[Answers[A]]:
        return _answered(Ask(self.key, question, sites, attachment))

    def probe(self, question: Question, sites: Sequence[str] | None = None) -> Conversation[Answers[None]]:
        """Which sites would answer, or for a pooled question have patients. Nothing else leaves."""
        sites = self.sites_for(question) if sites is None else sites
        return _answered(Ask(self.key, question, sites, probe=True))

    def pool(self, question: PooledQuestion) -> Conversation[Pool]:
        """Raises `Undefined` if there is no total."""
        pool: Pool = yield from _answered(Ask(self.key, question, self.sites_for(question)))
        if pool.refusal:
            raise Undefined(pool.refusal)
        for site, reason in pool.withheld.items():
            self.note(f"{site} is left out of some figures ({reason}).")
        if pool.set_aside:
            self.note(SET_ASIDE)
        return pool

    def merge(self, question: Merge) -> Conversation[Merged]:
        """Raises `Undefined` if there are too few patients."""
        found: Merged | Pool = yield from _answered(Ask(self.key, question, self.sites_for(question)))
        if isinstance(found, Pool):
            raise Undefined(found.refusal)
        return found

    def at(self, sites: Sequence[str]) -> "Run":
        """With only these sites in its statistics."""
        return replace(self, sites=sites)

    def training(self, network: str, rounds_before: int) -> "Run":
        """For one of several networks."""

        def show(done: int, curves: Curves) -> None:
            later = {name: [*[None] * rounds_before, *values] for name, values in curves.items()}
            self.show_progress(rounds_before + done, later)

        return replace(self, network=network, show_progress=show)

    def sites_for(self, about: Question | Who) -> list[str]:
        return [site for site in self.sites if not self.study.splits_at(site).isdisjoint(about.splits)]

    def note(self, message: str) -> None:
        """Tell the user now, and again in the report."""
        message = f"Baseline {self.network}: {message}" if self.among else message
        if message not in self.notes:
            bisect.insort(self.notes, message)  # The order of saying depends on what was resumed.
            say(f"{self.key}: {message}")

    @property
    def title(self) -> str:
        return f"{self.key}.{self.network}" if self.network else self.key

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / f"{self.title}.safetensors"


class Plugin(Settings):
    """A task's or an analysis's table in the study file, with the coordinator's half as `run`."""

    # What it does and which data it uses, in words for an ethics board.
    purpose: ClassVar[str]
    # Whether it copes with sites that miss a question. If not, a study's quorum does not apply to it.
    takes_quorum: ClassVar[bool] = False
    # The settings that `[privacy]` fixes; None if DP-SGD cannot protect it.
    private_settings: ClassVar[Mapping[str, object] | None] = None

    # Whether it gives sites the organ masks that they lack. Plug-ins that use such masks then wait for it.
    supplies_masks: ClassVar[bool] = False
    # Whether a training patient's outputs are from a model that never saw that patient.
    cross_fits: ClassVar[bool] = False

    kind: str

    @property
    def key(self) -> str:
        """Its name within a study and its results."""
        return self.kind

    @property
    def trains(self) -> bool:
        """Whether it learns from updates or gradients, which say more of patients than statistics do."""
        return any(issubclass(question, TrainQuestion) for question in self.questions())

    @property
    def learns(self) -> bool:
        """Whether it makes a model from training patients."""
        return True

    @property
    def predicts(self) -> bool:
        """Whether it keeps outputs at the sites, for analyses to use."""
        return False

    @property
    def has_baselines(self) -> bool:
        """Whether it trains those that the study lists."""
        return False

    def awaits(self, study: "Study") -> set[str]:
        """The plug-ins that must finish first."""
        owners = {owner for name in roots(*self.needs().variables) if (owner := study.owner_of(name))} - {self.key}
        return owners | {task.key for task in study.task if task.supplies_masks and study.awaits_masks(self.key)}

    @abstractmethod
    def needs(self) -> Needs: ...

    @abstractmethod
    def questions(self) -> Sequence[type[Question]]:
        """All that a site will answer for this plug-in."""

    @abstractmethod
    def run(self, run: Run) -> Conversation[Frozen]: ...

    def readiness(self, run: Run) -> Conversation[Readiness]:
        """Asked before each start. Its answers are not journalled, and any site may miss its questions."""
        yield from ()
        return Readiness()

    @classmethod
    def scorer(cls, folder: Path) -> "Scorer":
        """The model that it wrote there, for `client predict`."""
        raise NotImplementedError

    def private_round(self, patients: int) -> tuple[Steps, int]:
        """Under `[privacy]`: a round's steps at a site with this many training patients, and the number of rounds."""
        raise NotImplementedError


def reasons_in_words(by_site: Mapping[str, str]) -> str:
    return "; ".join(f"{site}: {reason}" for site, reason in by_site.items())


def nothing(result: Any = None) -> Conversation[Any]:
    """Stands in for a conversation that is not needed."""
    yield from ()
    return result


def together(*conversations: Generator[list[T], list[Any], Any]) -> Generator[list[T], list[Any], list[Any]]:
    """Hold several conversations at once, a round for all; returns their results in order."""
    results: list[Any] = [None] * len(conversations)
    inboxes: dict[int, Any] = dict.fromkeys(range(len(conversations)))
    try:
        while True:
            asking = {}
            for index, inbox in inboxes.items():
                try:
                    asking[index] = conversations[index].send(inbox)
                except StopIteration as end:
                    results[index] = end.value
            if not asking:
                return results
            replies = iter((yield [ask for asks in asking.values() for ask in asks]))
            inboxes = {index: [next(replies) for _ in asks] for index, asks in asking.items()}
    finally:
        for conversation in conversations:
            conversation.close()

"""The contract between a plug-in and the driver.

A plug-in is a generator: it yields the questions that it is ready to ask and is sent what came back.
It writes `total = yield from run.sum(...)` or `answers = yield from run.collect(...)`, and `together`
puts independent questions in one round. After a crash it is run again from its start and must ask the
same things; the driver then answers from its journal.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from common.console import say
from common.imaging.separable import Floats
from common.protocol.privacy import Steps
from common.protocol.questions import A, CollectQuestion, Needs, Question, SumQuestion
from common.protocol.readiness import Readiness
from common.settings import Frozen, Settings

if TYPE_CHECKING:
    from common.protocol.study import Study


@dataclass(frozen=True)
class Ask:
    plugin: str
    question: Question
    sites: Sequence[str]
    attachment: Floats | None = None


@dataclass(frozen=True)
class Total:
    """A sum over the sites that released their term. If there is none, `patients` is empty."""

    patients: Mapping[str, int]
    withheld: Mapping[str, str]  # the reason, by site; one that a quorum went on without is here too
    statistics: Floats = field(default_factory=lambda: np.zeros(0))
    update: Floats = field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(frozen=True)
class Answers(Generic[A]):
    released: Mapping[str, A]
    withheld: Mapping[str, str]  # the reason, by site


T = TypeVar("T")
Conversation = Generator[list[Ask], list[Any], T]
Curves = Mapping[str, Sequence[float | None]]  # a value for each round so far, by name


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
    notes: list[str] = field(default_factory=list)  # what the reader of the results should know

    def sum(self, question: SumQuestion, sites: Sequence[str], attachment: Floats | None = None) -> Conversation[Total]:
        total: Total = (yield [Ask(self.key, question, sites, attachment)])[0]
        return total

    def collect(
        self, question: CollectQuestion[A], sites: Sequence[str], attachment: Floats | None = None
    ) -> Conversation[Answers[A]]:
        answers: Answers[A] = (yield [Ask(self.key, question, sites, attachment)])[0]
        return answers

    def note(self, message: str) -> None:
        """Tell the user now, and again in the report."""
        self.notes.append(message)
        say(f"{self.key}: {message}")

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / f"{self.key}.safetensors"


class Plugin(Settings):
    """A task's table in the study file, with the coordinator's half as `run`."""

    # What it does and which data it uses, in words for an ethics board.
    purpose: ClassVar[str]
    # Whether it copes with sites that miss a question. If not, a study's quorum does not apply to it.
    takes_quorum: ClassVar[bool] = False
    # The settings that `[privacy]` fixes; None if DP-SGD cannot protect it.
    private_settings: ClassVar[Mapping[str, object] | None] = None

    kind: str

    @property
    def key(self) -> str:
        """Its name within a study and its results."""
        return self.kind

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

    def private_round(self, patients: int) -> tuple[Steps, int]:
        """Under `[privacy]`: a round's steps at a site with this many training patients, and the number of rounds."""
        raise NotImplementedError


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

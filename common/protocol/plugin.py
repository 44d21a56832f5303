"""The contract between a plug-in and the driver.

A plug-in is a generator: it yields the questions that it is ready to ask and is sent what came back.
It writes `total = yield from run.sum(...)` or `answers = yield from run.collect(...)`, and `together`
puts independent questions in one round. After a crash it is run again from its start and must ask the
same things; the driver then answers from its journal.
"""

from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from common.console import say
from common.imaging.separable import Floats
from common.protocol.encoding import Summand
from common.protocol.questions import A, CollectQuestion, Needs, Question, SumQuestion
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
    """A sum over the sites that released their term; `value` is None if none did."""

    value: Summand | None
    patients: Mapping[str, int]
    withheld: Mapping[str, str]  # the reason, by site


@dataclass(frozen=True)
class Answers(Generic[A]):
    released: Mapping[str, A]
    withheld: Mapping[str, str]  # the reason, by site


T = TypeVar("T")
Conversation = Generator[list[Ask], list[Any], T]


@dataclass(frozen=True)
class Run:
    """What the coordinator hands to a plug-in."""

    study: "Study"
    key: str
    study_folder: Path  # where the study's relative paths start
    folder: Path  # the run's output
    synthetic: bool = False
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


def together(*conversations: Conversation[Any]) -> Conversation[list[Any]]:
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

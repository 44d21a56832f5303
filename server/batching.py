"""Puts the next step of every open question into one round."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from common.protocol.plugin import Ask, Conversation
from common.storage import Arrays, digest
from server.errands import Errand, Errands
from server.primitives import Primitives

T = TypeVar("T")


@dataclass
class _Open:
    steps: Errands[Any]
    attachment: str | None  # its digest
    errands: list[Errand] | None = None
    answer: Any = None

    def advance(self) -> None:
        try:
            self.errands = self.steps.send(self.errands)  # type: ignore[arg-type]
        except StopIteration as end:
            self.answer = end.value


def converse(
    conversation: Conversation[T], primitives: Primitives, make_trip: Callable[[Sequence[Errand], Arrays], None]
) -> T:
    """A round is held only once no question can be answered without one."""
    questions: dict[Ask, _Open] = {}
    answers: Any = None
    with closing(conversation):
        while True:
            try:
                asks = conversation.send(answers)
            except StopIteration as end:
                result: T = end.value
                return result
            questions = {ask: questions[ask] for ask in asks if ask in questions}
            names = {id(ask.attachment): each.attachment for ask, each in questions.items() if each.attachment}
            for ask in (ask for ask in asks if ask not in questions):
                if ask.attachment is not None and ask.sites and id(ask.attachment) not in names:
                    names[id(ask.attachment)] = digest(ask.attachment)
                name = names.get(id(ask.attachment))
                questions[ask] = _Open(primitives.handle(ask, name), name)
                questions[ask].advance()
            if all(each.answer is None for each in questions.values()):
                arrays: Any = {each.attachment: ask.attachment for ask, each in questions.items() if each.attachment}
                if errands := [errand for each in questions.values() for errand in each.errands or ()]:
                    make_trip(errands, arrays)
                else:  # Every question waits for its patients to be settled.
                    for errands in primitives.registrar.settle():
                        make_trip(errands, {})
                for each in questions.values():
                    each.advance()
            answers = [questions[ask].answer for ask in asks]

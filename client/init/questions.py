"""The settings of a config in the making, and the questions that settle those which the files leave open."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import typer

from common.console import say

Value = str | int | bool | tuple[str, ...]
MAX_SAMPLES = 6
MAX_SAMPLE_LENGTH = 70


class Key(NamedTuple):
    section: str
    name: str

    @classmethod
    def data(cls, name: str) -> "Key":
        return cls("data", name)

    @classmethod
    def column(cls, name: str) -> "Key":
        return cls("data.columns", name)

    @classmethod
    def code(cls, column: str, word: str) -> "Key":
        return cls(f"data.codes.{column}", word)


@dataclass(frozen=True)
class Option:
    label: str
    settings: Mapping[Key, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Question:
    text: str
    options: Sequence[Option]
    samples: Sequence[str] = ()  # lines that show the values in doubt


Ask = Callable[[Question], Option | None]  # None leaves the question open
LEAVE_UNREAD = Option("none of these; leave it unread")


@dataclass
class Draft:
    answer: Ask
    settings: dict[Key, Value] = field(default_factory=dict)
    open_questions: list[Question] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what was decided, or is lacking, without a question

    def ask(self, question: Question) -> Option | None:
        """The answer's settings are taken over. With no answer, the question goes into the config."""
        option = self.answer(question)
        if option is None:
            self.open_questions.append(question)
        else:
            self.settings.update(option.settings)
        return option

    def section(self, name: str) -> dict[str, Value]:
        return {key.name: value for key, value in self.settings.items() if key.section == name}

    @property
    def open_keys(self) -> set[Key]:
        return {key for question in self.open_questions for option in question.options for key in option.settings}


def ask_nobody(question: Question) -> None:
    """For a script or a pipe."""


def ask_on_terminal(question: Question) -> Option | None:
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    choices = [f"  {number}) {option.label}" for number, option in numbered.items()]
    say("\n".join(["", question.text, *(f"    {line}" for line in question.samples), *choices]))
    while True:
        typed = typer.prompt("Number, or Enter to decide later", "", show_default=False, err=True).strip(" ).")
        if not typed or typed in numbered:
            return numbered.get(typed)
        say(f"Type a number from 1 to {len(numbered)}.")


def quoted(text: str) -> str:
    """As a TOML string, which is safe in a comment and on a terminal too."""
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in json.dumps(text, ensure_ascii=False))


def sample_line(title: str, values: Iterable[str]) -> str:
    """The first few distinct values."""
    distinct = list(dict.fromkeys(values))
    shown = [quoted(value[:MAX_SAMPLE_LENGTH]) for value in distinct[:MAX_SAMPLES]]
    return f"{quoted(title)}: {', '.join(shown)}" + (", ..." if distinct[MAX_SAMPLES:] else "")

"""The settings of a task that fits a model by a method of its own, and then scores each patient's scan once."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import model_validator

from common.clinical.patient import LabelSource
from common.imaging.recipes import Recipe
from common.protocol.plugin import Conversation, Plugin, Run
from common.protocol.questions import Needs, Question
from common.protocol.readiness import Readiness
from common.protocol.rows import IN_SAMPLE, THIRD, TRAINING, Who
from common.settings import Frozen

if TYPE_CHECKING:
    from common.tasks.scan_study import Method
    from common.tasks.scorer import Scorer


class ScanTask(Plugin):
    # The module that has its `METHOD`. It is imported late, so that reading a study does not import torch.
    home: ClassVar[str]

    start_from: str | None = None

    @model_validator(mode="after")
    def _only_scores(self) -> Self:
        if self.start_from is not None and self.all_rounds:
            raise ValueError(f"{self.kind} can score the model of start_from but not train it further; set rounds = 0")
        return self

    @classmethod
    def method(cls) -> "Method":
        method: Method = pkgutil.resolve_name(f"{cls.home}:METHOD")
        return method

    @property
    def learns(self) -> bool:
        return self.start_from is None

    @property
    def trains(self) -> bool:
        return self.learns

    @property
    def predicts(self) -> bool:
        return True

    @property
    def all_rounds(self) -> int:
        """Of all its networks, at most."""
        return 0

    @property
    def training_patients(self) -> Who:
        return TRAINING.knowing(*self.needs().variables)

    @property
    def in_sample_patients(self) -> Who:
        """Validation patients have a part only where there are rounds to choose among."""
        return IN_SAMPLE.knowing(*self.needs().variables) if self.all_rounds else self.training_patients

    @property
    def trainees(self) -> Mapping[str, Who]:
        """The patients of each thing that it fits, by the words for them."""
        folds = enumerate(THIRD.subgroups(), 1)
        return {f"training patients outside fold {n}": self.training_patients.without(fold) for n, fold in folds}

    def questions(self) -> Sequence[type[Question]]:
        return self.method().questions(self)

    def readiness(self, run: Run) -> Conversation[Readiness]:
        return self.method().assess(self, run)

    def run(self, run: Run) -> Conversation[Frozen]:
        return self.method().fit_and_score(self, run)

    @classmethod
    def scorer(cls, folder: Path) -> "Scorer":
        return cls.method().model.read(folder)


def epe_needs(source: LabelSource, recipe: Recipe) -> Needs:
    needs = Needs("epe", source, recipe, optional=True)
    return replace(needs, variables=(needs.label_variable,))

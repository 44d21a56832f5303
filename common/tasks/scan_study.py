"""The coordinator's half of any `ScanTask`: fit a model or read one, score it once, evaluate it and publish it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict

from common.errors import UserError
from common.protocol.plugin import Answers, Conversation, Run, Undefined, nothing, together
from common.protocol.questions import Done, Question
from common.protocol.readiness import Readiness
from common.protocol.rows import EVERYONE
from common.settings import Frozen
from common.stats.site_counts import CountLevels
from common.stats.thresholds import choose_threshold
from common.tasks.local_training import DescribeDevice
from common.tasks.mask_origins import CountMaskOrigins, count_masks
from common.tasks.model_files import require_unseen
from common.tasks.publishing import KeepModel, publish
from common.tasks.readiness import assess_patients, training_problems
from common.tasks.scan_model import KeepOutputs, ScanModel
from common.tasks.scan_task import ScanTask

Found = Mapping[str, Any]  # a part of the task's results


class ScanResult(Frozen):
    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Method:
    model: type[ScanModel[Any]]
    fit: Callable[[Any, Run], Conversation[tuple[Any, Found]]]
    fitting_questions: Sequence[type[Question]]
    # Takes the task, the run, the model and which sites have kept its outputs.
    evaluate: Callable[[Any, Run, Any, Answers[Done]], Conversation[Found]]
    evaluating_questions: Sequence[type[Question]]

    def questions(self, task: ScanTask) -> Sequence[type[Question]]:
        fitting = self.fitting_questions if task.learns else ()
        shared = DescribeDevice, CountMaskOrigins, KeepOutputs, KeepModel
        return list(dict.fromkeys([*fitting, *shared, *self.evaluating_questions]))

    def assess(self, task: ScanTask, run: Run) -> Conversation[Readiness]:
        try:
            self._existing(task, run)
        except UserError as error:
            return Readiness([str(error)])
        trainees = task.trainees if task.learns else {}
        found, *counts = yield from together(
            assess_patients(task, run), *(run.probe(CountLevels(who=who)) for who in trainees.values())
        )
        lacks = (
            lack for what, count in zip(trainees, counts, strict=True) for lack in training_problems(run, count, what)
        )
        return Readiness(found.problems or [*lacks][:1], sites=found.sites, rounds=task.all_rounds)

    def fit_and_score(self, task: ScanTask, run: Run) -> Conversation[ScanResult]:
        existing = self._existing(task, run)
        try:
            masks, devices, (model, fitted) = yield from together(
                count_masks(run),
                run.collect(DescribeDevice(), run.sites),
                nothing((existing, {})) if existing else self.fit(task, run),
            )
        except Undefined as why:
            raise UserError(
                f"{task.key} cannot be fitted ({why}). Its cross-validation needs enough patients with and without "
                "the outcome in each third of the training patients; add patients or sites, or take the task out."
            ) from None
        scored = yield from model.keep(run, EVERYONE, task.key)
        if not existing and getattr(task, "threshold", None) == "validation":
            label = task.needs().label_variable
            model = model.with_info(threshold=(yield from choose_threshold(run.at(list(scored.released)), label, 0.5)))
        model = model.published
        result = ScanResult(
            **fitted,
            **(yield from self.evaluate(task, run, model, scored)),
            **{"devices": {site: str(device) for site, device in devices.released.items()}},
            **{"masks": masks, "notes": tuple(run.notes)},
        )
        learnt_from = {} if existing else dict.fromkeys(model.info.training_sites, task.in_sample_patients)
        yield from publish(run, model.info, model.network.state_dict(), result, learnt_from, task.start_from)
        return result

    def _existing(self, task: ScanTask, run: Run) -> ScanModel[Any] | None:
        if task.start_from is None:
            return None
        model = self.model.read(run.study_folder / task.start_from)
        if model.recipe != task.needs().recipe:
            settings = ", ".join(f"{key} = {value}" for key, value in vars(model.recipe).items())
            raise UserError(f"To score {task.start_from}, the task needs that model's settings: {settings}.")
        require_unseen(run, task.start_from, model.info)
        return model

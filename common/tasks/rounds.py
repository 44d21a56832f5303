"""The coordinator's training loop: rounds, checkpoints and the choice of model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from common.console import progress_bar, say
from common.errors import UserError
from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run, Total, together
from common.protocol.questions import SumQuestion
from common.settings import Frozen
from common.storage import digest, read_arrays, write_arrays
from common.tasks.network_task import NetworkTask
from common.tasks.schedule import Plateau, balance_in
from common.tasks.server_optimiser import apply_update


class Round(Frozen):
    round: int
    learning_rate: float
    balance: float | None
    sites: tuple[str, ...]
    training_loss: float
    validation_loss: float | None = None


class Position(Frozen):
    """A checkpoint, but for its arrays."""

    origin: str  # a digest of what training started from
    plateau: Plateau
    history: tuple[Round, ...] = ()


@dataclass(frozen=True)
class Trained:
    weights: Floats
    round: int
    history: Sequence[Round]
    validation: Total


def train_rounds(
    task: NetworkTask, run: Run, weights: Floats, train: SumQuestion, validate: SumQuestion, sites: Sequence[str]
) -> Conversation[Trained]:
    """Train from `weights`, or from the checkpoint, and return the round with the least validation loss.

    `train` is asked each round with its `round` and `learning_rate` filled in. It sums the parameters'
    update, and the loss followed by the running statistics, which are averaged and never optimised.
    """
    position = Position(origin=digest(weights, train), plateau=Plateau(learning_rate=task.learning_rate))
    best: Floats = np.zeros(0, np.float32)  # the best of the rounds before the last
    optimiser: dict[str, Floats] = {}
    if run.checkpoint.exists():
        optimiser, note = read_arrays(run.checkpoint)
        if note["origin"] != position.origin:
            raise UserError(f"{task.key} began from another model than start_from names now; use a new --out.")
        position, weights, best = Position.model_validate(note), optimiser.pop("weights"), optimiser.pop("best")
        say(f"{task.key}: resuming after round {len(position.history)}")

    with progress_bar(f"{task.key} rounds", task.rounds, len(position.history)) as advance:
        while True:
            history, plateau = list(position.history), position.plateau
            number = len(history) + 1
            # A model is validated in the round trip that trains the next one, so it is sent only once.
            question = train.model_copy(update={"round": number, "learning_rate": plateau.learning_rate})
            validation, total = yield from together(
                run.sum(validate, run.study.train_sites if history else (), weights),
                run.sum(question, sites if number <= task.rounds else (), weights),
            )
            if history:
                history[-1] = history[-1].model_copy(update={"validation_loss": _mean(validation)})
                _announce(task, history[-1])
                if _best_round(history) == len(history):
                    best = weights
            if number > task.rounds:
                return Trained(best, _best_round(history), history, validation)

            if total.withheld:
                raise UserError(f"{', '.join(total.withheld)} no longer releases its update; use a new --out.")
            loss, *running = total.value.statistics / sum(total.patients.values())
            rate = task.server_learning_rate if task.strategy == "fedadam" else None
            update = total.value.update
            parameters, optimiser = apply_update(weights[: len(update)], update, optimiser, rate)
            weights = np.concatenate([parameters, np.array(running, np.float32)])

            balance = balance_in(number, task.rounds, task.balance_stages)
            history.append(
                Round(
                    round=number,
                    learning_rate=plateau.learning_rate,
                    balance=balance,
                    sites=tuple(total.patients),
                    training_loss=loss,
                )
            )
            plateau = plateau.after(loss, task.local_epochs, task.plateau_epochs)
            if balance != balance_in(min(number + 1, task.rounds), task.rounds, task.balance_stages):
                plateau = Plateau(learning_rate=plateau.learning_rate)  # Another balance has another loss.
            position = Position(origin=position.origin, plateau=plateau, history=tuple(history))
            write_arrays(run.checkpoint, {"weights": weights, "best": best, **optimiser}, position.model_dump())
            advance()


def _mean(total: Total) -> float | None:
    return float(total.value.statistics[0]) / sum(total.patients.values()) if total.value else None


def _best_round(history: Sequence[Round]) -> int:
    validated = [(r.validation_loss, r.round) for r in history if r.validation_loss is not None]
    return min(validated)[1] if validated else len(history)


def _announce(task: NetworkTask, done: Round) -> None:
    validation = "" if done.validation_loss is None else f", validation loss {done.validation_loss:.3f}"
    say(f"{task.key}: round {done.round}/{task.rounds}, training loss {done.training_loss:.3f}{validation}")

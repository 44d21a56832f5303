"""The coordinator's training loop: rounds, checkpoints and the choice of model."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from common.clinical.patient import Split
from common.console import progress_bar, say
from common.errors import UserError
from common.imaging.separable import Floats
from common.protocol.encoding import MAX_NARROW_SITES
from common.protocol.halves import pack, unpack
from common.protocol.plugin import Answers, Conversation, Run, Total, reasons_in_words, together
from common.protocol.questions import CollectQuestion, SumQuestion, TrainQuestion
from common.protocol.rows import Who
from common.settings import Frozen
from common.storage import digest, read_arrays, write_arrays
from common.tasks.local_training import Loss
from common.tasks.network_task import NetworkTask
from common.tasks.schedule import Plateau
from common.tasks.server_optimiser import apply_update

# A 16-bit update is clipped at this many times the last round's largest, so in practice never. A step moves a weight by
# about the learning rate at most, which gives the first round a figure to go by.
HEADROOM, FIRST_STRIDE = 16, 64


class Round(Frozen):
    round: int
    learning_rate: float
    balance: float | None
    sites: tuple[str, ...]  # those whose update is in it
    training_loss: float | None  # None under DP-SGD, and for a round that was lost
    validation_loss: float | None = None
    validation_sites: tuple[str, ...] = ()


class Position(Frozen):
    """A checkpoint, but for its arrays."""

    origin: str  # a digest of what training started from
    plateau: Plateau
    history: tuple[Round, ...] = ()
    best_round: int = 0
    best_losses: Mapping[str, Loss] = Field(default_factory=dict)
    training_patients: Mapping[str, int] = Field(default_factory=dict)
    validation_patients: Mapping[str, int] = Field(default_factory=dict)
    withheld: Mapping[str, str] = Field(default_factory=dict)  # why a site gave no update in the last round
    unvalidated: Mapping[str, str] = Field(default_factory=dict)  # and why no validation loss
    stride: float = 0  # the most that a weight moved in the last round, over the learning rate
    finished: bool = False


class Training(Frozen):
    """A network's part of `results.json`."""

    chosen_round: int = 0
    training_patients: Mapping[str, int] = Field(default_factory=dict)
    validation_patients: Mapping[str, int] = Field(default_factory=dict)
    history: tuple[Round, ...] = ()

    @property
    def sites_seen(self) -> list[str]:
        """Validation patients choose the model, so their sites are not held out from it either."""
        return [*self.training_patients, *self.validation_patients]

    @property
    def learnt_from(self) -> dict[str, Who]:
        """By site, the patients that trained the model or chose it."""
        counts: dict[Split, Mapping[str, int]] = {
            "train": self.training_patients,
            "validation": self.validation_patients,
        }
        return {site: Who(splits=tuple(split for split in counts if site in counts[split])) for site in self.sites_seen}


class NetworkResult(Training):
    devices: Mapping[str, str]
    notes: tuple[str, ...]


def training_sum(run: Run, question: SumQuestion) -> Conversation[tuple[int, Floats]]:
    """The number of training patients, and the statistics that they add up to."""
    total = yield from run.sum(question, run.train_sites)
    if not total.patients:
        raise UserError(f"Too few sites can train {run.key} ({reasons_in_words(total.withheld)}).")
    return sum(total.patients.values()), total.statistics


def train_rounds(
    task: NetworkTask, run: Run, weights: Floats, train: TrainQuestion, validate: CollectQuestion[Loss]
) -> Conversation[tuple[Floats, Training]]:
    """Train from `weights`, or from the checkpoint, and return the model with the least validation loss.

    `train` is asked each round with its `round` and `learning_rate` filled in. It sums the parameters'
    update, and the loss followed by the running statistics, which are averaged and never optimised.
    """
    position = Position(origin=digest(weights, train), plateau=Plateau(learning_rate=task.learning_rate))
    best: Floats = np.zeros(0, np.float32)
    optimiser: dict[str, Floats] = {}
    if run.checkpoint.exists():
        optimiser, note = read_arrays(run.checkpoint)
        if note["origin"] != position.origin:
            raise UserError(f"{task.key} began from another model than start_from names now; use a new --out.")
        position, weights, best = Position.model_validate(note), optimiser.pop("weights"), optimiser.pop("best")
        say(f"{run.title}: resuming after round {len(position.history)}")

    sites, narrow = run.train_sites, task.wire_bits == 16
    with progress_bar(f"{run.title} rounds", task.rounds, len(position.history)) as advance:
        _show(run, position)
        while not position.finished:
            number = len(position.history) + 1
            # A model is validated in the round trip that trains the next one, so it is sent only once.
            rate = position.plateau.learning_rate * task.decay(number)
            limit = HEADROOM * rate * (position.stride or FIRST_STRIDE * task.local_epochs)
            changes = {"round": number, "learning_rate": rate, "network": run.network}
            changes |= {"update_limit": limit} if narrow and len(sites) <= MAX_NARROW_SITES else {}
            sent = pack(weights, train.lengths[1]) if narrow else weights
            losses, total = yield from together(
                run.collect(validate, sites if number > 1 else (), sent),
                run.sum(train.model_copy(update=changes), sites if number <= task.rounds else (), sent),
            )
            if number > 1:
                position = _validated(position, losses)
                _announce(task, run, position.history[-1])
                if position.best_round == number - 1:
                    best = unpack(sent)
            if number > task.rounds or number - position.best_round > (task.patience or task.rounds):
                position, optimiser = position.model_copy(update={"finished": True}), {}
                weights = weights[:0] if run.network else weights  # A task may have dozens of these.
            else:
                if total.patients:
                    weights, optimiser = _updated(task, weights, optimiser, total)
                position = _trained(task, position, total)
                advance()
            write_arrays(run.checkpoint, {"weights": weights, "best": best, **optimiser}, position.model_dump())
            _show(run, position)
    return best, _concluded(run, position)


def _concluded(run: Run, position: Position) -> Training:
    if not position.training_patients:
        raise UserError(
            f"No round of {run.title} had an update ({reasons_in_words(position.withheld)}). Use a new --out."
        )
    which = f" the {run.network} network" if run.network and not run.among else ""
    for site in run.train_sites:
        if site not in position.training_patients:
            run.note(f"{site} did not train{which} ({position.withheld[site]}).")
        if site not in position.validation_patients:
            run.note(f"{site} gave no validation loss ({position.unvalidated[site]}).")
    if not position.validation_patients:
        run.note("With no validation loss, the model is that of the last round.")
    kept = {name: getattr(position, name) for name in ("training_patients", "validation_patients", "history")}
    return Training(chosen_round=position.best_round, **kept)


def _updated(
    task: NetworkTask, weights: Floats, optimiser: dict[str, Floats], total: Total
) -> tuple[Floats, dict[str, Floats]]:
    rate = task.server_learning_rate if task.strategy == "fedadam" else None
    parameters, optimiser = apply_update(weights[: len(total.update)], total.update, optimiser, rate)
    running = total.statistics[1:] / sum(total.patients.values())
    return np.concatenate([parameters, running.astype(np.float32)]), optimiser


def _trained(task: NetworkTask, position: Position, total: Total) -> Position:
    number, plateau = len(position.history) + 1, position.plateau
    balance = task.balance(number)
    loss = float(total.statistics[0]) / sum(total.patients.values()) if len(total.statistics) else None
    done = Round(
        round=number,
        learning_rate=plateau.learning_rate * task.decay(number),
        balance=balance,
        sites=tuple(total.patients),
        training_loss=loss,
    )
    if loss is not None and task.plateau_epochs:
        plateau = plateau.after(loss, task.local_epochs, task.plateau_epochs)
    if balance != task.balance(min(number + 1, task.rounds)):
        plateau = Plateau(learning_rate=plateau.learning_rate)  # Another balance has another loss.
    patients = {**position.training_patients, **total.patients}
    history = (*position.history, done)
    stride = float(max(total.update.max(initial=0), -total.update.min(initial=0))) / done.learning_rate
    changes = {"plateau": plateau, "history": history, "training_patients": patients, "withheld": total.withheld}
    return position.model_copy(update={**changes, "stride": stride})


def _validated(position: Position, answers: Answers[Loss]) -> Position:
    """Record the last round's validation, and whether it beats the best so far."""
    *earlier, last = position.history
    losses, best = answers.released, position.best_losses
    patients = {site: loss.patients for site, loss in losses.items()}
    mean = sum(loss.total for loss in losses.values()) / sum(patients.values()) if losses else None
    changes: dict[str, object] = {
        "history": (*earlier, last.model_copy(update={"validation_loss": mean, "validation_sites": tuple(losses)})),
        "validation_patients": {**position.validation_patients, **patients},
        "unvalidated": answers.withheld,
    }
    # Sites differ in how hard their patients are, so a model must not win because one of them was away.
    both = [site for site in losses if site in best]
    if not best or sum(losses[site].total for site in both) < sum(best[site].total for site in both):
        changes |= {"best_round": last.round, "best_losses": losses}
    return position.model_copy(update=changes)


def _show(run: Run, position: Position) -> None:
    history = position.history
    curves = {"Training": [r.training_loss for r in history], "Validation": [r.validation_loss for r in history]}
    run.show_progress(len(history), curves)


def _announce(task: NetworkTask, run: Run, done: Round) -> None:
    losses = {"training": done.training_loss, "validation": done.validation_loss}
    said = "".join(f", {name} loss {loss:.3f}" for name, loss in losses.items() if loss is not None)
    say(f"{run.title}: round {done.round}/{task.rounds}{said}{'' if done.sites else ' (lost: no update)'}")

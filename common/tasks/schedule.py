"""The learning-rate schedule and the balancing stages, both of which run across rounds."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from common.settings import Frozen

MIN_GAIN = 1e-3
MIN_LEARNING_RATE = 1e-7


class Plateau(Frozen):
    """Halves the learning rate once the training loss has not gained for some epochs."""

    learning_rate: float
    best_loss: float | None = None
    stale_epochs: int = 0

    def after(self, loss: float, epochs: int, patience: int) -> "Plateau":
        if self.best_loss is None or loss < self.best_loss - MIN_GAIN:
            return Plateau(learning_rate=self.learning_rate, best_loss=loss)
        if self.stale_epochs + epochs < patience:
            return self.model_copy(update={"stale_epochs": self.stale_epochs + epochs})
        halved = min(max(self.learning_rate / 2, MIN_LEARNING_RATE), self.learning_rate)
        return Plateau(learning_rate=halved, best_loss=self.best_loss)


def balance_in(round_number: int, rounds: int, stages: Sequence[float]) -> float | None:
    """Negatives per positive in a round, counted from 1. The stages share the rounds equally."""
    return stages[(round_number - 1) * len(stages) // rounds] if stages else None


def epoch_size(patients: int, positives: int, balance: float | None) -> int:
    negatives = patients - positives
    return max(negatives + math.ceil(negatives / balance), patients) if balance and positives else patients


def epoch_batches(
    labels: NDArray[np.bool_], balance: float | None, batch_size: int, stratified: bool, random: np.random.Generator
) -> NDArray[np.int64]:
    """Patient indices as (batch, place): everyone once, and positives again until the balance is reached."""
    order, positives = np.arange(len(labels)), np.flatnonzero(labels)
    if extra := epoch_size(len(labels), len(positives), balance) - len(labels):
        order = np.concatenate([order, np.resize(random.permutation(positives), extra)])
    order = random.permutation(order)
    # A short last batch would upset batch norm, so it is filled with patients drawn again.
    order = np.resize(order, math.ceil(len(order) / batch_size) * batch_size)
    if stratified:
        # Batch norm before the logit makes a score relative to its batch, so a batch of one class can
        # teach nothing. Dealing the classes out like cards gives every batch the same mix.
        order = order[np.argsort(labels[order], kind="stable")]
    return random.permutation(order.reshape(batch_size, -1).T)

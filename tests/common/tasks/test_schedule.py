import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.tasks.schedule import Plateau, epoch_batches


@given(st.lists(st.floats(0.5, 0.51), min_size=1, max_size=150))
def test_the_schedule_is_torchs(losses):
    optimiser = torch.optim.SGD([torch.zeros(1)], 1e-5)
    # torch's patience counts the bad epochs that it lets pass.
    expected = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimiser, factor=0.5, patience=4, threshold=1e-3, threshold_mode="abs", min_lr=1e-7, eps=0
    )
    plateau = Plateau(learning_rate=1e-5)
    for loss in losses:
        expected.step(loss)
        plateau = plateau.after(loss, 1, 5)
        assert plateau.learning_rate == expected.get_last_lr()[0]


def test_patience_counts_epochs_and_not_rounds():
    assert Plateau(learning_rate=1, best_loss=0.5).after(0.6, 5, 5).learning_rate == 0.5


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize(("balance", "positives"), [(1, 120), (3, 40), (6, 20), (10, 12), (50, 8), (None, 8)])
def test_positives_are_oversampled_evenly_and_nobody_is_dropped(balance, positives, stratified):
    labels = np.arange(128) < 8
    batches = epoch_batches(labels, balance, 4, stratified, np.random.default_rng(0))
    counts = np.bincount(batches.ravel())
    assert (counts[8:] == 1).all()
    assert (counts[:8].sum(), np.ptp(counts[:8]) <= 1) == (positives, True)
    assert not stratified or np.ptp(labels[batches].sum(axis=1)) <= 1


@pytest.mark.parametrize("patients", [1, 2, 5, 9])
def test_every_batch_is_full(patients):
    batches = epoch_batches(np.zeros(patients, bool), 1, 4, True, np.random.default_rng(0))
    assert (batches.shape[1], set(batches.ravel())) == (4, set(range(patients)))

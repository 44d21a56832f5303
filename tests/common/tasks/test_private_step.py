import copy

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from scipy import stats
from torch.nn import functional

from common.imaging.box import Box
from common.imaging.organ import Organ, paste
from common.models.hardware import Hardware, choose_hardware
from common.models.organ_net import OrganNet
from common.models.weights import flatten
from common.protocol.privacy import Steps
from common.tasks.private_step import PrivateSteps, poisson_batches, system_normal
from common.tasks.step import Trainer

SHAPE = (12, 40, 40)
LABELS = torch.tensor([0.0, 1.0, 1.0])


def gradient_of(network, organs, noise, clip, hardware=None):
    """Of one step at an expected batch of 4."""
    trainer = Trainer(network, hardware or Hardware(torch.device("cpu"), torch.float32), 0, 0)
    steps = Steps(count=1, sample_rate=0.1, noise_multiplier=noise)
    PrivateSteps(trainer, steps, clip, patients=40).step(organs, LABELS[: len(organs)])
    return flatten(parameter.grad for parameter in network.parameters())


@pytest.fixture
def organs():
    torch.manual_seed(0)
    return [Organ.cropped(torch.randn(6, 14, 12 + i) * 10**i, (3, 11, 9 + i)) for i in range(len(LABELS))]


@pytest.mark.parametrize("clip", [0.5, 1e6])
def test_without_noise_a_step_is_opacuss_own_on_the_dense_network(organs, clip, monkeypatch):
    network = OrganNet(SHAPE, "group").double()
    organs = [Organ(organ.voxels.double(), organ.box) for organ in organs]
    dense = copy.deepcopy(network)
    hooked = GradSampleModule(dense, loss_reduction="mean")
    reference = DPOptimizer(
        torch.optim.SGD(dense.parameters(), 0), noise_multiplier=0, max_grad_norm=clip, expected_batch_size=4
    )
    x = paste(organs, Box.whole(SHAPE))
    for block in dense.blocks:  # Through the modules themselves, for the hooks to see.
        x = functional.max_pool3d(functional.leaky_relu(block.norm(block.conv(x)), 0.03), block.pool)
    functional.binary_cross_entropy_with_logits(dense.head(x).squeeze(1).float(), LABELS).backward()
    reference.pre_step()
    expected = flatten(parameter.grad for parameter in hooked.parameters())
    assert (np.linalg.norm(expected) <= 3 * 0.5 / 4) == (clip == 0.5)
    np.testing.assert_allclose(gradient_of(network, organs, 0, clip), expected, atol=1e-6 * np.abs(expected).max())


def test_an_empty_batch_gets_the_full_noise_and_no_seed_repeats_it():
    def noise():
        torch.manual_seed(0)
        np.random.seed(0)
        return gradient_of(OrganNet(SHAPE, "group"), [], noise=1.5, clip=2)

    first, second = noise(), noise()
    assert first.std() == pytest.approx(1.5 * 2 / 4, rel=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.01


def test_on_a_gpu_a_patient_moves_the_gradient_by_at_most_the_clip(gpu, organs):
    network, organs = OrganNet(SHAPE, "group"), [organ.to(gpu) for organ in organs]
    both, one = (gradient_of(network, some, 0, 0.5, choose_hardware("cuda")) for some in (organs[:2], organs[:1]))
    assert np.linalg.norm(both - one) == pytest.approx(0.5 / 4, rel=0.02)
    assert system_normal(torch.zeros(10**6, device=gpu)).std().item() == pytest.approx(1, rel=0.01)


def test_the_noise_is_normal():
    assert stats.kstest(system_normal(torch.zeros(200_000)).numpy(), "norm").pvalue > 1e-9


def test_sampling_is_poisson():
    batches = poisson_batches(50, Steps(count=4000, sample_rate=0.1))
    sizes = np.array([len(batch) for batch in batches])
    assert (sizes.mean(), sizes.var()) == (pytest.approx(5, abs=0.25), pytest.approx(4.5, abs=0.8))
    assert np.bincount(np.concatenate(batches)) == pytest.approx(np.full(50, 400), abs=130)
    assert all(len(set(batch)) == len(batch) for batch in batches)

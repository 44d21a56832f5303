import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from common.imaging.box import Box
from common.imaging.organ import Organ, paste
from common.models.hardware import Hardware, choose_hardware
from common.models.organ_net import OrganNet
from common.models.weights import flatten
from common.tasks.server_optimiser import apply_update
from common.tasks.step import Trainer

SHAPE = (12, 40, 40)
LABELS = torch.tensor([0.0, 1.0, 0.0, 1.0])
CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.fixture
def organs():
    torch.manual_seed(0)
    return [Organ.cropped(torch.randn(6, 14, 12 + i) + label, (3, 11, 9 + i)) for i, label in enumerate(LABELS)]


def test_steps_are_plain_adam_on_the_dense_network_with_the_proximal_term(organs):
    organs = [Organ(organ.voxels.double(), organ.box) for organ in organs]
    network = OrganNet(SHAPE).double()
    for block in network.blocks:
        block.norm.bias.data.normal_()  # Adam would blow up the rounding in a bias whose gradient is zero.
    dense, start = copy.deepcopy(network), [p.detach().clone() for p in network.parameters()]
    trainer = Trainer(network, Hardware(CPU, torch.float32), 1e-3, 1e-3, proximal=5)
    optimiser = torch.optim.Adam(dense.parameters(), 1e-3, weight_decay=1e-3)
    for _ in range(3):
        trainer.step(organs, LABELS)
        optimiser.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(dense(paste(organs, Box.whole(SHAPE))).float(), LABELS)
        pull = sum(((p - s) ** 2).sum() for p, s in zip(dense.parameters(), start, strict=True))
        (loss + 5 / 2 * pull).backward()
        optimiser.step()
    torch.testing.assert_close(network.state_dict(), dense.state_dict(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("norm", ["batch", "group"])
def test_this_machines_precision_learns(organs, norm, device):
    hardware = choose_hardware(device)
    trainer = Trainer(OrganNet(SHAPE, norm), hardware, 1e-4, 1e-3)
    losses = [trainer.step([organ.to(hardware.device) for organ in organs], LABELS).item() for _ in range(25)]
    assert losses[-1] < losses[0] / 3


def test_float16_finds_a_loss_scale_and_keeps_it_for_the_next_round(organs):
    trainer = Trainer(OrganNet(SHAPE), Hardware(CPU, torch.float16), 1e-4, 1e-3, memory={"loss_scale": 2.0**16})
    losses = [trainer.step(organs, LABELS).item() for _ in range(10)]
    assert losses[-1] < losses[0] / 2
    assert 1 < trainer.memory()["loss_scale"] < 2**16


def test_a_restored_optimiser_goes_on_as_the_first_would(organs):
    first = Trainer(OrganNet(SHAPE), choose_hardware("cpu"), 1e-3, 1e-3)
    first.step(organs, LABELS)
    stored = {name: np.array(array, order="C") for name, array in first.memory().items()}
    second = Trainer(copy.deepcopy(first.network), first.hardware, 1e-3, 1e-3, memory=stored)
    for trainer in (first, second):
        trainer.step(organs, LABELS)
    np.testing.assert_array_equal(flatten(first.network.parameters()), flatten(second.network.parameters()))


def test_server_adam_follows_its_definition_across_rounds():
    weights, state = np.zeros(5, np.float32), {}
    expected, m, v = np.zeros((3, 5))
    for t, update in enumerate(np.random.default_rng(0).normal(0, 1e-3, (4, 5)).astype(np.float32), 1):
        weights, state = apply_update(weights, update, state, 0.01)
        m, v = 0.9 * m + 0.1 * update, 0.99 * v + 0.01 * update**2
        expected += 0.01 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-3)
    np.testing.assert_allclose(weights, expected, rtol=1e-4)

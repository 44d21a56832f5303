import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from common.imaging.box import Box
from common.imaging.organ import Organ, paste
from common.models.organ_net import OrganNet
from common.models.windowed import windowed_logits

SHAPE = (27, 54, 50)
INSIDE = Box((8, 20, 17), (16, 31, 30))
CASES = {
    "inside": [INSIDE, Box((11, 9, 21), (20, 25, 28)), Box((13, 27, 25), (14, 28, 26))],
    "touching faces": [Box((0, 0, 0), (9, 12, 11)), Box((20, 41, 40), SHAPE), Box((26, 53, 49), SHAPE)],
    "one empty": [INSIDE, None, Box((3, 3, 3), (9, 12, 11))],
    "one full": [Box.whole(SHAPE), INSIDE, None],
}


def organs_in(boxes, shape):
    organs = []
    for box in boxes:
        volume = torch.zeros(shape, dtype=torch.float64)
        if box:
            volume[box.slices] = 50 + 20 * torch.randn(box.shape, dtype=torch.float64)
        organs.append(Organ.cropped(volume))
    return organs


def used_network(shape, norm):
    """A network as training leaves it, with about half of its scales negative."""
    network = OrganNet(shape, norm).double()
    for name, tensor in network.state_dict().items():
        if name.endswith(("norm.weight", "norm.bias", "running_mean")):
            tensor.normal_()
        elif name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
    return network


class CarefulBatchNorm(torch.nn.BatchNorm3d):
    """Batch norm from its definition. On a mostly constant volume torch's own kernel adds the same
    rounding error thousands of times, and its float64 gradients are then off by more than 1e-9."""

    def forward(self, x):
        stock = super().forward(x)
        if not self.training:
            return stock
        centred = x - x.mean((0, 2, 3, 4), keepdim=True)
        normal = centred / torch.sqrt((centred**2).mean((0, 2, 3, 4), keepdim=True) + self.eps)
        careful = normal * self.weight.view(-1, 1, 1, 1) + self.bias.view(-1, 1, 1, 1)
        torch.testing.assert_close(careful, stock, atol=1e-9, rtol=0)
        return careful


def assert_matches_dense(shape, boxes, norm, training=True, device="cpu", **options):
    torch.manual_seed(0)
    dense = used_network(shape, norm).train(training).to(device)
    fast = copy.deepcopy(dense)
    if norm == "batch":
        for block in dense.blocks:
            block.norm.__class__ = CarefulBatchNorm
    organs = [organ.to(device) for organ in organs_in(boxes, shape)]
    weights = torch.randn(len(organs), dtype=torch.float64).to(device)
    expected = dense(paste(organs, Box.whole(shape)))
    found = windowed_logits(fast, organs, **options)
    (expected @ weights).backward()
    (found @ weights).backward()

    def gradients(network):
        return {name: p.grad for name, p in network.named_parameters()}

    close = {"atol": 1e-9, "rtol": 0}
    assert gradients(dense)["blocks.0.conv.weight"].abs().max() > 1e-6
    torch.testing.assert_close(found, expected, **close)
    torch.testing.assert_close(gradients(fast), gradients(dense), **close)
    torch.testing.assert_close(fast.state_dict(), dense.state_dict(), **close)


@pytest.mark.parametrize("norm", ["batch", "group"])
@pytest.mark.parametrize("case", CASES)
def test_outputs_gradients_and_running_statistics_are_the_dense_ones(case, norm):
    assert_matches_dense(SHAPE, CASES[case], norm, blocks=4)


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_on_a_gpu_too(gpu, norm):
    assert_matches_dense(SHAPE, CASES["one empty"], norm, device=gpu)


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_evaluation_is_the_dense_one(norm):
    assert_matches_dense(SHAPE, CASES["one empty"], norm, training=False, blocks=4)


def test_every_windowed_block_on_a_grid_long_enough_to_have_a_middle():
    boxes = [Box((30, 60, 3), (41, 80, 9)), Box((0, 150, 0), (5, 200, 7)), None]
    assert_matches_dense((60, 200, 12), boxes, "batch", blocks=4)


@st.composite
def grids_with_organs(draw):
    shape = tuple(draw(st.integers(4, most)) for most in (50, 70, 16))
    starts = [[draw(st.integers(0, n - 1)) for n in shape] for _ in range(3)]
    stops = [[draw(st.integers(a + 1, n)) for a, n in zip(start, shape, strict=True)] for start in starts]
    return shape, list(map(Box.of, starts, stops))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(grids_with_organs(), st.integers(0, 4))
def test_any_grid_and_any_organs(grid, blocks):
    assert_matches_dense(*grid, "group", blocks=blocks)

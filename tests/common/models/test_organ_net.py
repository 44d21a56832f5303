import pytest
import torch
from torch.nn import functional

from common.imaging.grid import Grid
from common.models.organ_net import OrganNet, convolve


def test_the_published_network_has_the_published_size():
    assert sum(p.numel() for p in OrganNet(Grid("prostate").shape).parameters()) == 8_815_121
    assert OrganNet(Grid("seminal_vesicle").shape).head[1].in_features == 2304


def test_the_coarsest_grid_still_gives_a_logit():
    shape = Grid("seminal_vesicle", (10, 10, 10)).shape
    assert OrganNet(shape)(torch.randn(2, 1, *shape)).shape == (2,)


@pytest.mark.parametrize("channels", [(1, 16), (64, 128)])
@pytest.mark.parametrize("plane", [(1, 1), (3, 3), (6, 6)])
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_bfloat16_convolution_and_its_gradients_are_right_on_thin_volumes(depth, plane, channels):
    torch.manual_seed(0)
    inputs, outputs = channels
    shapes = (4, inputs, depth, *plane), (outputs, inputs, 3, 3, 3), (4, outputs, depth, *plane)
    tensors = [torch.randn(shape).to(memory_format=torch.channels_last_3d) for shape in shapes]

    def results(function, dtype):
        x, kernel, gradient = (tensor.to(dtype).requires_grad_() for tensor in tensors)
        y = function(x, kernel)
        return y, *torch.autograd.grad(y, (x, kernel), gradient)

    expected = results(lambda x, kernel: functional.conv3d(x, kernel, padding=1), torch.float64)
    for found, exact in zip(results(convolve, torch.bfloat16), expected, strict=True):
        assert (found - exact).norm() < 0.02 * exact.norm()

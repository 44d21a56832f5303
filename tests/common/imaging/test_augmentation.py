"""Each augmentation against TorchIO's, given the same parameters."""

import dataclasses

import numpy as np
import pytest
import torch
import torchio as tio

from common.imaging.augmentation import Augmentation, augment, draw
from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.organ import Organ, paste
from common.imaging.warp import Warp

GRID = Grid("prostate", (2.0, 1.0, 1.25))
# ITK's frame (LPS) then runs along the array's axes.
AFFINE = np.diag([-1.25, -1.0, 2.0, 1.0])


@pytest.fixture(scope="module")
def volume():
    z, y, x = np.indices(GRID.shape)
    inside = ((z - 14) / 8) ** 2 + ((y - 46) / 25) ** 2 + ((x - 43) / 17) ** 2 < 1
    texture = np.random.default_rng(0).normal(50, 30, GRID.shape)
    return torch.tensor(texture * inside, dtype=torch.float32)


def ours(volume, **drawn):
    return paste([augment(Organ.cropped(volume), GRID, Augmentation(**drawn))], Box.whole(GRID.shape))[0, 0]


def theirs(volume, transform):
    image = tio.ScalarImage(tensor=volume.permute(2, 1, 0)[None], affine=AFFINE)
    return transform(image).data[0].permute(2, 1, 0)


def assert_same(found, expected, volume):
    assert (expected - volume).abs().max() > 5
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)


def control_points():
    return tio.RandomElasticDeformation.get_params((7, 7, 7), (2, 2, 2), 2)


def as_displacements(points_xyz):
    return points_xyz.transpose(3, 2, 1, 0)[::-1].astype(float)


@pytest.mark.parametrize("degrees_xyz", [(15, 0, 0), (0, -12, 0), (0, 0, 9), (-14, 11, 15)])
def test_rotation_and_scaling(volume, degrees_xyz):
    scales_xyz = (0.9, 1.1, 1.04)
    x, y, z = degrees_xyz
    # TorchIO takes its angles in RAS.
    expected = theirs(volume, tio.Affine(scales_xyz, (-x, -y, z), 0, default_pad_value=0))
    found = ours(volume, warp=Warp(np.array([z, y, x]), np.array(scales_xyz[::-1])))
    assert_same(found, expected, volume)


def test_elastic_deformation(volume):
    torch.manual_seed(0)
    points = control_points()
    positive = volume.abs()  # TorchIO pads with the minimum.
    expected = theirs(positive, tio.ElasticDeformation(points, (2, 2, 2)))
    assert_same(ours(positive, warp=Warp(displacements_mm=as_displacements(points))), expected, positive)


def test_flip(volume):
    assert_same(ours(volume, warp=Warp(flip=True)), theirs(volume, tio.Flip(0)), volume)


def test_one_resampling_is_the_three_spatial_transforms_in_turn():
    torch.manual_seed(1)
    z, y, x = np.indices(GRID.shape)
    smooth = torch.tensor(100 * np.exp(-(((z - 14) / 5) ** 2) - ((y - 42) / 12) ** 2 - ((x - 46) / 9) ** 2)).float()
    points = 3 * control_points()
    steps = [tio.Affine(1, (-8, 10, 12), 0), tio.ElasticDeformation(points, (6, 6, 6)), tio.Flip(0)]
    found = ours(smooth, warp=Warp(np.array([12, -10, 8]), np.ones(3), as_displacements(points), flip=True))
    # TorchIO interpolates twice, which smooths a little more.
    torch.testing.assert_close(found, theirs(smooth, tio.Compose(steps)), atol=1.5, rtol=0)


@pytest.mark.parametrize(("axis_xyz", "factor"), [(0, 1.63), (1, 4.73), (2, 2.37)])
def test_anisotropy(volume, axis_xyz, factor):
    expected = theirs(volume, tio.RandomAnisotropy(axis_xyz, (factor, factor))) * (volume != 0)
    assert_same(ours(volume, downsampling=np.where(np.arange(3) == 2 - axis_xyz, factor, 1)), expected, volume)


def test_blur(volume):
    expected = theirs(volume, tio.Blur((0.4, 2.0, 1.3))) * (volume != 0)
    assert_same(ours(volume, blur_mm=(1.3, 2.0, 0.4)), expected, volume)


def test_bias_field(volume):
    bias = draw(np.random.default_rng(1), GRID, 1).bias
    # TorchIO's first polynomial variable runs along the array's first axis, x.
    listed = [bias[k, j, i] for i in range(4) for j in range(4 - i) for k in range(4 - i - j)]
    assert np.count_nonzero(bias) == len(listed)
    assert_same(ours(volume, bias=bias), theirs(volume, tio.BiasField(listed, 3)), volume)


@pytest.mark.parametrize("gamma", [0.75, 1.3])
def test_gamma(volume, gamma):
    assert_same(ours(volume, gamma=gamma), theirs(volume, tio.Gamma(gamma)), volume)


def test_noise(volume):
    inside = volume != 0
    found = ours(volume, noise_std=0.2, noise_seed=3) - volume
    expected = theirs(volume, tio.Noise(0, 0.2, 3)) - volume
    quantiles = torch.linspace(0.05, 0.95, 10)
    torch.testing.assert_close(found[inside].quantile(quantiles), expected.quantile(quantiles), atol=0.01, rtol=0)
    assert not found[~inside].any()


def test_draws_fill_torchios_default_ranges():
    random = np.random.default_rng(0)
    draws = [draw(random, Grid("prostate"), 1) for _ in range(400)]
    for values, (low, high) in [
        ([d.warp.scales for d in draws], tio.RandomAffine().scales[:2]),
        ([d.warp.degrees for d in draws], (-15, 15)),
        ([d.warp.displacements_mm for d in draws], (-2, 2)),
        ([max(d.downsampling) for d in draws], tio.RandomAnisotropy().downsampling_range),
        ([d.blur_mm for d in draws], tio.RandomBlur().std_ranges[:2]),
        ([d.bias for d in draws], tio.RandomBiasField().coefficients_range),
        ([np.log(d.gamma) for d in draws], tio.RandomGamma().log_gamma_range),
        ([d.noise_std for d in draws], tio.RandomNoise().std_range),
    ]:
        assert (np.min(values), np.max(values)) == pytest.approx((low, high), abs=0.02 * (high - low))
    assert ((draws[0].warp.displacements_mm != 0) == (as_displacements(control_points()) != 0)).all()
    assert np.mean([d.warp.flip for d in draws]) == pytest.approx(0.5, abs=0.08)


def test_an_empty_volume_stays_empty():
    organ = Organ.cropped(torch.zeros(GRID.shape))
    assert not augment(organ, GRID, draw(np.random.default_rng(0), GRID, 1)).voxels.any()


def test_a_gpu_gives_what_the_cpu_gives(gpu):
    grid, random = Grid("prostate", (3, 1.5, 1.5)), np.random.default_rng(0)
    organ = Organ.cropped(torch.rand(12, 30, 28, dtype=torch.float64) + 1, (5, 12, 14))
    for _ in range(5):
        drawn = dataclasses.replace(draw(random, grid, 1), noise_std=0)
        expected, found = (paste([augment(o, grid, drawn)], Box.whole(grid.shape)) for o in (organ, organ.to(gpu)))
        torch.testing.assert_close(found.cpu(), expected)

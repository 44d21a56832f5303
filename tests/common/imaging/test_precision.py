"""Whatever resamples an image gives the same voxels under autocast as without it."""

import numpy as np
import pytest
import torch

from common.imaging.augmentation import augment, draw
from common.imaging.grid import Grid
from common.imaging.lesion_patches import lesion_patches, random_warp
from common.imaging.organ import Organ
from common.imaging.patches import centred_patch, random_patch
from common.imaging.warp import Warp, warp

GRID = Grid("prostate", (5, 3, 3))
GLAND_ZYX = np.array([4.0, 150, 150])
SIDE = 224


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.1


def patches_of_a_ramp(turn=None):
    """A small lesion far from the cutout's middle, where bfloat16 is coarsest. The ADC rises from left to right."""
    ramp = np.broadcast_to(np.linspace(0, 1, 100, dtype=np.float32), (1, 100, 100))
    lesion = np.zeros_like(ramp)
    lesion[0, 70:90, 70:90] = 1
    landmarks = np.linspace(0, 1, 11)
    cutout = {
        "volumes": np.stack([ramp, ramp, lesion]),
        "landmarks": landmarks,
        "boxes": np.array([[1, 0, 70, 90, 70, 90]]),
        "spacing": np.array([3, 0.5, 0.5]),
    }
    return lesion_patches(cutout, 100 * landmarks, 2, SIDE, turn).images


RESAMPLINGS = {
    "lesion": lambda random: patches_of_a_ramp(random_warp(random)),
    "random patch": lambda random: random_patch(noise(2, 8, 300, 300), GLAND_ZYX, np.ones(3), (4, 64, 64), random),
    "centred patch": lambda random: centred_patch(noise(2, 8, 300, 300), GLAND_ZYX, (4, 64, 64)),
    "warp": lambda random: warp(Organ.cropped(noise(*GRID.shape)), GRID, Warp(random.uniform(-9, 9, 3))).voxels,
    "augmentation": lambda random: augment(Organ.cropped(noise(*GRID.shape)), GRID, draw(random, GRID, 1)).voxels,
}


@pytest.mark.parametrize("name", RESAMPLINGS)
def test_autocast_changes_no_voxel(name):
    expected = RESAMPLINGS[name](np.random.default_rng(0))
    with torch.autocast("cpu", torch.bfloat16):
        found = RESAMPLINGS[name](np.random.default_rng(0))
        assert torch.is_autocast_enabled("cpu")
    assert found.dtype == torch.float32
    assert torch.equal(found, expected)


def test_every_column_of_a_lesion_patch_is_sampled_at_its_own_place():
    with torch.autocast("cpu", torch.bfloat16):
        adc = patches_of_a_ramp()[0, 1]
    assert len(adc[SIDE // 2].unique()) == SIDE

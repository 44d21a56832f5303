"""Rotation, scaling, elastic deformation and flip of a cropped organ, in one resampling."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.organ import Organ
from common.imaging.precision import full_precision
from common.imaging.separable import Floats, along_axes, cubic_basis

CONTROL_POINTS = 7
SPANS = CONTROL_POINTS - 3
OVERHANG = 0.625  # voxels by which the spline's domain passes the outermost voxel centres, as in ITK


@dataclass(frozen=True)
class Warp:
    """Rotate and scale about the grid's centre, then deform, then flip left-right. Axes are (z, y, x)."""

    degrees: Floats = field(default_factory=lambda: np.zeros(3))
    scales: Floats = field(default_factory=lambda: np.ones(3))
    displacements_mm: Floats | None = None  # (axis, z, y, x): a cubic B-spline over the whole grid
    flip: bool = False


def warp(organ: Organ, grid: Grid, how: Warp) -> Organ:
    if how.displacements_mm is not None or how.degrees.any() or (how.scales != 1).any():
        with full_precision(organ.voxels.device):
            organ = _resample(organ, grid, how)
    if how.flip:
        box, width = organ.box, grid.shape[2]
        mirrored = Box((*box.start[:2], width - box.stop[2]), (*box.stop[:2], width - box.start[2]))
        organ = Organ(organ.voxels.flip(2), mirrored)
    return organ


def _resample(organ: Organ, grid: Grid, how: Warp) -> Organ:
    spacing, shape = np.array(grid.spacing_mm_zyx), np.array(grid.shape)
    centre = (shape - 1) / 2
    forward = (how.scales[:, None] * _rotation(how.degrees)) * spacing / spacing[:, None]
    shifts = np.zeros((CONTROL_POINTS,) * 3 + (3,))
    if how.displacements_mm is not None:
        shifts = np.moveaxis(how.displacements_mm, 0, -1) / spacing

    # Sample only where the organ can land: its outline moved, plus the reach of interpolation and shifts.
    moved = np.einsum("ij,jn->in", forward, _outline(organ) - centre[:, None]) + centre[:, None]
    reach = np.abs(forward).sum(1) + np.abs(shifts).max((0, 1, 2))
    box = Box.of(np.ceil(moved.min(1) - reach), np.floor(moved.max(1) + reach) + 1) & Box.whole(grid.shape)
    if 0 in box.shape:
        return Organ.cropped(organ.voxels.new_zeros(1, 1, 1))

    # B-splines reproduce linear maps, so moving the control points gives the whole map as one spline.
    span = (shape - 1 + 2 * OVERHANG) / SPANS
    controls = (np.moveaxis(np.indices(shifts.shape[:3]), 0, -1) - 1) * span - OVERHANG
    sources = (controls + shifts - centre) @ np.linalg.inv(forward).T + centre
    normalised = (2 * (sources - organ.box.start) + 1) / organ.box.shape - 1
    z, y, x = (
        cubic_basis((np.arange(part.start, part.stop) + OVERHANG) / size, SPANS)
        for part, size in zip(box.slices, span, strict=True)
    )
    # grid_sample gives each item of a batch one CPU thread, so the box is cut into slabs.
    slabs = 1 if organ.voxels.is_cuda else min(torch.get_num_threads(), len(z))
    z = np.pad(z, ((0, -len(z) % slabs), (0, 0)), "edge")
    lattice = np.ascontiguousarray(normalised[..., ::-1]).reshape(CONTROL_POINTS, CONTROL_POINTS, -1)
    lattice_, *bases = (torch.from_numpy(a).to(organ.voxels) for a in (lattice, z, y, np.kron(x, np.eye(3))))
    points = along_axes(lattice_, bases).view(slabs, -1, *box.shape[1:], 3)
    sampled = functional.grid_sample(organ.voxels.expand(slabs, 1, -1, -1, -1), points, align_corners=False)
    return Organ.cropped(sampled.view(-1, *box.shape[1:])[: box.shape[0]], box.start)


def _outline(organ: Organ) -> Floats:
    """The first and last non-zero voxel of each row, as (axis, point). Their convex hull holds the organ."""
    filled = organ.voxels.bool().cpu().numpy()
    z, y = np.nonzero(filled.any(axis=2)) if filled.any() else ([0], [0])
    rows = filled[z, y]
    ends = np.concatenate([rows.argmax(1), rows.shape[1] - 1 - rows[:, ::-1].argmax(1)])
    outline: Floats = np.stack([np.tile(z, 2), np.tile(y, 2), ends]) + np.array(organ.box.start, float)[:, None]
    return outline


def _rotation(degrees_zyx: Floats) -> Floats:
    """ITK's Euler rotation (about y, then x, then z), for vectors in (z, y, x) order."""
    (cz, cy, cx), (sz, sy, sx) = np.cos(np.radians(degrees_zyx)), np.sin(np.radians(degrees_zyx))
    about_z = np.array([[1, 0, 0], [0, cz, sz], [0, -sz, cz]])
    about_y = np.array([[cy, 0, -sy], [0, 1, 0], [sy, 0, cy]])
    about_x = np.array([[cx, sx, 0], [-sx, cx, 0], [0, 0, 1]])
    rotation: Floats = about_z @ about_x @ about_y
    return rotation

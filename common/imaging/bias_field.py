"""N4 bias-field estimation (Tustison et al. 2010, doi 10.1109/TMI.2010.2046908).

The algorithm and settings are those of SimpleITK's default filter, which the tests compare it with.
That filter fits its B-spline voxel by voxel; on a regular grid the same fit separates by axis into a
few matrix products, which is what makes this one fast.
"""

import numpy as np
from numpy.typing import NDArray

from common.imaging.box import Box, Shape
from common.imaging.separable import Floats, along_axes, cubic_basis

SPANS_BY_LEVEL = (1, 2, 4, 8)
MAX_ITERATIONS = 50
CONVERGENCE = 1e-3
BINS = 200
PADDED_BINS = 512
BLUR_FWHM = 0.15
WIENER_NOISE = 0.01
# The field has at most eight spans across the scan, so a sample of the foreground pins it down.
MAX_SAMPLES = 400_000


def fit_log_bias(image: Floats, foreground: NDArray[np.bool_]) -> Floats:
    """The control points of the log bias field of a non-negative image; see `log_bias`."""
    picks = _sample_voxels(foreground)
    sample = image[np.ix_(*picks)]
    used = foreground[np.ix_(*picks)] & (sample > 0)
    where, weights = np.flatnonzero(used), used.astype(np.float64)
    corrected = np.log(sample[used], dtype=np.float64)
    residual = np.zeros(sample.shape)
    total = np.zeros((SPANS_BY_LEVEL[-1] + 3,) * 3)
    if len(where) < 2 or np.ptp(corrected) == 0:
        return total

    for spans in SPANS_BY_LEVEL:
        bases = [_basis(pick, n, spans) for pick, n in zip(picks, image.shape, strict=True)]
        # Multilevel B-spline approximation (Lee, Wolberg and Shin 1997): each control point is the
        # weighted mean of the values that would make the spline pass through each voxel.
        proposals = [(b**3 / (b**2).sum(axis=1, keepdims=True)).T for b in bases]
        support = along_axes(weights, [(b**2).T for b in bases])
        inverse_support = np.divide(1, support, out=np.zeros_like(support), where=support > 0)
        lattice = np.zeros_like(support)
        for _ in range(MAX_ITERATIONS):
            residual.ravel()[where] = corrected - _sharpened(corrected)
            change = along_axes(residual, proposals) * inverse_support
            lattice += change
            step = along_axes(change, bases).ravel()[where]
            corrected -= step
            ratio = np.exp(-step)
            if ratio.std(ddof=1) / ratio.mean() <= CONVERGENCE:
                break
        total += along_axes(lattice, [_refinement(spans)] * 3)
    return total


def log_bias(control_points: Floats, shape: Shape) -> Floats:
    """The log bias field on the image's grid: the corrected image is `image / exp(log_bias)`."""
    bases = [_basis(np.arange(n), n, SPANS_BY_LEVEL[-1]).astype(np.float32) for n in shape]
    return along_axes(control_points.astype(np.float32), bases)


def _sample_voxels(foreground: NDArray[np.bool_]) -> list[NDArray[np.int64]]:
    """Evenly spaced voxels along each axis of the foreground's box, thinning the longest axis first."""
    box, steps = Box.around(foreground), np.ones(3, int)
    count = np.count_nonzero(foreground)
    while count / steps.prod() > MAX_SAMPLES:
        steps[np.argmax(box.shape / steps)] += 1
    return [np.arange(part.start + step // 2, part.stop, step) for part, step in zip(box.slices, steps, strict=True)]


def _basis(voxels: NDArray[np.int64], length: int, spans: int) -> Floats:
    return cubic_basis(voxels * (spans / max(length - 1, 1)), spans)


def _refinement(spans: int) -> Floats:
    """The matrix that rewrites a spline of `spans` spans on the finest level's control points."""
    finest, points = SPANS_BY_LEVEL[-1], np.linspace(0, 1, 64)
    return np.linalg.pinv(cubic_basis(points * finest, finest)) @ cubic_basis(points * spans, spans)


def _sharpened(values: Floats) -> Floats:
    """Each log intensity's expected true value, after deconvolving the histogram."""
    low = values.min()
    width = (values.max() - low) / (BINS - 1)
    offset = (PADDED_BINS - BINS) // 2
    position = (values - low) / width + offset
    below = position.astype(np.intp)
    fraction = position - below
    upper = np.bincount(below, fraction, PADDED_BINS)
    histogram = np.bincount(below, minlength=PADDED_BINS) - upper + np.roll(upper, 1)

    fwhm = BLUR_FWHM / width
    lags = np.fft.fftfreq(PADDED_BINS, 1 / PADDED_BINS)
    blur = np.fft.rfft(2 * np.sqrt(np.log(2) / np.pi) / fwhm * np.exp2(-4 * (lags / fwhm) ** 2)).real
    sharp = np.maximum(np.fft.irfft(np.fft.rfft(histogram) * blur / (blur**2 + WIENER_NOISE)), 0)
    centres = low + (np.arange(PADDED_BINS) - offset) * width
    weighted, mass = np.fft.irfft(np.fft.rfft([centres * sharp, sharp]) * blur)
    expected = np.divide(weighted, mass, out=np.zeros(PADDED_BINS), where=mass != 0)
    result: Floats = expected[below] + np.diff(expected)[below] * fraction
    return result

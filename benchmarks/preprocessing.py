"""Preprocessing of real scans, from file to network input, against the same with SimpleITK's full N4.

Both get one thread, since a site runs a patient on each core. The reference takes minutes a scan.
"""

import argparse
import sys
import time
from unittest import mock

import numpy as np
import SimpleITK as sitk

from benchmarks.public_data import DATA, MISSING, promise12, whole_scans
from common.imaging import preprocessing as steps
from common.imaging.bias_field import log_bias
from common.imaging.grid import Grid
from common.imaging.nyul import on_standard_scale
from common.imaging.reading import read_volume
from common.parallel import on_all_cores

GRID = Grid("prostate")


def ours(scan):
    return log_bias(steps.fit_correction(scan), scan.GetSize()[::-1])


def full_resolution(scan):
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.Execute(scan, sitk.OtsuThreshold(scan, 0, 1, 200))
    return sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(scan))


def preprocess(scan_file, mask_file, estimate):
    began = time.perf_counter()
    scan = steps.orient(read_volume(scan_file))
    field = estimate(scan)
    with mock.patch.object(steps, "log_bias", return_value=field):
        cutout = steps.cut_out(scan, None, read_volume(mask_file), GRID)
    steps.network_input(cutout, on_standard_scale(cutout.landmarks), GRID)
    return time.perf_counter() - began, field


def compare(files):
    """Seconds for each, and the RMS difference of the log fields with and without their constant part."""
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    (fast, field), (slow, reference) = (preprocess(*files, estimate) for estimate in (ours, full_resolution))
    error = field - reference
    return fast, slow, np.sqrt(np.mean(error**2)), error.std()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=6, help="take every Nth PROMISE12 scan")
    options = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(MISSING)
    scans = whole_scans("prostate") + promise12()[:: options.every]
    rows = on_all_cores(compare, scans, "scans")
    print(f"{'scan':28} {'ours s':>7} {'full s':>7} {'ratio':>6} {'RMS':>7} {'RMS less gain':>14}")
    for (scan_file, _), (fast, slow, rms, centred) in zip(scans, rows, strict=True):
        name = scan_file.name.removesuffix("_t2.nii.gz")
        print(f"{name:28} {fast:7.2f} {slow:7.1f} {slow / fast:6.0f} {rms:7.4f} {centred:14.4f}")
    fast, slow, *_ = np.sum(rows, axis=0)
    print(f"{'all':28} {fast:7.2f} {slow:7.1f} {slow / fast:6.0f}")


if __name__ == "__main__":
    main()

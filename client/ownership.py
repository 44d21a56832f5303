"""Masks that are another patient's. A mask file names nobody, but it keeps the grid of the scan it was drawn on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from client.index import Index
from common.imaging.placement import Placement
from common.imaging.sources import MaskKind, MaskSource, ScanSource

SAME_PLACE_MM = 0.05


def misplaced_masks(
    scans: Mapping[str, ScanSource], masks: Mapping[str, Mapping[MaskKind, MaskSource | str]], index: Index
) -> Iterator[tuple[str, MaskKind, str]]:
    """The patient, the kind and the reason, for each mask that has another's grid and not that of its own scan."""
    files = [
        (patient, kind, file)
        for patient, own in masks.items()
        for kind, source in own.items()
        if isinstance(source, MaskSource) and not source.is_dicom
        for file in source.files
    ]
    if len(scans) < 2 or not files:
        return
    images = {*(file for _, _, file in files), *(scan.file for scan in scans.values() if scan.file)}
    by_file = index.placements(sorted(images))
    grids = {patient: scan.stack.placement for patient, scan in scans.items() if scan.stack}
    grids |= {patient: by_file[scan.file] for patient, scan in scans.items() if scan.file in by_file}
    patients = list(grids)
    fields = np.array([_field(grid) for grid in grids.values()])
    for patient, kind, file in files:
        if file not in by_file or patient not in grids or grids[patient].is_on_lattice_of(by_file[file]):
            continue
        alike = np.abs(fields - _field(by_file[file])).max(axis=1) <= SAME_PLACE_MM
        owners = [patients[place] for place in np.flatnonzero(alike)]
        # Scans of one frame of reference are of one visit, so a mask that fits one fits the other.
        frame = scans[patient].frame_of_reference
        if owners and not any(frame and scans[owner].frame_of_reference == frame for owner in owners):
            yield patient, kind, f"{file} is on the grid of {owners[0]}'s scan, so it is that patient's; supply its own"


def copied_glands(digests: Mapping[str, str | None]) -> dict[str, list[str]]:
    """Notes for the patients who have one and the same gland mask, though each one's scan fits it."""
    holders = defaultdict(list)
    for patient, digest in digests.items():
        if digest:
            holders[digest].append(patient)
    notes = {}
    for first, *others in holders.values():
        twins = dict.fromkeys(others, first) | ({first: others[0]} if others else {})
        for patient, twin in twins.items():
            notes[patient] = [f"its prostate mask is the same as that of {twin}; look at both pictures"]
    return notes


def _field(grid: Placement) -> list[float]:
    """Its centre and its sizes, which do not depend on the order of its axes."""
    return [*grid.centre, *sorted(grid.size_xyz)]

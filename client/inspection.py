"""Open one patient's images, find what is wrong with them, and draw them. Preprocessing makes the same checks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import SimpleITK as sitk

from client import mask_notes
from client.locating import Located
from client.thumbnail import thumbnail
from common.errors import ImageError
from common.imaging import loading, masks, preprocessing
from common.imaging.geometry import drawn_on
from common.imaging.grid import Grid
from common.imaging.lesion_masks import load_lesions
from common.imaging.sources import MaskKind, MaskSource, ScanSource
from common.imaging.structures import load_organ
from common.storage import digest


def inspect(located: Located, grids: Sequence[Grid]) -> dict[str, Any]:
    """As JSON. `errors` has the reason for each image that cannot be used."""
    found: dict[str, Any] = {"errors": {}, "notes": []}

    @contextmanager
    def trying(key: str) -> Iterator[None]:
        try:
            yield
        except ImageError as error:
            found["errors"][key] = str(error)

    scan = None
    with trying("t2"):
        if isinstance(located.t2, ScanSource):
            read = loading.load_scan(located.t2)
            found["t2"] = _geometry(read, located.t2)
            oriented = preprocessing.orient(read)
            preprocessing.require_contrast(oriented)
            found["scan_digest"], scan = preprocessing.voxel_digest(oriented), oriented
    with trying("adc"):
        if isinstance(located.adc, ScanSource):
            found["adc"] = _geometry(loading.load_adc(located.adc), located.adc)
    frame = located.t2.frame_of_reference if isinstance(located.t2, ScanSource) else None
    outlines: dict[MaskKind, Any] = {}
    for kind, source in located.masks.items():
        with trying(kind):
            if isinstance(source, MaskSource) and kind != "lesion":
                _organ(source, scan, frame, [grid for grid in grids if grid.organ == kind], found, outlines)
            elif isinstance(source, MaskSource) and scan is not None:
                _lesions(source, scan, frame, found, outlines)
    if scan is not None:
        found["thumbnail"] = thumbnail(sitk.GetArrayViewFromImage(scan), scan.GetSpacing()[::-1], outlines)
    return found


def _organ(
    source: MaskSource,
    scan: sitk.Image | None,
    frame: str | None,
    grids: Sequence[Grid],
    found: dict[str, Any],
    outlines: dict[MaskKind, Any],
) -> None:
    """With no scan, an image file's mask is still checked by itself."""
    kind = source.kind
    if scan is None and source.is_dicom:
        return
    mask = load_organ(source, scan, frame)
    if scan is not None:  # First as it is, so that a mask that is refused can be seen.
        outlines[kind] = drawn_on(scan, mask)
        found["notes"] += mask_notes.blank_slices(kind, outlines[kind], scan)
    organ = masks.cleaned(mask, kind)
    found[f"{kind}_ml"] = round(organ.mm3 / 1000, 1)
    found["notes"] += mask_notes.size_and_specks(kind, organ)
    if kind == "prostate":
        found["gland_digest"] = digest(sitk.GetArrayViewFromImage(organ.image), organ.image.GetOrigin())
    if scan is None:
        return
    beyond = masks.require_in_scan(organ, scan)
    found["notes"] += mask_notes.beyond_scan(kind, beyond) or mask_notes.cut_short(kind, outlines[kind])
    for grid in grids:
        found["notes"] += mask_notes.cropping(organ, scan, grid)


def _lesions(
    source: MaskSource, scan: sitk.Image, frame: str | None, found: dict[str, Any], outlines: dict[MaskKind, Any]
) -> None:
    """`outlines` has the organs already."""
    lesions = load_lesions(source, scan, frame)
    numbered = sitk.GetArrayFromImage(lesions.numbered)
    volumes_ml = np.bincount(numbered[numbered > 0])[1:] * np.prod(scan.GetSpacing()) / 1000
    found["lesions_ml"] = volumes_ml.round(2).tolist()
    found["notes"] += [
        *mask_notes.drawn_twice(lesions.merged),
        *mask_notes.beyond_scan("lesion", lesions.share_beyond),
        *mask_notes.blank_slices("lesion", numbered > 0, scan),
        *mask_notes.far_lesions(numbered, outlines, scan),
    ]
    outlines["lesion"] = numbered


def _geometry(image: sitk.Image, source: ScanSource) -> dict[str, Any]:
    series = source.stack and source.stack.series
    return {
        "size": image.GetSize(),
        "spacing": [round(mm, 4) for mm in image.GetSpacing()],
        "series_number": series and series.number,
        "description": series and series.description,
        "series_uid": series and series.uid,
        "file": source.files[0],
    }

"""Open one patient's images, find what is wrong with them, and draw them. Preprocessing makes the same checks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import SimpleITK as sitk

from client.locating import Located
from client.thumbnail import thumbnail
from common.errors import ImageError
from common.imaging import loading, masks, preprocessing
from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.sources import MaskKind, MaskSource, ScanSource

USUAL_ML = {"prostate": (10, 150), "seminal_vesicle": (1, 60)}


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
                outlines[kind] = numbered = sitk.GetArrayFromImage(loading.load_lesions(source, scan, frame))
                found["lesions_ml"] = (
                    (np.bincount(numbered.ravel())[1:] * np.prod(scan.GetSpacing()) / 1000).round(2).tolist()
                )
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
    kind, name = source.kind, source.kind.replace("_", " ")
    if scan is None and source.is_dicom:
        return
    mask = loading.load_organ(source, scan, frame)
    if scan is not None:  # First as it is, so that a mask that is refused can be seen.
        outlines[kind] = loading.on_grid_of(scan, mask) > 0.5
    organ = masks.cleaned(mask, kind)
    found[f"{kind}_ml"] = round(organ.mm3 / 1000, 1)
    if organ.specks:
        found["notes"].append(
            f"{organ.specks} stray piece{'s were' if organ.specks > 1 else ' was'} removed from the {name} mask"
        )
    if not USUAL_ML[kind][0] <= organ.mm3 / 1000 <= USUAL_ML[kind][1]:
        found["notes"].append(f"the {name} mask holds {organ.mm3 / 1000:.0f} mL, which is unusual; look at its picture")
    if scan is None:
        return
    for grid in grids:
        inside, _ = masks.aligned(organ, scan, grid)
        extent_mm = np.multiply(Box.around(inside).shape, grid.spacing_mm_zyx) + 2 * grid.margin_mm
        if (extent_mm > np.multiply(grid.shape, grid.spacing_mm_zyx)).any():
            found["notes"].append(f"the {name} with its margin is larger than the network's grid, and is cropped")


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

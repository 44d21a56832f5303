"""Load a scan, an ADC map or a mask from its source, whatever the format."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from common.errors import Absent, ImageError
from common.imaging.reading import read_volume
from common.imaging.separable import Floats
from common.imaging.sources import MaskSource, ScanSource, named

# Of an ADC map's 95th percentile, in 1e-6 mm2/s. Free water is at 3,000.
TYPICAL_ADC, PLAUSIBLE_ADC = 2000, (900, 4500)
MAX_LABELS = 100
MIN_LESION_MM3 = 10


def load_scan(source: ScanSource) -> sitk.Image:
    if source.stack is None:
        return read_volume(Path(str(source.file)))
    from common.imaging.dicom.pixels import read_stack

    return read_stack(source.stack)


def load_adc(source: ScanSource) -> sitk.Image:
    """In 1e-6 mm2/s. The units that scanners use differ by powers of 1,000, so the values themselves tell which."""
    adc = load_scan(source)
    values = np.nan_to_num(sitk.GetArrayViewFromImage(adc), posinf=0, neginf=0)
    top = float(np.percentile(values[values > 0], 95)) if values.max() > 0 else 0
    factor = 1000.0 ** round(math.log(TYPICAL_ADC / top, 1000)) if top else 0
    if not PLAUSIBLE_ADC[0] <= top * factor <= PLAUSIBLE_ADC[1]:
        raise ImageError(
            f"its values (95% are under {top:.3g}) are not those of an ADC map in any unit; export the map"
        )
    return like(adc, values * np.float32(factor))


def load_organ(source: MaskSource, scan: sitk.Image | None, frame_of_reference: str | None) -> sitk.Image:
    """Above one half inside the organ. `frame_of_reference` is the scan's, if it is DICOM."""
    if not source.is_dicom and len(source.files) > 1:
        names = ", ".join(Path(file).name for file in source.files[:3])
        raise ImageError(f"{len(source.files)} image files match ({names}); make the path match one")
    first, *others = _structures(source, scan, frame_of_reference)
    for other in others:
        first = sitk.Maximum(first, sitk.Resample(other, first))
    return first


def load_lesions(source: MaskSource, scan: sitk.Image, frame_of_reference: str | None) -> sitk.Image:
    """On the scan's grid, numbered from the largest. Each piece of each file, structure or label is a lesion."""
    lesions = []
    for mask in _structures(source, scan, frame_of_reference):
        values = on_grid_of(scan, mask)
        if (sitk.GetArrayViewFromImage(mask) > 0.5).any() and not (values > 0.5).any():
            raise ImageError("a lesion lies outside the scan; check that it was drawn on this scan")
        labels = np.where(values > 0.5, np.rint(values), 0)
        if len(present := np.unique(labels[labels > 0])) > MAX_LABELS:
            raise ImageError(f"it has over {MAX_LABELS} different values; check that the path names a mask")
        for label in present:
            pieces, _ = ndimage.label(labels == label, np.ones((3, 3, 3)))
            lesions += ndimage.value_indices(pieces, ignore_value=0).values()
    numbered = np.zeros(scan.GetSize()[::-1], np.uint16)
    kept = [voxels for voxels in lesions if len(voxels[0]) * np.prod(scan.GetSpacing()) >= MIN_LESION_MM3]
    for number, voxels in enumerate(sorted(kept, key=lambda voxels: -len(voxels[0])), 1):
        numbered[voxels] = number
    return like(scan, numbered)


def on_grid_of(scan: sitk.Image, mask: sitk.Image) -> Floats:
    values: Floats = sitk.GetArrayFromImage(sitk.Resample(mask, scan, sitk.Transform(), sitk.sitkNearestNeighbor))
    return values


def _structures(source: MaskSource, scan: sitk.Image | None, frame_of_reference: str | None) -> Iterator[sitk.Image]:
    if not source.is_dicom:
        return (_labelled(source, read_volume(Path(file))) for file in source.files)
    from common.imaging.dicom.contours import read_structures

    structures = {(file, s.number): s for file in source.files for s in read_structures(file)}
    keys = named(source.kind, source.selection, {key: (s.number, s.name) for key, s in structures.items()})
    if not keys:
        raise _none_named(source, (structure.name for structure in structures.values()))
    if scan is None or not frame_of_reference:
        raise ImageError("a SEG or RTSTRUCT can be matched only to a DICOM scan with a frame of reference; give that")
    keys = [k for k in keys if structures[k].frame_of_reference == frame_of_reference and not structures[k].on_ct]
    if not keys:
        raise ImageError("it was drawn on a CT, or in another frame of reference than the T2's; draw it on the T2")
    if source.kind != "lesion" and len(files := {file for file, _ in keys}) > 1:
        raise ImageError(f"{len(files)} files have it ({', '.join(sorted(files)[:2])}); keep one, or narrow the path")
    return (structures[key].draw(scan) for key in keys)


def _labelled(source: MaskSource, mask: sitk.Image) -> sitk.Image:
    """With only the labels that are wanted."""
    names = source.label_names or tuple(_slicer_labels(mask))
    wanted = [item for item in source.selection if isinstance(item, int)]
    if len(wanted) < len(source.selection) or (not wanted and (source.shared or len(names) > 1)):
        wanted += [value for value, _ in named(source.kind, source.selection, {pair: pair for pair in names})]
        if not wanted:
            raise _none_named(source, (name for _, name in names))
    values = sitk.GetArrayViewFromImage(mask)
    return like(mask, np.where(np.isin(np.rint(values), wanted), values, 0)) if wanted else mask


def _slicer_labels(mask: sitk.Image) -> Iterator[tuple[int, str]]:
    for key in mask.GetMetaDataKeys():
        if key.endswith("_LabelValue") and mask.HasMetaDataKey(name := key.replace("LabelValue", "Name")):
            yield int(mask.GetMetaData(key)), mask.GetMetaData(name)


def _none_named(source: MaskSource, names: Iterable[str]) -> ImageError:
    wanted = " or ".join(map(repr, source.selection)) or f"the {source.kind.replace('_', ' ')}"
    listed = ", ".join(map(repr, dict.fromkeys(names))) or "which have no names"
    return Absent(f"none of its structures ({listed}) is {wanted}; set {source.kind} in [data.structures]")


def like(image: sitk.Image, values: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> sitk.Image:
    """`values` on the grid of `image`."""
    made: sitk.Image = sitk.GetImageFromArray(values)
    made.CopyInformation(image)
    return made

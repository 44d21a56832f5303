"""Load a scan or an ADC map from its source, whatever the format."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from common.errors import ImageError
from common.imaging.reading import read_volume
from common.imaging.separable import Floats
from common.imaging.sources import ScanSource

# Of an ADC map's 95th percentile, in 1e-6 mm2/s. Free water is at 3,000.
TYPICAL_ADC, PLAUSIBLE_ADC = 2000, (900, 4500)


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


def on_grid_of(scan: sitk.Image, mask: sitk.Image) -> Floats:
    values: Floats = sitk.GetArrayFromImage(sitk.Resample(mask, scan, sitk.Transform(), sitk.sitkNearestNeighbor))
    return values


def like(image: sitk.Image, values: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> sitk.Image:
    """`values` on the grid of `image`."""
    made: sitk.Image = sitk.GetImageFromArray(values)
    made.CopyInformation(image)
    return made

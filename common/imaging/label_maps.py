"""A mask file's labels: their names, the layers that 3D Slicer keeps them in, and whether they are still labels."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from common.errors import ImageError
from common.imaging.box import Box
from common.imaging.loading import like
from common.imaging.reading import not_one_volume, read_image
from common.imaging.separable import Floats

MAX_PROBABILITY = 1.5  # Cubic interpolation overshoots.
WHOLE_TOLERANCE = 0.05  # NIfTI may store labels as scaled integers.
MAX_ZONE_LABEL = 15
MAX_LABELS = 100
RIM_SHARE = 0.8


class Label(NamedTuple):
    value: int
    name: str = ""
    layer: int = 0


@dataclass(frozen=True)
class LabelMap:
    file: str
    layers: Sequence[sitk.Image]
    labels: Sequence[Label]  # those that have names

    @classmethod
    def read(cls, file: str, names: Sequence[tuple[int, str]]) -> "LabelMap":
        """`names`, by value, take the place of any that the file has."""
        image = read_image(Path(file))
        segments = _slicer_segments(image, file)
        count = image.GetNumberOfComponentsPerPixel()
        if count > 1 and not segments:
            raise not_one_volume(Path(file), image)
        layers = [sitk.VectorIndexSelectionCast(image, index) for index in range(count)] if count > 1 else [image]
        for layer in layers:
            if _has_fractions(sitk.GetArrayViewFromImage(layer)):
                raise interpolated(file)
        return cls(file, layers, [Label(*pair) for pair in names] or segments)

    def only(self, labels: Collection[Label]) -> list[sitk.Image]:
        """Each layer that holds any of them, with all else zero."""
        images = []
        for index, layer in enumerate(self.layers):
            if wanted := [label.value for label in labels if label.layer == index]:
                values = sitk.GetArrayViewFromImage(layer)
                images.append(like(layer, np.where(np.isin(np.rint(values), wanted), values, 0)))
        return images


def interpolated(file: str) -> ImageError:
    return ImageError(
        f"the labels of {file} fade or nest at their edges, as after linear resampling; resample it with nearest "
        "neighbours, or name the right labels in [data.structures]"
    )


def organ_fades(values: Floats) -> bool:
    """Whether an organ labelled 255, or so, has only a rim of lower values. Its zones would be thicker."""
    if not np.nanmax(values) > MAX_ZONE_LABEL:
        return False
    return _is_rim(np.rint(values[Box.around(values > 0.5).slices]))


def lesions_fade(labels: Floats) -> bool:
    """Whether a lesion has a rim or a wrapping of lower labels, each of which would pass for a lesion."""
    pieces, _ = ndimage.label(labels > 0, np.ones((3, 3, 3)))
    for number, box in enumerate(ndimage.find_objects(pieces), 1):
        piece = np.pad(np.where(pieces[box] == number, labels[box], 0), 1)
        if _is_rim(piece) or _is_wrapped(piece == piece.max(), piece > 0):
            return True
    return False


def _is_rim(labels: Floats) -> bool:
    """Whether nearly all that is below the top label is next to a higher one."""
    lower = (labels > 0) & (labels < labels.max())
    return bool(lower.any() and (ndimage.maximum_filter(labels, 3) > labels)[lower].mean() >= RIM_SHARE)


def _is_wrapped(core: NDArray[np.bool_], drawn: NDArray[np.bool_]) -> bool:
    """Whether, along some axis, `core` is drawn beyond at both ends nearly everywhere."""
    for axis in range(3):
        beside = (np.roll(core, 1, axis) | np.roll(core, -1, axis)) & ~core
        if drawn[beside].mean() >= RIM_SHARE:
            return True
    return False


def _has_fractions(values: Floats) -> bool:
    """Probabilities, which end at 1, do not count."""
    if not np.fmax.reduce(values, axis=None) > MAX_PROBABILITY:
        return False
    drawn = values[values > 0]
    return bool((np.abs(drawn - np.rint(drawn)) > WHOLE_TOLERANCE).any())


def _slicer_segments(image: sitk.Image, file: str) -> list[Label]:
    """Before version 4.11, Slicer gave each segment a layer of its own, and wrote neither that nor its label."""
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    segments = []
    for index in itertools.takewhile(lambda index: f"Segment{index}_Name" in fields, itertools.count()):
        value = fields.get(f"Segment{index}_LabelValue")
        layer = fields.get(f"Segment{index}_Layer", "0" if value else str(index))
        if not ((value or "1").isdecimal() and layer.isdecimal()):
            raise ImageError(f"the segments of {file} are damaged; save it again")
        segments.append(Label(int(value or 1), fields[f"Segment{index}_Name"], int(layer)))
    return segments

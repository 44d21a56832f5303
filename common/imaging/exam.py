"""One patient's images, each read when it is first needed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk

from common.errors import Absent, ImageError
from common.imaging import loading, preprocessing
from common.imaging.bias_field import log_bias
from common.imaging.grid import OrganName
from common.imaging.lesion_masks import load_lesions
from common.imaging.separable import Floats
from common.imaging.sources import IMAGE_NAMES, ImageKey, MaskSource, ScanSource
from common.imaging.structures import load_organ

MIN_LESION_IN_ADC = 0.8


class Exam:
    def __init__(
        self,
        t2: ScanSource,
        sources: Mapping[ImageKey, ScanSource | MaskSource | ImageError],
        remember: Callable[[Callable[[], Floats]], Floats] = lambda fit: fit(),
    ) -> None:
        """An error in `sources` is raised when that image is needed. `remember` may give the bias correction from a
        cache in place of fitting it."""
        self._t2, self._sources, self._remember = t2, sources, remember
        self.masks: dict[OrganName, sitk.Image] = {}  # those that have been read, or that a model has made
        self.radiomics: dict[ImageKey, Floats] = {}  # of its largest lesion, once computed

    @cached_property
    def original(self) -> sitk.Image:
        with about("t2"):
            return loading.load_scan(self._t2)

    @cached_property
    def scan(self) -> sitk.Image:
        """In LAS order."""
        return preprocessing.orient(self.original)

    @property
    def spacing_mm_zyx(self) -> Floats:
        return np.array(self.scan.GetSpacing()[::-1])

    @cached_property
    def correction(self) -> Floats:
        def fit() -> Floats:
            scan = self.scan
            with about("t2"):
                preprocessing.require_contrast(scan)
                return preprocessing.fit_correction(scan)

        return self._remember(fit)

    @cached_property
    def corrected(self) -> Floats:
        values = sitk.GetArrayViewFromImage(self.scan)
        return np.asarray(values * np.exp(-log_bias(self.correction, values.shape)))

    def organ(self, organ: OrganName) -> sitk.Image:
        if organ not in self.masks:
            scan = self.scan
            with about(organ):
                self.masks[organ] = load_organ(self._source(organ), scan, self._t2.frame_of_reference)
        return self.masks[organ]

    def has(self, organ: OrganName) -> bool:
        """Whether anything is drawn for it, sound or not."""
        try:
            return bool(np.nanmax(sitk.GetArrayViewFromImage(self.organ(organ))) > 0)
        except ImageError as error:
            return not isinstance(error, Absent)

    @cached_property
    def lesions(self) -> sitk.Image:
        """On the grid of `scan`, numbered from the largest."""
        scan = self.scan
        with about("lesion"):
            lesions = load_lesions(self._source("lesion"), scan, self._t2.frame_of_reference).numbered
            if not sitk.GetArrayViewFromImage(lesions).any():
                raise ImageError("it is empty")
            return lesions

    @cached_property
    def adc(self) -> sitk.Image:
        """On its own grid."""
        with about("adc"):
            return loading.load_adc(self._source("adc"))

    @cached_property
    def aligned_adc(self) -> sitk.Image:
        """On the grid of `scan`, by the two headers alone. It must cover the lesions."""
        adc, lesions = self.adc, sitk.GetArrayViewFromImage(self.lesions) > 0
        covered = loading.on_grid_of(self.scan, loading.like(adc, np.ones(adc.GetSize()[::-1], np.uint8)))
        if (share := covered[lesions].mean()) < MIN_LESION_IN_ADC:
            raise ImageError(f"ADC: it covers only {share:.0%} of the lesions; check that it is from the T2's exam")
        aligned: sitk.Image = sitk.Resample(
            adc, self.scan, sitk.Transform(), sitk.sitkLinear, 0, sitk.sitkFloat32, True
        )
        return aligned

    def in_own_geometry(self, image: sitk.Image) -> sitk.Image:
        """On the grid of the scan as it was stored, so that any viewer overlays the two."""
        resampled: sitk.Image = sitk.Resample(image, self.original, sitk.Transform(), sitk.sitkNearestNeighbor)
        return resampled

    def _source(self, key: ImageKey) -> Any:
        if isinstance(source := self._sources.get(key, Absent("there is none")), ImageError):
            raise source
        return source


@contextmanager
def about(image: ImageKey) -> Iterator[None]:
    """Names the image in an error, unless one is named already."""
    try:
        yield
    except ImageError as error:
        if str(error).startswith(tuple(f"{name}: " for name in IMAGE_NAMES.values())):
            raise
        raise type(error)(f"{IMAGE_NAMES[image]}: {error}") from error

"""What a task has a site compute from each exam. Nothing heavy is imported until one is made."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from common.imaging.grid import Grid
from common.imaging.sources import ImageKey
from common.storage import Arrays

if TYPE_CHECKING:
    from common.imaging.exam import Exam


@dataclass(frozen=True)
class Recipe(ABC):
    """Its `repr` names it in the cache, so its fields must be all that its arrays depend on."""

    @property
    @abstractmethod
    def images(self) -> tuple[ImageKey, ...]:
        """Those that it needs beside the T2."""

    @property
    def optional_images(self) -> tuple[ImageKey, ...]:
        return ()

    @abstractmethod
    def make(self, exam: "Exam") -> Arrays:
        """Raises `ImageError` for an exam that cannot be used."""


@dataclass(frozen=True)
class OrganCutout(Recipe):
    """The fields of a `Cutout`, and the exam's `measures`."""

    grid: Grid

    @property
    def images(self) -> tuple[ImageKey, ...]:
        return (self.grid.organ,)

    def make(self, exam: "Exam") -> Arrays:
        from common.imaging import masks, preprocessing
        from common.imaging.exam import about
        from common.imaging.measures import measures

        correction, mask = exam.correction, exam.organ(self.grid.organ)
        with about(self.grid.organ):
            cutout = preprocessing.cut_out(exam.scan, correction, mask, self.grid)
            volume = masks.cleaned(mask, self.grid.organ).mm3
        return {**vars(cutout), "measures": measures(exam.spacing_mm_zyx, cutout.landmarks, volume)}


@dataclass(frozen=True)
class WholeScan(Recipe):
    """For segmentation. When `contoured` it has a mask of the gland, and one of the vesicles if there is any."""

    contoured: bool

    @property
    def images(self) -> tuple[ImageKey, ...]:
        return ("prostate",) if self.contoured else ()

    @property
    def optional_images(self) -> tuple[ImageKey, ...]:
        return ("seminal_vesicle",) if self.contoured else ()

    def make(self, exam: "Exam") -> Arrays:
        from common.imaging.whole_scan import contours, normalised

        scan = normalised(exam)
        return scan | (contours(exam, scan["landmarks"]) if self.contoured else {})

"""The grid on which a network sees an organ."""

from dataclasses import dataclass
from typing import Literal

from common.imaging.box import Shape

OrganName = Literal["prostate", "seminal_vesicle"]
Spacing = tuple[float, float, float]

PUBLISHED_SPACING_MM_ZYX: Spacing = (1.0, 0.5, 0.5)
EXTENT_MM_ZYX: dict[OrganName, Spacing] = {"prostate": (60, 100, 100), "seminal_vesicle": (50, 100, 100)}


@dataclass(frozen=True)
class Grid:
    organ: OrganName
    spacing_mm_zyx: Spacing = PUBLISHED_SPACING_MM_ZYX
    margin_mm: float = 5.0

    @property
    def organ_name(self) -> str:
        return self.organ.replace("_", " ")

    @property
    def shape(self) -> Shape:
        """The published field of view at this spacing."""
        return tuple(round(e / s) for e, s in zip(EXTENT_MM_ZYX[self.organ], self.spacing_mm_zyx, strict=True))

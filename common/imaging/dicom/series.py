"""What headers say of a series, and its frames sorted into stacks that can be volumes. It needs no DICOM library."""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from common.errors import ImageError
from common.imaging.separable import Floats

COSINE_TOLERANCE = 1e-3
GAP_TOLERANCE = 0.05  # of the slice spacing
SHEAR_TOLERANCE_DEGREES = 1.0


class Series(NamedTuple):
    """Text is "" and a number 0 where the header has none."""

    kind: Literal["mr", "seg", "rtstruct", "damaged"]
    patient: str = ""
    exam: str = ""
    uid: str = ""
    frame_of_reference: str = ""
    date: str = ""
    time: str = ""
    number: int = 0
    description: str = ""
    image_type: str = ""
    sequence: str = ""  # the scanning sequence and its options, such as "SE FS"
    echo: int = 0
    echo_ms: float = 0
    repetition_ms: float = 0
    manufacturer: str = ""
    tesla: float = 0
    rows: int = 0
    columns: int = 0
    row_mm: float = 0
    column_mm: float = 0

    @property
    def day(self) -> datetime.date | None:
        try:
            return datetime.datetime.strptime(self.date, "%Y%m%d").date()
        except ValueError:
            return None

    @property
    def name(self) -> str:
        return f"series {self.number} ({self.description or 'no description'})"


class Frame(NamedTuple):
    file: str
    number: int = 0  # within a multi-frame file
    instance: str = ""
    position: Sequence[float] = ()  # LPS, in millimetres
    cosines: Sequence[float] = ()


Part = tuple[Series, list[Frame]]


@dataclass(frozen=True)
class Stack:
    """The parallel frames of one echo of one series."""

    series: Series
    frames: tuple[Frame, ...]

    @property
    def files(self) -> list[str]:
        return sorted({frame.file for frame in self.frames})

    @cached_property
    def normal(self) -> Floats:
        if not self.frames[0].cosines:
            return np.zeros(3)
        (a, b, c, d, e, f) = self.frames[0].cosines
        return np.array([b * f - c * e, c * d - a * f, a * e - b * d])

    def in_order(self) -> "Stack":
        """From its first slice to its last. Raises unless they make a rectangular grid."""
        where = f"{self.series.name} in {Path(self.frames[0].file).parent}"
        if not (self.series.row_mm > 0 < self.series.column_mm and all(f.position and f.cosines for f in self.frames)):
            raise ImageError(f"{where} lacks a position, orientation or pixel spacing; export it again")
        if len(self.frames) < 2:
            raise ImageError(f"{where} holds one slice, not a volume; export the whole series")
        positions = np.array([frame.position for frame in self.frames])
        order = np.argsort(positions @ self.normal)
        heights = positions[order] @ self.normal
        gaps = np.diff(heights)
        if gaps.min() <= GAP_TOLERANCE * np.median(gaps):
            raise ImageError(f"two slices of {where} lie at {heights[gaps.argmin()]:.1f} mm; remove the duplicate")
        if np.ptp(gaps) > GAP_TOLERANCE * gaps.min():
            at = gaps.argmax()
            raise ImageError(
                f"a slice is missing from {where}, between {heights[at]:.1f} and {heights[at + 1]:.1f} mm "
                f"(others are {gaps.min():.1f} mm apart); export the series again"
            )
        sideways = np.linalg.norm(np.cross(positions[order[1:]] - positions[order[0]], self.normal), axis=1)
        shear = np.degrees(np.arctan2(sideways, heights[1:] - heights[0])).max()
        if shear > SHEAR_TOLERANCE_DEGREES:
            raise ImageError(f"the slices of {where} are sheared by {shear:.1f} degrees; export them unsheared")
        return Stack(self.series, tuple(self.frames[index] for index in order))


def stacks_in(parts: Iterable[Part]) -> list[Stack]:
    """A localiser or a second echo inside a series becomes a stack of its own. A file exported twice counts once."""
    groups: dict[tuple[object, ...], list[tuple[Series, dict[object, Frame]]]] = defaultdict(list)
    for series, frames in parts:
        if series.kind == "mr":
            key = series.patient, series.uid, series.echo, round(series.echo_ms), series.image_type, series[-4:-2]
            for frame in frames:
                kept = next((kept for _, kept in groups[key] if _parallel(next(iter(kept.values())), frame)), None)
                if kept is None:
                    groups[key].append((series, kept := {}))
                kept.setdefault((frame.instance or frame.file, frame.number, *frame.position), frame)
    return [Stack(series, tuple(kept.values())) for group in groups.values() for series, kept in group]


def _parallel(one: Frame, other: Frame) -> bool:
    pairs = zip(one.cosines, other.cosines, strict=False)
    return one.cosines == other.cosines or all(abs(a - b) <= COSINE_TOLERANCE for a, b in pairs)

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
from common.imaging.placement import Placement
from common.imaging.separable import Floats

COSINE_TOLERANCE = 1e-3
GAP_TOLERANCE = 0.05  # of the slice spacing
SHEAR_TOLERANCE_DEGREES = 1.0
ECHO_TOLERANCE_MS = 2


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
    sequence: str = ""  # the scanning sequence and its options, such as "SE FS"; DW is diffusion
    echo: int = 0
    echo_ms: float = 0
    repetition_ms: float = 0
    manufacturer: str = ""
    tesla: float = 0
    b_value: float = 0  # in s/mm2
    inverted: bool = False  # MONOCHROME1, in which the lowest value is white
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

    @property
    def placement(self) -> Placement:
        """Of a stack that is in order."""
        series, first = self.series, self.frames[0]
        across, down = np.reshape(first.cosines, (2, 3))
        slice_mm = np.subtract(self.frames[-1].position, first.position) @ self.normal / (len(self.frames) - 1)
        steps = np.transpose([across * series.column_mm, down * series.row_mm, self.normal * slice_mm])
        return Placement(np.array(first.position), steps, (series.columns, series.rows, len(self.frames)))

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
    by_series: dict[tuple[str, str], list[Part]] = defaultdict(list)
    for series, frames in parts:
        if series.kind == "mr":
            by_series[series.patient, series.uid].append((series, frames))
    return [stack for own in by_series.values() for stack in _rejoined(_split(own))]


def _split(parts: Sequence[Part]) -> list[Stack]:
    """One series, by echo, image type, size and plane. All of it is diffusion if any frame is, its b=0 images too."""
    b_value = max(series.b_value for series, _ in parts)
    groups: dict[tuple[object, ...], list[tuple[Series, dict[object, Frame]]]] = defaultdict(list)
    for series, frames in parts:
        planes = groups[series.echo, round(series.echo_ms), series.image_type, series.rows, series.columns]
        for frame in frames:
            kept = next((kept for _, kept in planes if _parallel(next(iter(kept.values())), frame)), None)
            if kept is None:
                kept = {}
                planes.append((series._replace(b_value=b_value), kept))
            kept.setdefault((frame.instance or frame.file, frame.number, *frame.position), frame)
    return [Stack(series, tuple(kept.values())) for planes in groups.values() for series, kept in planes]


def _rejoined(stacks: Sequence[Stack]) -> list[Stack]:
    """Slices whose headers are a little odd go back among the others, if they complete one regular grid."""
    waiting = sorted(stacks, key=lambda stack: -len(stack.frames))
    joined = []
    while waiting:
        main = waiting.pop(0)
        strays = [other for other in waiting if _could_complete(main, other)]
        whole = Stack(main.series, tuple(frame for stack in (main, *strays) for frame in stack.frames))
        if strays and _is_regular(whole):
            waiting = [other for other in waiting if other not in strays]
            main = whole
        joined.append(main)
    return joined


def _could_complete(main: Stack, other: Stack) -> bool:
    ours, theirs = main.series, other.series
    taken = {tuple(frame.position) for frame in main.frames}
    return (
        (ours.rows, ours.columns) == (theirs.rows, theirs.columns)
        and (abs(ours.echo_ms - theirs.echo_ms) <= ECHO_TOLERANCE_MS or not theirs.echo_ms)
        and "LOCALIZER" not in theirs.image_type
        and _parallel(main.frames[0], other.frames[0])
        and not any(tuple(frame.position) in taken for frame in other.frames)
    )


def _is_regular(stack: Stack) -> bool:
    try:
        stack.in_order()
    except ImageError:
        return False
    return True


def _parallel(one: Frame, other: Frame) -> bool:
    pairs = zip(one.cosines, other.cosines, strict=False)
    return one.cosines == other.cosines or all(abs(a - b) <= COSINE_TOLERANCE for a, b in pairs)

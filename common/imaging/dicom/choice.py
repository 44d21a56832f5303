"""Pick a patient's exam, and its axial T2 and its ADC, from headers and never from folder names."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from common.errors import ImageError
from common.imaging.dicom import contrast
from common.imaging.dicom.series import Series, Stack

MAX_TILT_DEGREES = 45
MIN_SLICES = 8
MIN_T2_ECHO_MS, MIN_T2_REPETITION_MS = 60, 900
MAX_PROSTATE_FIELD_MM = 280  # A wider view is of the whole pelvis.
MIN_3D_SLICES = 48


@dataclass(frozen=True)
class Choice:
    stack: Stack
    notes: tuple[str, ...] = ()  # what was chosen among, for the admin to confirm


def choose_t2(stacks: Sequence[Stack], treated: date | None, mri_date: date | None, override: str | None) -> Choice:
    """`override` is a series' number or UID. It still has to be from before the treatment."""
    if override is not None:
        candidates = _named(stacks, override, "t2_series")
    elif not (candidates := [stack for stack in stacks if _is_t2(stack)] or _lone_unknown(stacks)):
        raise ImageError(
            f"no axial T2 among {_listed(stacks)}; export it, or name its number under [data.t2_series] in the config"
        )
    candidates, notes = _one_exam(candidates, treated, mri_date)
    best = max(candidates, key=_t2_rank)
    if others := [stack for stack in candidates if stack.series.uid != best.series.uid]:
        notes.append(f"chose {best.series.name} over {_listed(others)}; [data.t2_series] overrides that")
    if override is None and not _is_t2(best):
        notes.append(f"the headers of {best.series.name} do not say that it is T2; look at its picture")
    return Choice(best.in_order(), tuple(notes))


def choose_adc(stacks: Sequence[Stack], t2: Series | None, override: str | None) -> Choice:
    """From the T2's own exam."""
    stacks = [stack for stack in stacks if t2 is None or stack.series.exam == t2.exam]
    candidates = _named(stacks, override, "adc_series") if override is not None else list(filter(is_adc, stacks))
    if not candidates:
        raise ImageError("the exam has no ADC map; export it, or name its number under [data.adc_series] in the config")
    if len({stack.series.exam for stack in candidates}) > 1:
        raise ImageError("several exams have an ADC map; narrow the path, or name one under [data.adc_series]")
    best = max(candidates, key=_adc_rank)
    notes = []
    if others := [stack for stack in candidates if stack.series.uid != best.series.uid]:
        notes.append(f"chose the ADC {best.series.name} over {_listed(others)}; [data.adc_series] overrides that")
    if override is None and contrast.is_high_b(best.series):
        notes.append(f"{best.series.name} has a high b-value; confirm that it is the ADC map and no diffusion image")
    return Choice(best.in_order(), tuple(notes))


def _is_axial(stack: Stack) -> bool:
    return bool(abs(stack.normal[2]) >= math.cos(math.radians(MAX_TILT_DEGREES)))


def _could_be_t2(stack: Stack) -> bool:
    """Whether nothing in the headers speaks against it. A 3D sequence can be cut axially whatever its plane."""
    series = stack.series
    return (
        (_is_axial(stack) or len(stack.frames) >= MIN_3D_SLICES)
        and not (0 < series.echo_ms < MIN_T2_ECHO_MS or 0 < series.repetition_ms < MIN_T2_REPETITION_MS)
        and not (contrast.is_diffusion(series) or contrast.says_localiser(series) or contrast.is_other_contrast(series))
    )


def _is_t2(stack: Stack) -> bool:
    return (
        _could_be_t2(stack)
        and len(stack.frames) >= MIN_SLICES
        and (stack.series.echo_ms > 0 or contrast.says_t2(stack.series))
    )


def _lone_unknown(stacks: Sequence[Stack]) -> list[Stack]:
    """De-identification can strip the headers bare. A series that is alone was then put there as the T2."""
    return list(stacks) if len(stacks) == 1 and _could_be_t2(stacks[0].in_order()) else []


def _t2_rank(stack: Stack) -> tuple[object, ...]:
    series = stack.series
    return (
        len(stack.frames) >= MIN_SLICES,
        not (contrast.says_fat_suppressed(series) or "FS" in series.sequence.split()),
        _is_axial(stack),
        not contrast.says_single_shot(series),
        min(series.rows * series.row_mm, series.columns * series.column_mm) <= MAX_PROSTATE_FIELD_MM,
        "DERIVED" not in series.image_type,
        len(stack.frames) < MIN_3D_SLICES,
        _latest(stack),  # A repeat is usually made because the first had motion.
        series.echo_ms,
    )


def is_adc(stack: Stack) -> bool:
    return contrast.is_adc_map(stack.series)


def _adc_rank(stack: Stack) -> tuple[object, ...]:
    return (
        _is_axial(stack),
        len(stack.frames) >= MIN_SLICES,
        contrast.is_typed_adc(stack.series),
        not contrast.is_high_b(stack.series),
        _latest(stack),
    )


def _latest(stack: Stack) -> tuple[str, int, str]:
    return stack.series.time, stack.series.number, stack.series.uid


def _named(stacks: Sequence[Stack], name: str, table: str) -> list[Stack]:
    if not (named := [stack for stack in stacks if name in (stack.series.uid, str(stack.series.number))]):
        raise ImageError(f"there is no series {name}, which [data.{table}] names, among {_listed(stacks)}")
    return named


def _one_exam(
    candidates: Sequence[Stack], treated: date | None, mri_date: date | None
) -> tuple[list[Stack], list[str]]:
    """The last exam before the treatment, unless the table dates the one that it means."""
    exams: dict[tuple[date | None, str], list[Stack]] = defaultdict(list)
    for stack in candidates:
        exams[stack.series.day, stack.series.exam if stack.series.day is None else ""].append(stack)
    days = sorted(day for day, _ in exams if day)
    if treated and days and days[0] > treated:
        raise ImageError(
            f"its first exam, of {days[0]}, is after its treatment on {treated}; export an earlier one, "
            "or set scan_dates_shifted = true in [data] if de-identification moved the dates"
        )
    if mri_date and (mri_date in days or len(exams) == 1):
        differs = (
            [f"the table's mri_date is used, but the scan says {days[0]}"] if days and mri_date not in days else []
        )
        return exams.get((mri_date, ""), list(candidates)), differs
    if len(exams) > 1 and (mri_date or len(days) < len(exams)):
        why = "none is of the table's mri_date" if mri_date else "their order is unknown, since one has no date"
        raise ImageError(f"{len(exams)} exams have a T2, and {why}; name the series' UID under [data.t2_series]")
    if not days:
        return list(candidates), ["the scan has no date, so it may be from after the treatment"] if treated else []
    if treated is None:
        note = f"{len(days)} exams and no treatment_date, so their order to it is unknown; took the first, of {days[0]}"
        return exams[days[0], ""], [note] if days[1:] else []
    before = [day for day in days if day <= treated]
    return exams[before[-1], ""], [f"took the exam of {before[-1]}, the last of {len(days)} before treatment"] * (
        len(days) > 1
    )


def _listed(stacks: Sequence[Stack], most: int = 6) -> str:
    names = list(dict.fromkeys(stack.series.name for stack in sorted(stacks, key=lambda stack: stack.series.number)))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "") or "no series"

"""Settle which files are each patient's T2, ADC and masks. Only headers are read."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, get_args

from client.config import Data, SiteConfig
from client.exports import Export, Holdings, OwnFolders, Roster, listed, open_export
from client.index import Index
from client.ownership import misplaced_masks
from common.clinical.cells import vendor
from common.clinical.patient import Patient, unpadded
from common.clinical.table import Table
from common.errors import Absent, ImageError, UserError
from common.imaging.dicom.choice import Choice, choose_adc, choose_t2
from common.imaging.dicom.series import Series, Stack, stacks_in
from common.imaging.sources import ImageKey, MaskKind, MaskSource, ScanSource, config_key, nnunet_labels
from common.protocol.questions import MaskOrigin

MASK_KINDS: tuple[MaskKind, ...] = get_args(MaskKind)
T = TypeVar("T")


class Absence(str):
    """The reason for an image of which there is no trace."""


@dataclass(frozen=True)
class Located:
    """A string stands for the reason that there is no source. `patient` has gained what the T2's headers say."""

    patient: Patient
    t2: ScanSource | str
    adc: ScanSource | str | None = None
    masks: Mapping[MaskKind, MaskSource | str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    origins: Mapping[MaskKind, MaskOrigin] = field(default_factory=dict)  # of the masks that a model made

    def source(self, image: ImageKey) -> ScanSource | MaskSource | str:
        found = self.t2 if image == "t2" else self.adc if image == "adc" else self.masks.get(image)
        return found or Absence(f"the site has none; set {config_key(image)} in [data]")


def locate(
    config: SiteConfig, table: Table, keys: Collection[str], own_folders: bool = False
) -> tuple[dict[str, Located], list[str]]:
    """`keys` are those of the config's paths to look at, beside t2. Also returns remarks on whole folders.

    With `own_folders`, each path holds one patient's files, though it does not name the patient.
    """
    data, index = config.data, Index(config.state / "cache")
    patterns = {key: getattr(data, key) for key in ("t2", *keys)}
    if missing := [key for key, pattern in patterns.items() if pattern is None]:
        raise UserError(
            f"{config.name}: the study needs images that the config does not name; set {missing[0]} in [data]."
        )
    patients = [patient.id for patient in table.patients]
    repeats = {patient.id: patient.repeat_of for patient in table.patients if patient.repeat_of}
    roster = Roster(patients, {*patients, *table.left_out}, repeats)
    opener = OwnFolders if own_folders else open_export
    exports = {pattern: opener(pattern, roster, index) for pattern in dict.fromkeys(patterns.values())}
    index.fill(config.name)
    locator = _Locator(data, {key: exports[pattern] for key, pattern in patterns.items()})
    located = {patient.id: locator.locate(patient) for patient in table.patients}
    scans = {patient: one.t2 for patient, one in located.items() if isinstance(one.t2, ScanSource)}
    for patient, kind, reason in misplaced_masks(scans, {patient: located[patient].masks for patient in scans}, index):
        located[patient] = replace(located[patient], masks={**located[patient].masks, kind: reason})
    remarks = [remark for export in exports.values() for remark in export.remarks()]
    if not own_folders and (strays := _without_rows(exports[patterns["t2"]], located.values(), config)):
        remarks.append(f"Scans with no row in the table: {listed(strays)}")
    return located, remarks


def _without_rows(t2: Export, located: Iterable[Located], config: SiteConfig) -> list[str]:
    """Masks, and the site's own state, may lie beside the scans."""
    sources = (source for one in located for source in (one.adc, *one.masks.values()))
    in_use = {str(config.state), *(s.files[0] for s in sources if isinstance(s, ScanSource | MaskSource))}
    unclaimed = t2.unclaimed()
    if unclaimed:
        in_use |= {str(folder) for path in in_use for folder in Path(path).parents}
    return [path for path in unclaimed if path not in in_use]


class _Locator:
    def __init__(self, data: Data, exports: Mapping[str, Export]) -> None:
        self._data = data
        self._exports = exports
        self._label_names = functools.cache(nnunet_labels)

    def locate(self, patient: Patient) -> Located:
        data, notes = self._data, list[str]()
        holdings = functools.cache(lambda export: _of_chosen_exam(export.of(patient.id), patient))

        def scan(key: str, choose: Callable[[Sequence[Stack]], Choice]) -> ScanSource:
            source, remarks = _scan(holdings(self._exports[key]), choose)
            notes.extend(remarks)
            return source

        def pick_t2(stacks: Sequence[Stack]) -> Choice:
            treated = None if data.scan_dates_shifted else patient.treatment_date
            return choose_t2(stacks, treated, patient.mri_date, _override(data.t2_series, patient))

        t2 = _or_reason(lambda: scan("t2", pick_t2))
        series = t2.stack.series if isinstance(t2, ScanSource) and t2.stack else None
        if series:
            patient = replace(
                patient,
                mri_date=patient.mri_date or (None if data.scan_dates_shifted else series.day),
                vendor=vendor(series.manufacturer) or patient.vendor,
                field_strength_tesla=round(series.tesla, 1) or patient.field_strength_tesla,
            )
        if patient.mri_date and patient.treatment_date and patient.mri_date > patient.treatment_date:
            t2 = f"its MRI of {patient.mri_date} is after its treatment on {patient.treatment_date}; use an earlier one"

        def pick_adc(stacks: Sequence[Stack]) -> Choice:
            return choose_adc(stacks, series, _override(data.adc_series, patient))

        # It is the T2 that settles which exam counts.
        adc = _or_reason(lambda: scan("adc", pick_adc)) if "adc" in self._exports and not isinstance(t2, str) else None
        masks = {
            kind: _or_reason(lambda: self._mask(kind, holdings(export)))  # noqa: B023
            for kind in MASK_KINDS
            if (export := self._exports.get(f"{kind}_mask"))
        }
        foreign = set()
        for export in self._exports.values():
            with suppress(ImageError):
                foreign |= {series.patient for series in holdings(export).foreign}
        if foreign and not isinstance(t2, str):
            notes.append(f"files with another patient's PatientID ({listed(sorted(foreign))}) were passed over")
        return Located(patient, t2, adc, masks, notes)

    def _mask(self, kind: MaskKind, holdings: Holdings) -> MaskSource:
        selection = self._data.structures.get(kind, ())
        if holdings.images:
            path = getattr(self._data, f"{kind}_mask")
            sharing = [other for other in MASK_KINDS if getattr(self._data, f"{other}_mask") == path]
            lesions = self._data.structures.get("lesion", ()) if kind == "prostate" else ()
            # Under another path, the lesions' labels mean nothing in this file.
            elsewhere = self._data.lesion_mask not in (None, path)
            return MaskSource(
                kind,
                tuple(holdings.images),
                selection,
                self._label_names(Path(holdings.images[0]).parent),
                shared=len(sharing) > 1,
                lesion_selection=() if elsewhere else tuple(item for item in lesions if item not in selection),
            )
        if not (files := holdings.files("seg", "rtstruct")):
            _require_undamaged(holdings.files("damaged"))
            _require_own([series for series in holdings.foreign if series.kind != "mr"])
            raise Absent("there is no NIfTI, MHA, NRRD, SEG or RTSTRUCT file; export it, or correct the path")
        return MaskSource(kind, tuple(files), selection)


def _scan(holdings: Holdings, choose: Callable[[Sequence[Stack]], Choice]) -> tuple[ScanSource, Sequence[str]]:
    damaged = holdings.files("damaged")
    if stacks := stacks_in(holdings.parts):
        try:
            choice = choose(stacks)
        except ImageError:
            _require_undamaged(damaged)  # It may be the missing slice.
            raise
        # It may be the first or last slice, whose loss leaves no gap.
        folders = {Path(file).parent for file in choice.stack.files} if damaged else set()
        _require_undamaged([file for file in damaged if Path(file).parent in folders])
        return ScanSource(stack=choice.stack), [
            *choice.notes,
            *(f"{file} is damaged, and was passed over" for file in damaged[:3]),
        ]
    if len(holdings.images) > 1:
        names = ", ".join(Path(file).name for file in holdings.images[:3])
        raise ImageError(f"{len(holdings.images)} image files match ({names}); make the path match one")
    if not holdings.images:
        _require_undamaged(damaged)
        _require_own(holdings.foreign)
        raise ImageError("there is no NIfTI, MHA, NRRD or DICOM MR image; export it, or correct the path")
    return ScanSource(holdings.images[0]), ()


def _require_undamaged(damaged: Sequence[str]) -> None:
    if damaged:
        raise ImageError(f"{damaged[0]} is damaged or unreadable; export it again, or delete it if it is no slice")


def _require_own(foreign: Sequence[Series]) -> None:
    if foreign:
        raise ImageError(
            f"its files have the PatientID of {foreign[0].patient}, another patient of the table; export its own"
        )


def _override(by_patient: Mapping[str, str], patient: Patient) -> str | None:
    return by_patient.get(patient.id) or by_patient.get(unpadded(patient.id))


def _of_chosen_exam(holdings: Holdings, patient: Patient) -> Holdings:
    """DICOM exams are told apart by their dates, but image files only by their names."""
    return replace(holdings, images=[file for file in holdings.images if not patient.names_other_exam(file)])


def _or_reason(find: Callable[[], T]) -> T | str:
    try:
        return find()
    except ImageError as error:
        return Absence(error) if isinstance(error, Absent) else str(error)

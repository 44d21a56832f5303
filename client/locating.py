"""Settle which files are each patient's T2, ADC and masks. Only headers are read."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, get_args

from client.config import Data, SiteConfig
from client.exports import Export, Holdings, OwnFolders, open_export
from client.index import Index
from common.clinical.cells import vendor
from common.clinical.patient import Patient, unpadded
from common.clinical.table import Table
from common.errors import Absent, ImageError, UserError
from common.imaging.dicom.choice import Choice, choose_adc, choose_t2
from common.imaging.dicom.series import Stack, stacks_in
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
    everyone = {*patients, *table.left_out}
    opener = OwnFolders if own_folders else open_export
    exports = {pattern: opener(pattern, patients, everyone, index) for pattern in dict.fromkeys(patterns.values())}
    index.fill(config.name)
    locator = _Locator(data, {key: exports[pattern] for key, pattern in patterns.items()})
    located = {patient.id: locator.locate(patient) for patient in table.patients}
    return located, [remark for export in exports.values() for remark in export.remarks()]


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
        return Located(patient, t2, adc, masks, notes)

    def _mask(self, kind: MaskKind, holdings: Holdings) -> MaskSource:
        selection = self._data.structures.get(kind, ())
        if holdings.images:
            shared = [getattr(self._data, f"{other}_mask") for other in MASK_KINDS].count(
                getattr(self._data, f"{kind}_mask")
            )
            return MaskSource(
                kind, tuple(holdings.images), selection, self._label_names(Path(holdings.images[0]).parent), shared > 1
            )
        if not (files := holdings.files("seg", "rtstruct")):
            _require_undamaged(holdings.files("damaged"))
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
        raise ImageError("there is no NIfTI, MHA, NRRD or DICOM MR image; export it, or correct the path")
    return ScanSource(holdings.images[0]), ()


def _require_undamaged(damaged: Sequence[str]) -> None:
    if damaged:
        raise ImageError(f"{damaged[0]} is damaged or unreadable; export it again, or delete it if it is no slice")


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

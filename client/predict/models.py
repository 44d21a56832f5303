"""The models in a folder, and what they make of one patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from client.locating import Absence, Located
from client.predict.identity import Identity, identify, input_files
from client.predict.inputs import Where
from common.clinical.patient import Patient
from common.clinical.variables import model_of, values_of, variable
from common.errors import Absent, ImageError, UserError
from common.imaging.grid import OrganName
from common.imaging.separable import Floats
from common.imaging.sources import IMAGE_NAMES
from common.protocol.registry import ANALYSES, analysis_type, task_type
from common.storage import read_json
from common.tasks.lineage import Lineage
from common.tasks.model_files import INFO
from common.tasks.scorer import Scorer

if TYPE_CHECKING:
    import SimpleITK as sitk

    from common.imaging.exam import Exam

RISKS = ("nccn", "nccn_imaging_group", "capra", "capra_imaging")


@dataclass(frozen=True)
class Prediction:
    patient: str
    probabilities: Mapping[str, float]  # by model
    calls: Mapping[str, bool]
    scores: Mapping[str, float]
    risks: Mapping[str, str]  # NCCN and CAPRA, with and without imaging, where they are known
    volumes_ml: Mapping[OrganName, float]
    mask_origins: Mapping[OrganName, str]  # supplied, reviewed or unreviewed
    warnings: Sequence[str]  # The figures may be less sound than usual.
    problems: Sequence[str]  # why a model gave none
    synthetic: bool  # whether a model learnt from synthetic patients
    # In the scan's own geometry.
    masks: Mapping[OrganName, "sitk.Image"] = field(repr=False)
    heat_maps: Mapping[str, "sitk.Image"] = field(repr=False)
    exam: "Exam | None" = field(repr=False)
    identity: Identity
    scored_at: datetime  # with the local time zone
    inputs: frozenset[Path] = field(repr=False)  # the image files that it was made from


class Models:
    def __init__(self, folder: Where, device: str = "auto") -> None:
        """`folder` is one model's, or holds several, as a run's folder does."""
        from common.models.hardware import choose_hardware

        patterns = (INFO, f"*/{INFO}", f"models/*/{INFO}")
        files = next((found for pattern in patterns if (found := sorted(Path(folder).glob(pattern)))), None)
        if files is None:
            raise UserError(f"{folder} holds no model; give a run's folder, or a model's, which has {INFO}.")
        scorers = {(scorer := _read(file)).info.name: scorer for file in files}
        if len(scorers) < len(files):
            raise UserError(f"{folder} holds two models of one name; keep one.")
        segmenters = {name for name, scorer in scorers.items() if scorer.info.kind == "segmentation"}
        order = {
            name: {*filter(None, map(model_of, s.info.uses)), *segmenters} & scorers.keys() - {name}
            for name, s in scorers.items()
        }
        self.scorers = [scorers[name] for name in TopologicalSorter(order).static_order()]
        self._folders = [file.parent for file in files]
        self._hardware = choose_hardware(device)

    def lineages(self) -> list[Lineage]:
        """The trainings that made each model."""
        return [Lineage.read(folder) for folder in self._folders]

    def predict(self, patient: Located) -> Prediction:
        """A model that cannot score the patient says why in `problems`, and the others go on."""
        exam, outputs, heat_maps = _exam(patient), dict[str, float](), {}
        warnings, problems = list(patient.notes), []
        origins: dict[Any, str] = dict(patient.origins)
        for scorer in self.scorers:
            name = scorer.info.name
            try:
                if isinstance(patient.t2, str) and scorer.info.uses_images:
                    raise ImageError(f"T2: {patient.t2}")
                finding = scorer.apply(exam, partial(_value, patient=patient.patient, outputs=outputs), self._hardware)
            except ImageError as error:
                problems.append(f"{name}: {error}")
                continue
            outputs |= finding.outputs
            origins |= dict.fromkeys(finding.predicted, "unreviewed")
            warnings += (f"{name}: {warning}" for warning in finding.warnings)
            if finding.heat_map is not None:
                heat_maps[name] = exam.in_own_geometry(finding.heat_map)
        masks, volumes = _sound_masks(exam) if exam else ({}, {})
        levels = {name: _value(name, patient.patient, outputs) for name in RISKS}

        def each_models(output: str) -> dict[str, Any]:
            return {name.removesuffix(output): value for name, value in outputs.items() if name.endswith(output)}

        return Prediction(
            patient=patient.patient.id,
            probabilities=each_models("_probability"),
            calls={name: bool(call) for name, call in each_models("_call").items()},
            scores=each_models("_score"),
            risks={name: variable(name).levels[int(level)] for name, level in levels.items() if not np.isnan(level)},
            volumes_ml=volumes,
            mask_origins={organ: origins.get(organ, "supplied") for organ in masks},
            warnings=warnings,
            problems=problems,
            synthetic=any(scorer.info.synthetic for scorer in self.scorers),
            masks=masks,
            heat_maps=heat_maps,
            exam=exam,
            identity=identify(patient),
            scored_at=datetime.now().astimezone().replace(microsecond=0),
            inputs=input_files(patient),
        )


def _read(file: Path) -> Scorer:
    kind = str(read_json(file).get("kind"))
    try:
        return (analysis_type if kind in ANALYSES else task_type)(kind).scorer(file.parent)
    except (ValueError, NotImplementedError):
        raise UserError(f"{file} is of a kind of model, {kind!r}, that this version cannot use.") from None


def _exam(patient: Located) -> Any:
    from common.imaging.exam import Exam

    if isinstance(patient.t2, str):
        return None
    advice = Absent("there is none; give one, or a segmentation model beside this one")
    sources = {key: patient.source(key) for key in IMAGE_NAMES if key != "t2"}
    lacking = {key: advice if key in get_args(OrganName) else Absent("there is none") for key in sources}
    return Exam(
        patient.t2,
        {
            k: lacking[k] if isinstance(s, Absence) else ImageError(s) if isinstance(s, str) else s
            for k, s in sources.items()
        },
    )


def _value(name: str, patient: Patient, outputs: Mapping[str, float]) -> float:
    def column(each: str) -> Floats:
        found = np.array([outputs[each]]) if each in outputs else values_of(each, [patient], column)
        return np.array([np.nan]) if found is None else found

    return float(column(name)[0])


def _sound_masks(exam: "Exam") -> tuple[dict[OrganName, Any], dict[OrganName, float]]:
    """Those that the models used, without their specks, and their volumes."""
    import SimpleITK as sitk

    from common.imaging.masks import cleaned

    masks, volumes = {}, {}
    for organ, mask in exam.masks.items():
        try:
            clean = cleaned(mask, organ)
        except ImageError:
            continue  # The model that needed it has said so.
        masks[organ] = sitk.Cast(exam.in_own_geometry(clean.image), sitk.sitkUInt8)
        volumes[organ] = round(clean.mm3 / 1000, 1)
    return masks, volumes

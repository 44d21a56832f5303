"""Who is to be scored: one exam given by its paths, or a site's cohort."""

import glob
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

from client.config import SiteConfig, config_path, read_config
from client.locating import Absence, Located, locate
from client.patients import read_patients
from client.predict.identity import SingleExam, SitePatient, printable
from common.clinical import cells, columns
from common.clinical.notation import Ambiguous, Notation
from common.clinical.patient import Patient
from common.clinical.record import to_patient
from common.clinical.table import Table
from common.errors import UserError
from common.imaging.sources import IMAGE_NAMES, config_key
from common.storage import make_private

Where = str | PathLike[str]


def single_patient(
    t2: Where,
    *,
    prostate_mask: Where | None = None,
    seminal_vesicle_mask: Where | None = None,
    adc: Where | None = None,
    lesion_mask: Where | None = None,
    clinical: Mapping[str, str | float] | None = None,
    name: str | None = None,
) -> Located:
    """Each path is an image file or a DICOM folder. `clinical` has cells by the table's column names.

    `name` is the patient's ID. Without one, the name of the path `t2` stands in for it.
    """
    given = {"t2": t2, "prostate_mask": prostate_mask, "seminal_vesicle_mask": seminal_vesicle_mask}
    given |= {"adc": adc or (t2 if Path(t2).is_dir() else None), "lesion_mask": lesion_mask}
    paths = {key: Path(path).expanduser().absolute() for key, path in given.items() if path is not None}
    if absent := [path for path in paths.values() if not path.exists()]:
        raise UserError(f"There is no {absent[0]}.")
    name_of_path = paths["t2"].name.removesuffix(".gz").rsplit(".", paths["t2"].is_file())[0]
    patient = _patient(printable(name or name_of_path), clinical or {})
    with tempfile.TemporaryDirectory() as scratch:
        config = SiteConfig.model_validate({"name": "predict", "state": scratch, "data": {"table": ""}})
        data = config.data.model_copy(update={key: glob.escape(str(path)) for key, path in paths.items()})
        # An ID in the path must not be looked for, and any one PatientID will do.
        table = Table((replace(patient, id="one"),), {})
        found = locate(config.model_copy(update={"data": data}), table, list(paths), own_folders=True)[0]["one"]
    found = replace(found, patient=replace(found.patient, id=patient.id))
    return SingleExam(**vars(found), path=paths["t2"], has_id=bool(name))


def patients_of_site(site: Where) -> tuple[SiteConfig, list[Located]]:
    """`site` is as for `--site`. A row that cannot be used is kept, with the reason in place of its scan."""
    config = read_config(config_path(str(site)))
    make_private(config.state)
    table, keys = read_patients(config), [key for key in map(config_key, IMAGE_NAMES) if getattr(config.data, key)]
    located = locate(config, table, keys)[0] if config.data.t2 else {}
    usable = [located.get(patient.id) or Located(patient, Absence("the site has none")) for patient in table.patients]
    unusable = (Located(Patient(name), why) for name, why in table.left_out.items() if name not in config.data.exclude)
    return config, [SitePatient(**vars(one), site=config.name) for one in (*usable, *unusable)]


def _patient(name: str, clinical: Mapping[str, str | float]) -> Patient:
    values = {}
    for column, cell in clinical.items():
        try:
            values[column] = (
                None if cells.is_missing(str(cell)) else columns.parse(column, str(cell).strip(), Notation())
            )
        except ValueError as error:
            raise UserError(f"{column}: {cell!r} is not {error}.") from None
        except (cells.Implausible, Ambiguous) as error:
            raise UserError(f"{column}: {cell!r} cannot be used, since {str(error).partition(';')[0]}.") from None
    patient, problems = to_patient(name, values, tuple(column for column in values if column not in columns.COLUMNS))
    if problems:
        raise UserError(f"The clinical values contradict each other: {problems[0].partition(';')[0]}.")
    return patient

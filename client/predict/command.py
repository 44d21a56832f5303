"""`client predict`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from client.locating import Located
from client.predict.folders import CSV_TABLE, withdraw, withdraw_site
from client.predict.identity import identify, input_files, printable
from client.predict.in_sample import in_sample
from client.predict.inputs import patients_of_site, single_patient
from client.predict.models import Models
from client.predict.outputs import as_row, exam_columns, save_patient
from client.predict.tables import Row, with_same_columns, withdraw_tables, write_tables
from client.predicted_masks import PredictedMasks
from common.clinical.columns import COLUMNS
from common.console import progress_bar, say
from common.errors import UserError
from common.settings import require_known


def predict_one(
    model: Path,
    t2: Path,
    paths: Mapping[str, Any],
    clinical: Mapping[str, str],
    out: Path,
    as_json: bool,
    name: str | None = None,
) -> None:
    """Score one exam. `paths`, `clinical` and `name` are as for `single_patient`."""
    withdraw_tables(out)
    patient = single_patient(t2, **paths, clinical=clinical, name=name)
    if isinstance(patient.t2, str):
        withdraw(out, identify(patient).owner, input_files(patient))
        raise UserError(f"{t2} cannot be used: {patient.t2}.")
    models = Models(model)
    try:
        require_known("column", clinical, [*COLUMNS, *(used for scorer in models.scorers for used in scorer.info.uses)])
    except ValueError as error:
        raise UserError(f"--value: {error}") from None
    _report(_score(models, [patient], out, {}), out, as_json)


def predict_site(model: Path, site: str, out: Path, as_json: bool) -> None:
    """Score every patient in a site's table."""
    withdraw_tables(out)
    config, patients = patients_of_site(site)
    models = Models(model, config.device)
    # The masks that this model made for the site keep their review.
    segmenter: Any = next((scorer for scorer in models.scorers if scorer.info.kind == "segmentation"), None)
    masks = PredictedMasks(config.state, segmenter.digest) if segmenter else PredictedMasks.latest(config.state)
    patients = [masks.fill_in(one) if masks else one for one in patients]
    learnt_from = in_sample(config, models.lineages(), [one.patient for one in patients])
    if None in learnt_from.values():
        say(
            f"A model was trained at {config.name}, which has no record of the patients that it learnt from. "
            "Where in_sample is empty, the patient may have been one of them."
        )
    # Before the first is scored, so that a call that is cut short leaves no old page among the new.
    withdraw_site(out, config.name, {file for one in patients for file in input_files(one)})
    _report(_score(models, patients, out, learnt_from), out, as_json)


def _score(models: Models, patients: Sequence[Located], out: Path, learnt_from: Mapping[str, bool | None]) -> list[Row]:
    """A row has `in_sample` only if its patient is a key of `learnt_from`."""
    rows: list[Row] = []
    with progress_bar("scoring", len(patients)) as advance:
        for patient in patients:
            found = models.predict(patient)
            row = as_row(found)
            if found.scores or (found.masks and not found.problems):
                row["page"] = str(save_patient(found, out).absolute())
            else:
                row["page"] = None
                withdraw(out, found.identity.owner, found.inputs)
            if found.patient in learnt_from:
                row["in_sample"] = learnt_from[found.patient]
            rows.append(row | exam_columns(found))
            advance()
    return rows


def _report(rows: Sequence[Row], out: Path, as_json: bool) -> None:
    notes = [printable(f"{row['patient']}: {text}") for row in rows for text in (*row["problems"], *row["warnings"])]
    scored = sum(bool(row["page"]) for row in rows)
    if not scored:
        raise UserError("\n  ".join(["Nothing could be scored.", *notes[:10]]))
    rows = with_same_columns(rows)
    write_tables(out, rows)
    for note in notes:
        say(note)
    if as_json:
        typer.echo(json.dumps({"patients": rows}))
    elif len(rows) == 1:
        for name, value in rows[0].items():
            if value is not None and not isinstance(value, list):
                typer.echo(printable(f"{name}: {round(value, 4) if isinstance(value, float) else value}"))
    else:
        typer.echo(f"Scored {scored} of {len(rows)}: {(out / CSV_TABLE).absolute()}")

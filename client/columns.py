"""A site's patients as the variables of analyses, with the outputs that a run's models have kept."""

import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from common.clinical.patient import Patient, unpadded
from common.clinical.recurrence import Outcome, outcome_of
from common.clinical.variables import FOLDS, model_of, roots, values_of
from common.imaging.separable import Floats
from common.protocol.messages import Refused
from common.protocol.rows import Rows
from common.protocol.study import Study
from common.storage import digest, read_arrays, write_arrays

SPLIT_LEVELS = {"train": 0, "validation": 0, "test": 1}
HELD_OUT = 2


class Columns:
    def __init__(self, site: str, study: Study, patients: Sequence[Patient], outputs: Path) -> None:
        self._site, self._study, self._patients, self._outputs = site, study, patients, outputs
        self._places = {patient.id: place for place, patient in enumerate(patients)}
        self._computed: dict[str, Floats] = {}

    def rows(self, plugin: str, patients: Sequence[Patient], approved: Collection[str]) -> Rows:
        """With only the variables that the admin saw for this plug-in, and its own outputs."""
        allowed = {*roots(*approved), "split", "fold"}

        @functools.cache
        def may_read(name: str) -> bool:
            return all(root in allowed or self._study.owner_of(root) == plugin for root in roots(name))

        def column(name: str) -> Floats:
            if not may_read(name):
                raise Refused("bad_request")
            return self._column(name)

        return Rows(column, np.array([self._places[patient.id] for patient in patients], np.intp))

    def keep(self, model: str, rows: Rows, outputs: Mapping[str, Floats]) -> None:
        """They outlast the run, for analyses that are added to it."""
        identifiers = [self._patients[place].id for place in rows.index]
        arrays = {name: np.asarray(values, float) for name, values in outputs.items()}
        write_arrays(self._outputs / f"{model}.safetensors", arrays, {"patients": identifiers})
        stale = [name for name in self._computed if model in map(model_of, roots(name))]
        for name in stale:
            del self._computed[name]

    def _column(self, name: str) -> Floats:
        if name not in self._computed:
            self._computed[name] = self._compute(name)
        return self._computed[name]

    def _compute(self, name: str) -> Floats:
        if self._study.owner_of(name):
            return self._kept(name)
        found = values_of(name, self._patients, self._column)
        return np.array(self._of_the_run(name), float) if found is None else found

    def _of_the_run(self, name: str) -> Sequence[object]:
        site, patients = self._site, self._patients
        match name:
            case "recurrence":
                return [outcome and outcome.event for outcome in self._outcomes]
            case "followup_days":
                return [outcome and outcome.days for outcome in self._outcomes]
            case "outcome_source":
                return [outcome and outcome.source == "columns" for outcome in self._outcomes]
            case "split":
                held_out = site in self._study.held_out_sites
                return [HELD_OUT if held_out else SPLIT_LEVELS[patient.split_at(site)] for patient in patients]
            case "fold":
                return [int(digest("fold", site, unpadded(patient.id)), 16) % FOLDS for patient in patients]
        return [None] * len(patients)  # a covariate that this site lacks

    @functools.cached_property
    def _outcomes(self) -> list[Outcome | None]:
        return [outcome_of(patient, self._study.recurrence) for patient in self._patients]

    def _kept(self, name: str) -> Floats:
        model, _, output = name.rpartition("_")
        values, path = np.full(len(self._patients), np.nan), self._outputs / f"{model}.safetensors"
        arrays, note = read_arrays(path) if path.exists() else ({}, {})
        if output in arrays:
            values[[self._places[patient] for patient in note["patients"]]] = arrays[output]
        return values

"""A site's patients as the variables of analyses, with the outputs that a run's models have kept."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from common.clinical.patient import Patient, unpadded
from common.clinical.recurrence import Outcome, outcome_of
from common.clinical.variables import FOLDS, LABEL_SOURCES, roots, values_of
from common.imaging.separable import Floats
from common.protocol.messages import Refused
from common.protocol.questions import Case, Needs
from common.protocol.rows import Rows
from common.protocol.study import Study
from common.storage import Arrays, digest, read_arrays, write_arrays

SPLIT_LEVELS = {"train": 0, "validation": 0, "test": 1}
HELD_OUT = 2


def _readable(needs: Needs) -> set[str]:
    """A label that may come from several columns brings the name of the one that it came from."""
    names = roots(*needs.variables)
    return {*names, *(LABEL_SOURCES[name] for name in names if name in LABEL_SOURCES), "split", *FOLDS}


class Columns:
    def __init__(self, site: str, study: Study, patients: Sequence[Patient], outputs: Path) -> None:
        self._site, self._study, self._outputs = site, study, outputs
        self.patients = patients
        self._places = {patient.id: place for place, patient in enumerate(patients)}
        self._computed: dict[str, Floats] = {}

    @functools.cached_property
    def everyone(self) -> Rows:
        """With the variables that the admin saw for any of the study's plug-ins."""
        allowed = set().union(*(_readable(plugin.needs()) for plugin in self._study.plugins.values()))

        def column(name: str) -> Floats:
            if not all(root in allowed or self._study.owner_of(root) for root in roots(name)):
                raise Refused("bad_request", f"the study does not list {name!r}")
            return self._column(name)

        return Rows(column, np.arange(len(self.patients)))

    def rows(self, plugin: str, cases: Sequence[Case], needs: Needs) -> Rows:
        """With only the variables that the admin saw for this plug-in, its recipe's columns, and its own outputs."""
        allowed = _readable(needs)
        places = np.array([self._places[case.patient.id] for case in cases], np.intp)

        @functools.cache
        def measured(name: str) -> Floats:
            return self._spread(places, np.array([case.arrays(name)[name] for case in cases]))

        @functools.cache
        def may_read(name: str) -> bool:
            return all(root in allowed or self._study.owner_of(root) == plugin for root in roots(name))

        def column(name: str) -> Floats:
            if needs.recipe and name in needs.recipe.columns:
                return measured(name)
            if not may_read(name):
                raise Refused("bad_request", f"the study does not list {name!r} for {plugin}")
            return self._column(name)

        return Rows(column, places)

    def keep(self, model: str, rows: Rows, outputs: Mapping[str, Floats]) -> None:
        """They outlast the run, for analyses that are added to it."""
        places, arrays = self._stored(model)
        others = ~np.isin(places, rows.index)
        arrays = {
            name: np.array([*(arrays[name][others] if others.any() else ()), *values], float)
            for name, values in outputs.items()
        }
        identifiers = [self.patients[place].id for place in (*places[others], *rows.index)]
        write_arrays(self._outputs / f"{model}.safetensors", arrays, {"patients": identifiers})
        stale = [name for name in self._computed if any(root.startswith(f"{model}_") for root in roots(name))]
        for name in stale:
            del self._computed[name]

    def _column(self, name: str) -> Floats:
        if name not in self._computed:
            self._computed[name] = self._compute(name)
        return self._computed[name]

    def _compute(self, name: str) -> Floats:
        if self._study.owner_of(name):
            return self._kept(name)
        found = values_of(name, self.patients, self._column)
        return np.array(self._of_the_run(name), float) if found is None else found

    def _of_the_run(self, name: str) -> Sequence[object]:
        site, patients = self._site, self.patients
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
            case _ if name in FOLDS:
                return [int(digest(name, site, unpadded(patient.id)), 16) % FOLDS[name] for patient in patients]
        return [None] * len(patients)  # a covariate that this site lacks

    @functools.cached_property
    def _outcomes(self) -> list[Outcome | None]:
        return [outcome_of(patient, self._study.recurrence) for patient in self.patients]

    def _kept(self, name: str) -> Floats:
        model, _, output = name.rpartition("_")
        places, arrays = self._stored(model)
        return self._spread(places, arrays.get(output, np.full(len(places), np.nan)))

    def _stored(self, model: str) -> tuple[Any, Arrays]:
        path = self._outputs / f"{model}.safetensors"
        arrays, note = read_arrays(path) if path.exists() else ({}, {"patients": []})
        return np.array([self._places[patient] for patient in note["patients"]], np.intp), arrays

    def _spread(self, places: Any, values: Floats) -> Floats:
        """Over all of the site's patients."""
        column = np.full((len(self.patients), *values.shape[1:]), np.nan)
        column[places] = values
        return column

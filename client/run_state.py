"""What a site keeps for one run."""

import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, get_args

import numpy as np

from client.cache import Cache, CachedScan
from client.cohort import Cohort
from client.columns import Columns
from client.config import SiteConfig
from client.history import History
from client.selections import Members, Selections
from common.clinical.eligibility import Exclusion, Rule
from common.clinical.patient import Patient
from common.clinical.variables import roots
from common.imaging.separable import Floats
from common.protocol.encoding import Summand
from common.protocol.messages import Refused, Request
from common.protocol.questions import Case
from common.protocol.rows import Mask, Rows, Who
from common.protocol.selection import Selection
from common.storage import Arrays, digest, read_arrays, read_json, write_arrays, write_json


@dataclass(frozen=True)
class _RunScan:
    """What is derived depends on the run's settings, so it is cached with the run and deleted with it."""

    scan: CachedScan
    cache: Cache

    def arrays(self, *names: str) -> Arrays:
        return read_arrays(self.scan.entry, *names)[0]

    def derived(self, compute: Callable[[Arrays], Arrays], *settings: object) -> Arrays:
        return self.cache.derived(self.scan, compute, *settings)


class RunState:
    def __init__(
        self,
        folder: Path,
        config: SiteConfig,
        request: Request,
        patients: Sequence[Patient],
        cohorts: Mapping[str, Cohort[CachedScan]],
        looks_back: bool,
    ) -> None:
        """Refuses unless the usable patients, their scans and the values in use are those that the run began with.

        With `looks_back`, no figure's patients may differ by only a few from those of an earlier run's.
        """
        site, study, least = config.name, request.study, config.policy.min_patients
        self.folder = folder
        self._work = folder / "work"
        cache = Cache(self._work)
        distinct = {id(cohort): cohort for cohort in cohorts.values()}
        self.columns = Columns(site, study, patients, folder / "outputs")
        cases = {
            key: [
                Case(
                    m.patient,
                    m.split,
                    m.label,
                    _RunScan(m.scan, cache) if m.scan else None,
                    mask_origin=cohort.origins.get(m.patient.id, "supplied"),
                    repeat=_RunScan(again, cache) if (again := cohort.repeats.get(m.patient.id)) else None,
                )
                for m in cohort.members
            ]
            for key, cohort in distinct.items()
        }
        self.cases = {key: cases[id(cohort)] for key, cohort in cohorts.items()}
        self._exclusions = {key: cohort.exclusions for key, cohort in cohorts.items()}
        self._splits = {key: np.array([case.split for case in own], str) for key, own in self.cases.items()}
        self._rows, fingerprints = {}, {}
        members = {
            key: digest([(m.patient.id, m.split, m.label, m.scan and m.scan.entry.name) for m in cohort.members])
            for key, cohort in distinct.items()
        }
        for key, cohort in cohorts.items():
            needs = study.plugins[key].needs()
            names = roots(*needs.variables)
            rows = self._rows[key] = self.columns.rows(key, self.cases[key], needs)
            values = rows.matrix([name for name in names if not study.owner_of(name)])
            fingerprints[digest(key, names)] = digest(members[id(cohort)], values)
        # A run of the first release has described its training patients already, so they stay as they are.
        self.predates_register = self._pin(fingerprints, site in request.joined)
        history = None
        if looks_back and least > 1 and not self.predates_register:
            history = History(config.state / "history", request.run, site, self.columns.patients, least)
        self.selections = Selections(
            site, least, Members(site, self.columns, self._population, history), history, folder
        )

    def patients_for(self, plugin: str, who: Who, among: Mask | None = None) -> tuple[Sequence[Case], Rows]:
        """`among` is over all of the site's patients."""
        if who.standing != "usable":
            return (), self._left_out(plugin, who)
        rows = self._rows[plugin]
        chosen = np.isin(self._splits[plugin], who.splits) & who.admits(rows)
        if among is not None:
            chosen &= among[rows.index]
        return list(compress(self.cases[plugin], chosen.tolist())), rows.where(chosen)

    def _left_out(self, plugin: str, who: Who) -> Rows:
        ineligible = who.standing == "ineligible"
        mine = [why for why in self._exclusions[plugin] if (why in get_args(Rule)) == ineligible]
        codes = np.array([get_args(Exclusion).index(why) for why in mine], float)

        def column(name: str) -> Floats:
            if name != "exclusion":
                raise Refused("bad_request", f"it asked for the {name!r} of patients who are left out")
            return codes

        return Rows(column, np.arange(len(codes)))

    def _population(self, selection: Selection) -> Mask:
        _, rows = self.patients_for(selection.plugin, Who(splits=selection.splits, known=selection.known))
        chosen = np.zeros(len(self.columns.patients), bool)
        chosen[rows.index] = True
        return chosen

    def _pin(self, fingerprints: Mapping[str, str], joined: bool) -> bool:
        """An analysis that is added to a finished run brings a new one. Returns whether the run predates registers."""
        path = self.folder / "cohorts.json"
        if joined and not path.exists():
            raise Refused("state_lost")
        stored: dict[str, Any] = read_json(path) if path.exists() else {"fingerprints": {}, "has_register": True}
        pinned = stored["fingerprints"]
        if any(pinned.get(key, value) != value for key, value in fingerprints.items()):
            raise Refused("data_changed")
        if fingerprints.keys() - pinned.keys():
            write_json(path, {**stored, "fingerprints": {**pinned, **fingerprints}})
        return "has_register" not in stored

    def train_once(
        self, plugin: str, network: str, request: str, train: Callable[[dict[str, Any]], Summand]
    ) -> Summand:
        """Store the reply with the memory that `train` leaves; a repeated request gets that reply again."""
        path = self._work / f"{plugin}.safetensors"
        arrays, note = read_arrays(path) if path.exists() else ({}, {})
        if note.get("request") == request:
            return Summand(arrays["statistics"], arrays["update"])
        memory = {name.removeprefix("memory."): a for name, a in arrays.items() if name.startswith("memory.")}
        if note.get("network") != network:
            memory.clear()
        del arrays
        summand = train(memory)
        kept = {f"memory.{name}": array for name, array in memory.items()}
        write_arrays(path, kept | vars(summand), {"request": request, "network": network, "id": uuid.uuid4().hex})
        return summand

    def stored_update(self, plugin: str) -> str | None:
        """A name for the update that `train_once` holds, and for no other."""
        path = self._work / f"{plugin}.safetensors"
        return str(read_arrays(path, "statistics")[1]["id"]) if path.exists() else None

    def close(self) -> None:
        shutil.rmtree(self._work, ignore_errors=True)

"""What a site keeps for one run."""

import shutil
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from client.cache import Cache, CachedScan
from client.cohort import Cohort, fingerprint
from common.imaging.box import Box
from common.imaging.separable import Floats
from common.protocol.encoding import Summand
from common.protocol.messages import Refused
from common.protocol.questions import Case
from common.storage import read_arrays, read_json, write_arrays, write_json


@dataclass(frozen=True)
class _RunScan:
    """Inputs depend on the run's landmarks, so they are cached with the run and deleted with it."""

    scan: CachedScan
    cache: Cache

    @property
    def landmarks(self) -> Floats:
        return self.scan.landmarks

    def network_input(self, standard: Floats) -> tuple[Floats, Box]:
        return self.cache.network_input(self.scan, standard)


class RunState:
    def __init__(self, folder: Path, cohorts: Mapping[str, Cohort[CachedScan]], joined: bool) -> None:
        """Refuses unless the usable patients, their labels and their scans are those that the run began with."""
        self.folder = folder
        self._work = folder / "work"
        pins, fingerprints = folder / "cohorts.json", {key: fingerprint(cohort) for key, cohort in cohorts.items()}
        if not pins.exists():
            if joined:
                raise Refused("state_lost")
            write_json(pins, {"fingerprints": fingerprints})
        elif read_json(pins)["fingerprints"] != fingerprints:
            raise Refused("data_changed")
        cache = Cache(self._work)
        self.cases = {
            key: [
                Case(m.patient, m.split, m.label, _RunScan(m.scan, cache) if m.scan else None) for m in cohort.members
            ]
            for key, cohort in cohorts.items()
        }
        self.ineligible = {
            key: [Case(patient, "held_out", failed_rule=rule) for patient, rule in cohort.ineligible]
            for key, cohort in cohorts.items()
        }

    def train_once(self, plugin: str, request: str, train: Callable[[dict[str, Any]], Summand]) -> Summand:
        """Store the reply with the memory that `train` leaves; a repeated request gets that reply again."""
        path = self._work / f"{plugin}.safetensors"
        arrays, note = read_arrays(path) if path.exists() else ({}, {})
        if note.get("request") == request:
            return Summand(arrays["statistics"], arrays["update"])
        memory = {name.removeprefix("memory."): a for name, a in arrays.items() if name.startswith("memory.")}
        del arrays
        summand = train(memory)
        kept = {f"memory.{name}": array for name, array in memory.items()}
        write_arrays(path, kept | vars(summand), {"request": request, "id": uuid.uuid4().hex})
        return summand

    def stored_update(self, plugin: str) -> str | None:
        """A name for the update that `train_once` holds, and for no other."""
        path = self._work / f"{plugin}.safetensors"
        return str(read_arrays(path, "statistics")[1]["id"]) if path.exists() else None

    def close(self) -> None:
        shutil.rmtree(self._work, ignore_errors=True)

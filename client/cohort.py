"""Which of a site's patients a plug-in can use, and why the others cannot be used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from client.cache import Cache, CachedScan, Job, Missing
from client.config import SiteConfig
from client.sources import find_files
from common.clinical.patient import Patient, Split, label_columns
from common.clinical.table import Table
from common.errors import ImageError, UserError
from common.imaging.grid import Grid
from common.parallel import on_all_cores
from common.protocol.questions import Needs
from common.storage import digest

Scans = dict[str, dict[Grid, CachedScan | str]]  # by patient: the organ, or the reason there is none
SPLIT_ORDER = ("train", "validation", "test", "held_out")


@dataclass(frozen=True)
class Member:
    patient: Patient
    split: Split
    label: bool | None
    scan: CachedScan | None


@dataclass(frozen=True)
class Cohort:
    members: Sequence[Member]
    left_out: Mapping[str, str]  # the reason, by patient

    @property
    def fingerprint(self) -> str:
        return digest([(m.patient.id, m.split, m.label, m.scan and m.scan.entry.name) for m in self.members])


def build_cohorts(config: SiteConfig, table: Table, needs: Mapping[str, Needs], held_out: bool) -> dict[str, Cohort]:
    """A cohort for each plug-in. This fills the cache, reading each scan once for all of them."""
    wanted = {
        patient.id: [n.grid for n in needs.values() if n.grid and (not n.label or _label(patient, n) is not None)]
        for patient in table.patients
    }
    scans = _prepare(config, wanted)
    splits = {p.id: "held_out" if held_out else p.split_at(config.name) for p in table.patients}
    return {key: _cohort(table, splits, scans, need) for key, need in needs.items()}


def _label(patient: Patient, needs: Needs) -> bool | None:
    return patient.label(needs.label, needs.label_source) if needs.label else None


def _cohort(table: Table, splits: Mapping[str, Split], scans: Scans, needs: Needs) -> Cohort:
    members, left_out = [], dict(table.left_out)
    owners: dict[bytes, str] = {}
    # Of two patients with one scan, the one nearer to training stays: test patients must not move a model.
    for patient in sorted(table.patients, key=lambda p: SPLIT_ORDER.index(splits[p.id])):
        label = _label(patient, needs)
        if needs.label and label is None:
            left_out[patient.id] = f"the table has no {' or '.join(label_columns(needs.label, needs.label_source))}"
            continue
        scan = scans[patient.id][needs.grid] if needs.grid else None
        if isinstance(scan, str):
            left_out[patient.id] = scan
        elif scan and owners.setdefault(scan.scan_digest, patient.id) != patient.id:
            left_out[patient.id] = f"its scan is the same as that of {owners[scan.scan_digest]}"
        else:
            members.append(Member(patient, splits[patient.id], label, scan))
    return Cohort(members, left_out)


def _prepare(config: SiteConfig, wanted: Mapping[str, Sequence[Grid]]) -> Scans:
    folder = config.state / "cache"
    scans: Scans = {patient: {} for patient in wanted}
    jobs = {}
    for patient, grids in wanted.items():
        scan: list[Path] = []
        masks = {}
        for grid in grids:
            try:
                scan = scan or find_files(_pattern(config, "t2"), patient)
                masks[grid] = find_files(_pattern(config, f"{grid.organ}_mask"), patient)
            except ImageError as error:
                scans[patient][grid] = str(error)
        try:
            scans[patient] |= Cache(folder, read_only=True).organs(Job(scan, masks))
        except Missing:
            jobs[patient] = Job(scan, masks)
    done = on_all_cores(Cache(folder).organs, list(jobs.values()), f"{config.name}: preprocessing")
    for patient, organs in zip(jobs, done, strict=True):
        scans[patient] |= organs
    return scans


def _pattern(config: SiteConfig, key: str) -> str:
    pattern: str | None = getattr(config.data, key)
    if pattern is None:
        raise UserError(f"{config.name}: the study needs images that the config does not name; set {key} in [data].")
    return pattern

"""Which of a site's patients a plug-in can use, and why the others cannot be used."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from client.cache import Cache, CachedScan, Job, Missing
from client.config import SiteConfig
from client.locating import Located, locate
from common.clinical.eligibility import Rule
from common.clinical.patient import Patient, Split, label_columns
from common.clinical.table import Table
from common.imaging.grid import Grid
from common.imaging.sources import MaskSource
from common.parallel import on_all_cores
from common.protocol.questions import Needs
from common.protocol.study import Study

SPLIT_ORDER = ("train", "validation", "test", "held_out")


class Examined(Protocol):
    @property
    def scan_digest(self) -> bytes: ...


S = TypeVar("S", bound=Examined)


@dataclass(frozen=True)
class Member(Generic[S]):
    patient: Patient
    split: Split
    label: bool | None
    scan: S | None


@dataclass(frozen=True)
class Cohort(Generic[S]):
    members: Sequence[Member[S]]
    left_out: Mapping[str, str]  # the reason, by patient
    ineligible: Sequence[tuple[Patient, Rule]]  # They are among those left out.
    is_everyone: bool  # whether it needs no label and no scan


def image_keys(config: SiteConfig, needs: Iterable[Needs], study: Study | None) -> list[str]:
    """The config's paths that these needs draw on."""
    masks = sorted({f"{need.grid.organ}_mask" for need in needs if need.grid})
    dated = study and study.eligibility and study.eligibility.max_days_mri_to_treatment is not None
    return ["t2", *masks] if masks or (dated and config.data.t2) else []


def build_cohorts(
    config: SiteConfig, table: Table, needs: Mapping[str, Needs], study: Study | None
) -> dict[str, Cohort[CachedScan]]:
    """A cohort for each plug-in. This fills the cache, reading each scan once for all of them."""
    keys = image_keys(config, needs.values(), study)
    located = locate(config, table, keys)[0] if keys else {}
    patients = [located[patient.id].patient if located else patient for patient in table.patients]
    wanted = {
        patient.id: [n.grid for n in needs.values() if n.grid and (not n.label or _label(patient, n) is not None)]
        for patient in patients
        if located and not _failed_rule(patient, study)
    }
    scans = _prepare(config, located, wanted)

    @functools.cache
    def cohort(need: Needs) -> Cohort[CachedScan]:
        return cohort_of(config, table, patients, need, study, lambda i, grid: scans[i][grid])

    return {key: cohort(need.model_copy(update={"variables": ()})) for key, need in needs.items()}


def cohort_of(
    config: SiteConfig,
    table: Table,
    patients: Sequence[Patient],
    needs: Needs,
    study: Study | None,
    scan_of: Callable[[str, Grid], S | str],
) -> Cohort[S]:
    """`scan_of` gives a patient's organ, or the reason that there is none."""
    held_out = study is not None and config.name in study.held_out_sites
    splits: dict[str, Split] = {p.id: "held_out" if held_out else p.split_at(config.name) for p in patients}
    members, left_out, ineligible = [], dict(table.left_out), []
    owners: dict[bytes, str] = {}
    # Of two patients with one scan, the one nearer to training stays: test patients must not move a model.
    for patient in sorted(patients, key=lambda p: SPLIT_ORDER.index(splits[p.id])):
        label = _label(patient, needs)
        if failed := _failed_rule(patient, study):
            ineligible.append((patient, failed[0]))
            left_out[patient.id] = f"it is not eligible, since {failed[1]}"
        elif needs.label and label is None:
            columns = label_columns(needs.label, needs.label_source)
            own = [column for column in columns if column in table.columns]
            left_out[patient.id] = f"the table has no {' or '.join(own or columns)} for it; fill that in"
        elif isinstance(scan := scan_of(patient.id, needs.grid) if needs.grid else None, str):
            left_out[patient.id] = scan
        elif scan and owners.setdefault(scan.scan_digest, patient.id) != patient.id:
            left_out[patient.id] = f"its scan is the same as that of {owners[scan.scan_digest]}; check both IDs"
        else:
            members.append(Member(patient, splits[patient.id], label, scan))
    return Cohort(members, left_out, ineligible, not (needs.label or needs.grid))


def _label(patient: Patient, needs: Needs) -> bool | None:
    return patient.label(needs.label, needs.label_source) if needs.label else None


def _failed_rule(patient: Patient, study: Study | None) -> tuple[Rule, str] | None:
    return study.eligibility.first_failed(patient, study.recurrence) if study and study.eligibility else None


def _prepare(
    config: SiteConfig, located: Mapping[str, Located], wanted: Mapping[str, Sequence[Grid]]
) -> dict[str, dict[Grid, CachedScan | str]]:
    folder = config.state / "cache"
    scans: dict[str, dict[Grid, CachedScan | str]] = {}
    jobs = {}
    for patient, grids in wanted.items():
        t2, masks = located[patient].t2, {grid: located[patient].masks[grid.organ] for grid in grids}
        if isinstance(t2, str):
            scans[patient] = dict.fromkeys(grids, f"T2: {t2}")
            continue
        scans[patient] = {grid: f"{grid.organ_name} mask: {why}" for grid, why in masks.items() if isinstance(why, str)}
        job = Job(t2, {grid: mask for grid, mask in masks.items() if isinstance(mask, MaskSource)})
        try:
            scans[patient] |= Cache(folder, read_only=True).organs(job)
        except Missing:
            jobs[patient] = job
    done = on_all_cores(Cache(folder).organs, list(jobs.values()), f"{config.name}: preprocessing")
    for patient, organs in zip(jobs, done, strict=True):
        scans[patient] |= organs
    return scans

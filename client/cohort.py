"""Which of a site's patients a plug-in can use, and why the others cannot be used."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar, get_args

from client.cache import Cache, CachedScan, Job, Prepared
from client.config import SiteConfig
from client.locating import Located, locate
from client.predicted_masks import PredictedMasks
from common.clinical.eligibility import Exclusion, Rule
from common.clinical.patient import Patient, Split, label_columns
from common.clinical.table import Table
from common.imaging.grid import OrganName
from common.imaging.recipes import Recipe
from common.imaging.sources import ImageKey, config_key
from common.protocol.questions import MaskOrigin, Needs
from common.protocol.study import Study

SPLIT_ORDER = ("train", "validation", "test", "held_out")
REPEAT = "it is a repeat scan of"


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
    exclusions: Sequence[Exclusion]  # one for each who is left out, but for repeat scans
    is_everyone: bool  # whether it needs no label and no scan
    origins: Mapping[str, MaskOrigin] = field(default_factory=dict)  # by patient, where a model made the mask
    repeats: Mapping[str, S] = field(default_factory=dict)  # by patient, a second scan


def image_keys(config: SiteConfig, needs: Iterable[Needs], study: Study | None) -> list[str]:
    """The config's paths that these needs draw on. One that it lacks is among them only if the study must have it."""
    supplied = get_args(OrganName) if study and any(task.supplies_masks for task in study.task) else ()
    keys = set()
    for need in needs:
        images: list[ImageKey] = ["t2", *need.recipe.images, *need.recipe.optional_images] if need.recipe else []
        for image in images:
            spared = need.optional or image in supplied or (need.recipe and image in need.recipe.optional_images)
            keys |= {config_key(image)} if getattr(config.data, config_key(image)) or not spared else set()
    dated = study and study.eligibility and study.eligibility.max_days_mri_to_treatment is not None
    return sorted(keys | {"t2"} if dated and config.data.t2 else keys, key=lambda key: (key != "t2", key))


def locate_for(config: SiteConfig, table: Table, needs: Iterable[Needs], study: Study | None) -> dict[str, Located]:
    keys = image_keys(config, needs, study)
    return locate(config, table, keys)[0] if "t2" in keys else {}


def patients_of(table: Table, located: Mapping[str, Located]) -> list[Patient]:
    """With what their scans' headers add to the table."""
    return [located[patient.id].patient if located else patient for patient in table.patients]


def build_cohorts(
    config: SiteConfig,
    table: Table,
    located: Mapping[str, Located],
    needs: Mapping[str, Needs],
    study: Study | None,
    predicted: PredictedMasks | None = None,
) -> dict[str, Cohort[CachedScan]]:
    """A cohort for each plug-in. This fills the cache, reading each scan once for all of them."""
    for need in needs.values():
        if need.recipe and all(getattr(config.data, config_key(image)) for image in need.recipe.images):
            need.recipe.require_installed()
    patients = patients_of(table, located)
    eligible = {p.id: located[p.id] for p in patients if located and not failed_rule(p, study)}
    # A model never learns from its own outlines, nor is it judged by them.
    filled = {key for key in needs if predicted and study and study.awaits_masks(key)}
    with_masks = {name: predicted.fill_in(one) for name, one in eligible.items()} if predicted and filled else {}
    scans = {
        fill: _prepare(
            config, with_masks if fill else eligible, [n for key, n in needs.items() if (key in filled) == fill]
        )
        for fill in (False, True)
    }

    @functools.cache
    def cohort(need: Needs, fill: bool) -> Cohort[CachedScan]:
        def scan_of(patient: str, recipe: Recipe) -> CachedScan | str:
            return scans[fill][patient][recipe] if located else "the site has no scans"

        found = cohort_of(config, table, patients, need, study, scan_of)
        if not (fill and need.recipe):
            return found
        images = need.recipe.images
        origins = {name: o for name, one in with_masks.items() for key, o in one.origins.items() if key in images}
        return replace(found, origins=origins)

    return {key: cohort(replace(need, variables=()), key in filled) for key, need in needs.items()}


def cohort_of(
    config: SiteConfig,
    table: Table,
    patients: Sequence[Patient],
    needs: Needs,
    study: Study | None,
    scan_of: Callable[[str, Recipe], S | str],
) -> Cohort[S]:
    """`scan_of` gives what a recipe makes of a patient, or the reason that there is none."""
    held_out = study is not None and config.name in study.held_out_sites
    splits: dict[str, Split] = {p.id: "held_out" if held_out else p.split_at(config.name) for p in patients}
    members, left_out, ineligible = [], dict(table.left_out), []
    exclusions: list[Exclusion] = ["row" for _ in table.left_out]
    owners: dict[bytes, str] = {}
    repeats, firsts = {}, {p.id for p in patients if not p.repeat_of}
    # Of two patients with one scan, the one nearer to training stays: test patients must not move a model.
    for patient in sorted(patients, key=lambda p: SPLIT_ORDER.index(splits[p.id])):
        label = _label(patient, needs)
        if patient.repeat_of:
            first = patient.repeat_of if patient.repeat_of in firsts else None
            scan = scan_of(patient.id, needs.recipe) if first and needs.retests and needs.recipe else None
            if first and scan and not isinstance(scan, str):
                repeats[first] = scan
            why = f"{REPEAT} {first}" if first else f"repeat_of names {patient.repeat_of!r}, no patient"
            left_out[patient.id] = scan if isinstance(scan, str) else why
        elif failed := failed_rule(patient, study):
            ineligible.append((patient, failed[0]))
            exclusions.append(failed[0])
            left_out[patient.id] = f"it is not eligible, since {failed[1]}"
        elif needs.label and label is None:
            columns = label_columns(needs.label, needs.label_source)
            own = [column for column in columns if column in table.columns]
            left_out[patient.id] = f"the table has no {' or '.join(own or columns)} for it; fill that in"
            exclusions.append("label")
        elif isinstance(scan := scan_of(patient.id, needs.recipe) if needs.recipe else None, str):
            left_out[patient.id] = scan
            exclusions.append("scan")
        elif scan and owners.setdefault(scan.scan_digest, patient.id) != patient.id:
            left_out[patient.id] = f"its scan is the same as that of {owners[scan.scan_digest]}; check both IDs"
            exclusions.append("scan")
        else:
            members.append(Member(patient, splits[patient.id], label, scan))
    return Cohort(members, left_out, ineligible, exclusions, not (needs.label or needs.recipe), repeats=repeats)


def _label(patient: Patient, needs: Needs) -> bool | None:
    return patient.label(needs.label, needs.label_source) if needs.label else None


def _is_wanted(patient: Patient, needs: Needs) -> bool:
    return needs.retests if patient.repeat_of else not needs.label or _label(patient, needs) is not None


def failed_rule(patient: Patient, study: Study | None) -> tuple[Rule, str] | None:
    rules = study.eligibility if study and not patient.repeat_of else None
    return rules.first_failed(patient, study.recurrence) if study and rules else None


def _prepare(config: SiteConfig, located: Mapping[str, Located], needs: Sequence[Needs]) -> dict[str, Prepared]:
    unusable: dict[str, Prepared] = {}
    jobs = {}
    for patient, one in located.items():
        wanted = (need.recipe for need in needs if need.recipe and _is_wanted(one.patient, need))
        recipes = list(dict.fromkeys(wanted))
        if isinstance(one.t2, str):
            unusable[patient] = dict.fromkeys(recipes, f"T2: {one.t2}")
        elif recipes:
            sources = {key: one.source(key) for recipe in recipes for key in (*recipe.images, *recipe.optional_images)}
            jobs[patient] = Job(one.t2, sources, recipes)
    return unusable | Cache(config.state / "cache").prepare_all(jobs, f"{config.name}: preprocessing")

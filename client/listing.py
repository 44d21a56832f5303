"""Tell the site's admin who is usable and who is not. This names patients, so it stays at the site."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from client.cache import CachedScan
from client.cohort import REPEAT, Cohort
from client.config import SiteConfig
from common.console import say
from common.errors import UserError
from common.protocol.study import Study
from common.storage import write_text

MAX_PRINTED = 10
ANALYSES = "analyses"
CROPPED = "the organ or its margin is larger than the grid; client check says by how much"


def required_of(study: Study, deferred: bool) -> list[str]:
    """The tasks that a site must have patients for. With `deferred`, those that wait for predicted masks too."""
    return [t.key for t in study.task if not t.needs().optional and (deferred or not study.awaits_masks(t.key))]


def list_cohorts(
    config: SiteConfig, cohorts: Mapping[str, Cohort[CachedScan]], required: Collection[str] | None
) -> None:
    """Print the counts and the problems. No required cohort may be empty; with no study, not all may be."""
    tolerant, required = required is not None, required or ()
    # All analyses have the same patients.
    cohorts = {
        ANALYSES if cohort.is_everyone and key not in required else key: cohort for key, cohort in cohorts.items()
    }
    tasks_by_problem = defaultdict(list)
    for key, cohort in cohorts.items():
        # A task that a site need have no patients for, and has none for, is no problem of each patient's.
        idle = tolerant and not cohort.members and key not in required and key != ANALYSES
        for patient, reason in () if idle else cohort.left_out.items():
            if not reason.startswith(REPEAT):
                tasks_by_problem[patient, "left out of", reason].append(key)
        for member in cohort.members:
            if member.scan and member.scan.oversized:
                tasks_by_problem[member.patient.id, "cropped for", CROPPED].append(key)
    lines = [
        f"{who} is {what} {' and '.join(keys)}: {why}" for (who, what, why), keys in sorted(tasks_by_problem.items())
    ]
    listing = config.state / "problems.txt"
    write_text(listing, "".join(f"{line}\n" for line in lines))
    if len(lines) > MAX_PRINTED:
        lines[MAX_PRINTED:] = [f"and {len(lines) - MAX_PRINTED} more, listed in {listing}"]

    empty = [key for key, cohort in cohorts.items() if not cohort.members]
    if set(empty) & set(required) or (len(empty) == len(cohorts) and not tolerant):
        heading = f"{config.name} has no usable patient for {' or '.join(empty)}."
        raise UserError("\n  ".join([heading, *(lines or [f"{config.data.table} has no rows"])]))
    for key, cohort in cohorts.items():
        splits = Counter(member.split.replace("_", " ") for member in cohort.members)
        counts = ", ".join(f"{count} {split}" for split, count in splits.items())
        counts += f"; {len(cohort.repeats)} scanned twice" if cohort.repeats else ""
        say(f"{config.name}: {len(cohort.members)} patients usable for {key}" + (f" ({counts})" if counts else ""))
    for line in lines:
        say(f"{config.name}: {line}")

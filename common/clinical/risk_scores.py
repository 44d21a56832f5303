"""Clinical risk groups and scores. Each is None where a missing value could change it."""

from collections.abc import Callable, Iterable
from itertools import product

from common.clinical.patient import Gleason, Patient

STAGES = ("T1", "T2a", "T2b", "T2c", "T3a", "T3b", "T4")
T2B, T2C, T3A, T3B = map(STAGES.index, ("T2b", "T2c", "T3a", "T3b"))
# The patterns that each grade group stands for, as far as any score tells them apart.
PATTERNS = {1: [(3, 3)], 2: [(3, 4)], 3: [(4, 3)], 4: [(4, 4), (3, 5), (5, 3)], 5: [(4, 5), (5, 4)]}
MOST_HIGH_GRADE_CORES = 4  # With more, NCCN is very high.
# The group of Hossain et al. (2025) for each sum of NCCN points and positive imaging calls.
NCCN_WITH_IMAGING = (0, 1, 2, 2, 3, 4, 4)


def nccn(patient: Patient) -> int | None:
    """From 0 (low) to 4 (very high), as Hossain et al. (2025) apply the guideline. cN1 is in none of the groups."""
    psa, grade = patient.psa, patient.grade_group
    if psa is None or not grade or patient.clinical_nodes:
        return None

    def group(stage: int, patterns: tuple[int, int], share: float, high_grade_cores: int) -> int:
        high = (stage == T3A) + (grade >= 4) + (psa > 20)
        if stage >= T3B or patterns[0] == 5 or high >= 2 or high_grade_cores > MOST_HIGH_GRADE_CORES:
            return 4
        intermediate = (stage in (T2B, T2C)) + (grade in (2, 3)) + (10 <= psa <= 20)
        if high or not intermediate:
            return 3 if high else 0
        return 2 if intermediate >= 2 or grade == 3 or share >= 0.5 else 1

    share = positive_share(patient)
    shares = (0, 1) if share is None else (share,)
    return _agreed(group, _stages(patient), _patterns(patient.gleason, grade), shares, _high_grade_counts(patient))


def capra(patient: Patient) -> int | None:
    """UCSF-CAPRA, from 0 to 10 (Cooperberg et al. 2005). T3b and T4, which it does not cover, score as T3a."""
    age, psa, share = patient.age, patient.psa, positive_share(patient)
    if age is None or psa is None or share is None or not patient.grade_group:
        return None
    fixed = (age >= 50) + sum(psa > limit for limit in (6, 10, 20, 30)) + (share >= 0.34)

    def points(stage: int, patterns: tuple[int, int]) -> int:
        return fixed + (stage >= T3A) + (3 if patterns[0] >= 4 else int(patterns[1] >= 4))

    return _agreed(points, _stages(patient), _patterns(patient.gleason, patient.grade_group))


def capra_s(patient: Patient) -> int | None:
    """From 0 to 12 (Cooperberg et al. 2011). Nodes that were not sampled count as negative."""
    psa, specimen, margin = patient.psa, patient.specimen_gleason, patient.margin
    epe, svi = patient.on_pathology("epe"), patient.on_pathology("svi")
    if psa is None or not (specimen and specimen.group) or margin is None or epe is None or svi is None:
        return None
    grade = min(specimen.group - 1, 3)
    return sum(psa > limit for limit in (6, 10, 20)) + grade + 2 * margin + 2 * svi + epe + bool(patient.nodes)


def damico(patient: Patient) -> int | None:
    """From 0 (low) to 2 (high). A PSA of exactly 10 is low."""
    psa, grade = patient.psa, patient.grade_group
    if psa is None or not grade:
        return None
    return _agreed(lambda stage: _three_tiers(psa > 10, psa, grade, stage), _stages(patient))


def eau(patient: Patient) -> int | None:
    """The 2016-17 guideline: 0 (low) to 2 (high), and 3 for locally advanced. A PSA of exactly 10 is intermediate."""
    psa, grade = patient.psa, patient.grade_group
    if patient.clinical_nodes or min(_stages(patient)) >= T3A:
        return 3
    if psa is None or not grade:
        return None
    return _agreed(lambda stage: 3 if stage >= T3A else _three_tiers(psa >= 10, psa, grade, stage), _stages(patient))


def positive_share(patient: Patient) -> float | None:
    if patient.cores_positive is None or patient.cores_total is None:
        return None
    return patient.cores_positive / patient.cores_total


def _three_tiers(raised_psa: bool, psa: float, grade: int, stage: int) -> int:
    return 2 if psa > 20 or grade >= 4 or stage >= T2C else int(raised_psa or grade >= 2 or stage == T2B)


def _stages(patient: Patient) -> list[int]:
    """Those that it may be: a bare T2 is any of three."""
    given = patient.clinical_t or ""
    return [index for index, stage in enumerate(STAGES) if stage.startswith(given) or given.startswith(stage)]


def _patterns(gleason: Gleason | None, grade: int) -> list[tuple[int, int]]:
    if gleason and gleason.primary and gleason.secondary:
        return [(gleason.primary, gleason.secondary)]
    return PATTERNS[grade]


def _high_grade_counts(patient: Patient) -> list[int]:
    """The least and the most that there may be. The rule is not applied at a site that never counts them."""
    if not patient.high_grade_cores_blank or (patient.grade_group or 0) < 4:
        return [patient.high_grade_cores or 0]
    return [1, patient.cores_positive or MOST_HIGH_GRADE_CORES + 1]


def _agreed(rule: Callable[..., int], *possibilities: Iterable[object]) -> int | None:
    answers = {rule(*values) for values in product(*possibilities)}
    return answers.pop() if len(answers) == 1 else None

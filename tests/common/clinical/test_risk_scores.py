import csv

import pytest

from common.clinical import cells
from common.clinical.patient import Patient
from common.clinical.pbcg import COEFFICIENTS, pbcg
from common.clinical.risk_scores import NCCN_WITH_IMAGING, capra, capra_s, damico, eau, nccn


def man(psa, gleason, stage="T1c", cores=(2, 12), age=65, **more):
    score, (positive, total) = cells.gleason(gleason), cores or (None, None)
    clinical = {"clinical_t": stage, "cores_positive": positive, "cores_total": total, **more}
    return Patient("a", age=age, psa=psa, gleason=score, grade_group=score.group, **clinical)


@pytest.mark.parametrize(
    ("gleason", "group"),
    {"2+3": 1, "3+3": 1, "3+4": 2, "4+3": 3, "4+4": 4, "3+5": 4, "5+3": 4, "4+5": 5, "5+4": 5, "5+5": 5}.items(),
)
def test_grade_group(gleason, group):
    assert cells.gleason(gleason).group == group


@pytest.mark.parametrize("gleason", ["7", "2+5", "5+2"])
def test_an_ambiguous_gleason_score_is_refused(gleason):
    with pytest.raises(cells.Implausible):
        cells.gleason(gleason)


@pytest.mark.parametrize(
    ("patient", "group"),
    [
        (man(9.99, "3+3", "T2a", (10, 12)), 0),
        (man(10, "3+3"), 1),
        (man(5, "3+4", cores=(5, 12)), 1),
        (man(5, "3+4", cores=(6, 12)), 2),
        (man(10, "3+4"), 2),
        (man(5, "4+3", cores=(1, 12)), 2),
        (man(20, "3+3"), 1),
        (man(20.01, "3+3"), 3),
        (man(5, "3+5"), 3),
        (man(5, "5+3"), 4),
        (man(21, "4+4"), 4),
        (man(5, "3+3", "T3a"), 3),
        (man(5, "3+3", "T3b"), 4),
        (man(5, "4+4", cores=(6, 12), high_grade_cores=4), 3),
        (man(5, "4+4", cores=(6, 12), high_grade_cores=5), 4),
        # What is missing matters only if it could change the group.
        (man(5, "3+3", "T2"), None),
        (man(5, "4+3", "T2"), 2),
        (man(5, "3+3", "T3"), None),
        (man(21, "3+3", "T3"), 4),
        (man(5, "3+4", cores=None), None),
        (man(5, "3+3", cores=None), 0),
        (man(5, "8"), None),
        (man(None, "3+3"), None),
        (man(5, "3+3", None), None),
        (man(5, "4+4", cores=(8, 12), high_grade_cores_blank=True), None),
        (man(5, "4+4", cores=None, high_grade_cores_blank=True), None),
        (man(5, "4+4", cores=(4, 12), high_grade_cores_blank=True), 3),
        (man(21, "4+4", cores=(8, 12), high_grade_cores_blank=True), 4),
        (man(5, "4+3", cores=(8, 12), high_grade_cores_blank=True), 2),
        (man(5, "4+4", cores=(8, 12)), 3),  # at a site that never counts them
        (man(5, "3+3", clinical_nodes=True), None),
        (man(5, "3+3", clinical_nodes=False), 0),
    ],
)
def test_nccn(patient, group):
    assert nccn(patient) == group


@pytest.mark.parametrize(
    ("patient", "points"),
    [
        (man(6, "3+3", "T2c", (4, 12), 49), 0),
        (man(6.05, "3+4", "T1c", (5, 12), 50), 4),
        (man(10, "3+5", "T1c", (1, 12)), 3),
        (man(20, "4+3", "T2a", (17, 50)), 7),
        (man(30, "4+4", "T3a", (8, 12), 70), 9),
        (man(30.1, "4+4", "T3a", (8, 12), 70), 10),
        (man(30.1, "4+4", "T4", (8, 12), 70), 10),
        (man(5, "9", "T2"), 4),
        (man(5, "8"), None),
        (man(5, "3+3", cores=None), None),
        (man(5, "3+3", age=None), None),
    ],
)
def test_capra(patient, points):
    assert capra(patient) == points


@pytest.mark.parametrize(
    ("psa", "gleason", "findings", "points"),
    [
        (6, "3+3", [], 0),
        (10, "3+4", ["margin"], 4),
        (20, "4+3", ["epe", "svi"], 7),
        (5, "3+5", [], 3),
        (20.01, "4+5", ["margin", "epe", "svi", "nodes"], 12),
    ],
)
def test_capra_s(psa, gleason, findings, points):
    found = dict.fromkeys(["margin", "epe", "svi"], False) | dict.fromkeys(findings, True)
    assert capra_s(Patient("a", psa=psa, specimen_gleason=cells.gleason(gleason), **found)) == points


def test_a_reading_does_not_stand_in_for_pathology():
    specimen = {"psa": 5, "specimen_gleason": cells.gleason("3+3"), "margin": False, "svi": False}
    assert capra_s(Patient("a", **specimen, epe_mri=True)) is None


@pytest.mark.parametrize(
    ("patient", "groups"),
    [
        (man(9.9, "3+3", "T2a"), (0, 0)),
        (man(10, "3+3"), (0, 1)),
        (man(20, "3+3"), (1, 1)),
        (man(5, "4+3"), (1, 1)),
        (man(5, "3+3", "T2b"), (1, 1)),
        (man(20.1, "3+3"), (2, 2)),
        (man(5, "4+4"), (2, 2)),
        (man(5, "3+3", "T2c"), (2, 2)),
        (man(5, "3+3", "T3a"), (2, 3)),
        (man(5, "3+3", clinical_nodes=True), (0, 3)),
        (man(5, "3+3", "T2"), (None, None)),
    ],
)
def test_damico_and_eau(patient, groups):
    assert (damico(patient), eau(patient)) == groups


def test_nccn_with_imaging():
    table = [[NCCN_WITH_IMAGING[group + calls] for calls in range(3)] for group in range(5)]
    assert table == [[0, 1, 2], [1, 2, 2], [2, 2, 3], [2, 3, 4], [3, 4, 4]]


@pytest.mark.parametrize(
    ("psa", "age", "black", "history", "risks"),
    [
        (4, 65, 0, (0, 0, 0), (0.595073, 0.216569, 0.188358)),
        (10, 70, 1, (0, 1, 1), (0.081964, 0.125238, 0.792798)),
        (8, 60, 0, (1, 0, 0), (0.760777, 0.125784, 0.113439)),
        (4, 65, 0, (None, None, None), (0.586789, 0.191222, 0.221989)),
    ],
)
def test_pbcg(psa, age, black, history, risks):
    known = dict(zip(("prior_negative_biopsy", "abnormal_dre", "family_history"), history, strict=True))
    assert pbcg(Patient("a", psa=psa, age=age, race="black" if black else "white", **known)) == pytest.approx(
        risks, abs=1e-6
    )


@pytest.mark.parametrize("change", [{"age": 39}, {"age": 91}, {"psa": 1.9}, {"psa": 51}, {"race": None}])
def test_pbcg_is_unknown_outside_its_range(change):
    assert pbcg(Patient("a", **{"age": 60, "psa": 5, "race": "white", **change})) is None


def test_pbcg_has_the_published_coefficients(public_data):
    _, *rows = csv.reader((public_data / "tables/pbcg_coefficients.csv").read_text().splitlines())
    ours = [COEFFICIENTS[tuple(cell == "1" for cell in row[:3])][row[3] == "high"] for row in rows]
    assert ours == [tuple(float(cell) for cell in row[4:] if cell) for row in rows]

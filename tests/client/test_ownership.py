"""Files that are another patient's, or nobody's."""

import shutil

import pytest
import SimpleITK as sitk

from client.check import check
from tests.exams import ball, checked, circle, save, site_config, volume, write_contours, write_series

TABLE = "patient,epe,split\na,1,test\nb,0,train"
PATHS = {"t2": "mri/{patient}", "prostate_mask": "masks/{patient}.nii.gz"}


def scan_of(seed):
    image = volume(seed)
    image.SetOrigin((-30 + 0.7 * seed, -25, -20))
    return image


@pytest.fixture
def site(tmp_path):
    for seed, patient in enumerate("ab"):
        write_series(tmp_path / "mri" / patient, scan_of(seed), patient=patient)
        save(tmp_path, f"masks/{patient}.nii.gz", ball(scan_of(seed)))
    return tmp_path


def usable(rows):
    return [patient for patient, row in rows.items() if row["usable"]["epe"]]


def test_a_folder_with_another_patients_scan_is_listed_and_the_owner_is_kept(site):
    shutil.copytree(site / "mri/a", site / "mri/b", dirs_exist_ok=True)
    rows = checked(site, TABLE, **PATHS)
    assert (usable(rows), rows["a"]["problems"]) == (["a"], [])
    assert "the PatientID of a, another patient" in rows["b"]["problems"][0]


def test_a_repeat_scan_may_have_the_first_ones_patient_id(site):
    write_series(site / "mri/b", scan_of(1), patient="a")
    assert checked(site, "patient,repeat_of\na,\nb,a", **PATHS)["b"]["t2"] is not None


def test_another_patients_series_beside_ones_own_is_passed_over_and_noted(site):
    write_series(site / "mri/b/more", number=9, patient="a")
    row = checked(site, TABLE, **PATHS)["b"]
    assert (row["t2"]["series_number"], row["problems"]) == (1, [])
    assert "another patient's PatientID (a)" in row["notes"][0]


def test_another_patients_contours_are_refused_though_their_frame_of_reference_fits(site):
    contours = {"Prostate": [circle(0, 0, z, 15) for z in (0, 4)]}
    write_contours(site / "mri/b/rs", sorted((site / "mri/b").iterdir()), contours, PatientID="a")
    row = checked(site, TABLE, t2="mri/{patient}", prostate_mask="mri/{patient}")["b"]
    assert "prostate mask: its files have the PatientID of a" in row["problems"][0]


@pytest.mark.parametrize("dicom", [True, False])
def test_a_mask_on_another_patients_grid_is_listed_and_the_owner_is_kept(site, dicom):
    for seed, patient in enumerate("ab"):
        save(site, f"scans/{patient}.mha", scan_of(seed))
    save(site, "masks/b.nii.gz", sitk.DICOMOrient(ball(scan_of(0)), "SAR"))
    rows = checked(site, TABLE, **PATHS | ({} if dicom else {"t2": "scans/{patient}.mha"}))
    assert usable(rows) == ["a"]
    assert "is on the grid of a's scan" in rows["b"]["problems"][0]


def test_one_mask_for_two_scans_of_one_grid_is_noted_for_both(site):
    write_series(site / "mri/b", volume(1), patient="b")
    shutil.copy(site / "masks/a.nii.gz", site / "masks/b.nii.gz")
    notes = [row["notes"] for row in checked(site, TABLE, **PATHS).values()]
    assert notes == [[f"its prostate mask is the same as that of {other}; look at both pictures"] for other in "ba"]


@pytest.mark.parametrize(
    ("t2", "remark"),
    [
        ("mri/{patient}", "Scans with no row in the table: SITE/mri/b"),
        ("scans/{patient}*.mha", "Scans with no row in the table: SITE/scans/b.mha"),
        ("scans", "Scans with no row in the table: SITE/scans/b.mha"),
        ("mri", "PatientIDs in SITE/mri that are not in the table: 'b'"),
    ],
)
def test_a_scan_with_no_row_is_listed(site, t2, remark):
    for seed, patient in enumerate("ab"):
        save(site, f"scans/{patient}.mha", scan_of(seed))
    save(site, "scans/gland-a.mha", ball(scan_of(0)))
    paths = {"t2": t2, "prostate_mask": "scans/gland-{patient}.mha"}
    assert check(site_config(site, "patient\na", **paths), None)[0]["remarks"] == [remark.replace("SITE", str(site))]
    excluded = site_config(site, "patient\na\nb", 'exclude = ["b"]', **paths)
    assert check(excluded, None)[0]["remarks"] == []

"""Exports as they come, through `client check`."""

import json
import shutil
import uuid

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from common.errors import UserError
from common.protocol.study import Study
from tests.exams import ball, checked, edit, ml, save, volume, write_rtstruct, write_series

DIFFUSION = {"ScanningSequence": ["EP", "SE"], "EchoTime": 70, "RepetitionTime": 3000}
DERIVED = ["DERIVED", "SECONDARY"]
# Each vendor's T2, ADC, and series that could be taken for them.
VENDORS = {
    "siemens": (
        {"Manufacturer": "Siemens Healthineers", "SeriesDescription": "t2_spc_tra_p2", "RepetitionTime": 1600},
        {**DIFFUSION, "SeriesDescription": "resolve_tra", "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]},
        [{"SeriesDescription": "t2_haste_tra"}, {"SeriesDescription": "t2_tse_tra_fs", "ScanOptions": "FS"}],
    ),
    "ge": (
        {"Manufacturer": "GE MEDICAL SYSTEMS", "SeriesDescription": "Ax FRFSE", "MagneticFieldStrength": 30000},
        {**DIFFUSION, "SeriesDescription": "Apparent Diffusion Coefficient (mm2/s)", "ImageType": DERIVED},
        [
            {**DIFFUSION, "SeriesDescription": "Exponential Apparent Diffusion Coefficient"},
            {"SeriesDescription": "3-pl T2 LOC"},
        ],
    ),
    "philips": (
        {"Manufacturer": "Philips Medical Systems", "SeriesDescription": "T2W_TSE_AX"},
        {**DIFFUSION, "SeriesDescription": "dADC", "ImageType": ["DERIVED", "PRIMARY", "ADC_UNSPECIFIED"]},
        [
            {**DIFFUSION, "SeriesDescription": "eADC"},
            {"SeriesDescription": "T2W_SPAIR"},
            {"SeriesDescription": "Survey"},
        ],
    ),
}
COMMON_DECOYS = [
    {"SeriesDescription": "T1 tra", "EchoTime": 12, "RepetitionTime": 600},
    {"SeriesDescription": "b1400", **DIFFUSION},
    {"SeriesDescription": "T2 pelvis", "PixelSpacing": [9, 9]},
    {"SeriesDescription": "T2 reformat", "ImageType": DERIVED},
    {"SeriesDescription": "T2", "image": volume(plane="sagittal")},
]


def write_exam(folder, vendor, patient="p", dynamics=0):
    t2, adc, decoys = VENDORS[vendor]
    dynamic = {"SeriesDescription": "dyn", "EchoTime": 1.5, "RepetitionTime": 4, "image": volume(shape=(2, 4, 4))}
    for number, tags in enumerate([t2, adc, *decoys, *COMMON_DECOYS, *[dynamic] * dynamics], 1):
        write_series(folder / f"t2_tra_{99 - number}", number=number, patient=patient, **tags)


def flatten(folder):
    for file in [file for file in folder.rglob("*") if file.is_file()]:
        file.rename(folder / uuid.uuid4().hex)


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_t2_and_adc_are_found_from_headers_in_any_layout(tmp_path, vendor):
    write_exam(exam := tmp_path / "mri/p", vendor, dynamics=90 * (vendor == "siemens"))
    report = write_series(exam / "report", volume(shape=(2, 4, 4)))[0]
    data = pydicom.dcmread(report)
    data.SOPClassUID = data.file_meta.MediaStorageSOPClassUID = pydicom.uid.BasicTextSRStorage
    data.save_as(report)
    data.SOPClassUID = data.file_meta.MediaStorageSOPClassUID = pydicom.uid.MediaStorageDirectoryStorage
    data.save_as(exam / "report/002.dcm")
    (exam / "report/002.dcm").rename(exam / "DICOMDIR")
    (exam / "thumb.jpg").write_bytes(b"\xff\xd8\xff" + bytes(500))
    for path in ("mri/{patient}", "mri", "flat"):
        if path == "flat":
            flatten(exam.parent.rename(tmp_path / "flat"))
        row = checked(tmp_path, t2=path, adc=path)["p"]
        assert (row["t2"]["series_number"], row["adc"]["series_number"], row["problems"]) == (1, 2, [])
        assert (row["vendor"], row["field_strength_tesla"], row["mri_date"]) == (vendor, 3.0, "2020-01-01")


def test_one_folder_for_all_is_matched_on_patient_id_and_one_bad_patient_stops_nobody(tmp_path):
    for number, patient in enumerate(("0012", "34", "56", "stranger"), 1):
        files = write_series(tmp_path / "mri" / str(number), number=number, patient=patient)
        if patient == "56":
            files[4].unlink()
    flatten(tmp_path / "mri")
    (tmp_path / "mri/broken.dcm").write_text("no")
    rows = checked(tmp_path, "patient,epe\n12.0,1\n034,0\n56,0\n78,1")
    assert [rows[patient]["t2"]["series_number"] for patient in ("12", "034")] == [1, 2]
    assert "a slice is missing" in rows["56"]["problems"][0]
    assert "has this PatientID" in rows["78"]["problems"][0]


def test_of_two_t2_series_the_later_is_taken_and_said_and_the_admin_can_override(tmp_path):
    write_series(tmp_path / "mri/b", number=6, SeriesTime="114000")
    later = write_series(tmp_path / "mri/a", number=10, SeriesTime="115000")
    row = checked(tmp_path)["p"]
    assert row["t2"]["series_number"] == 10
    assert "chose series 10 (t2_tse_tra) over series 6" in row["notes"][0]
    later[3].unlink()
    assert "a slice is missing from series 10" in checked(tmp_path)["p"]["problems"][0]
    assert checked(tmp_path, more="[data.t2_series]\np = 6")["p"]["t2"]["series_number"] == 6
    assert "there is no series 7" in checked(tmp_path, more="[data.t2_series]\np = 7")["p"]["problems"][0]


@pytest.mark.parametrize(
    ("dates", "override", "number", "words"),
    [
        (",2020-07-01", "", 2, "the last of 3 before treatment"),
        (",2019-01-01", "", None, "after its treatment"),
        (",2020-07-01", "p = 3", None, "after its treatment"),
        (",", "", 1, "order to it is unknown"),
        ("2020-01-01,2020-07-01", "", 1, ""),
        ("2021-01-01,2020-07-01", "", None, "after its treatment"),
        ("2018-01-01,", "", None, "none is of the table's mri_date"),
    ],
)
def test_the_last_exam_before_treatment_is_used_and_never_a_later_one(tmp_path, dates, override, number, words):
    for index, day in enumerate(("20200101", "20200601", "20210101"), 1):
        write_series(tmp_path / "mri" / day, number=index, StudyDate=day)
    write_series(tmp_path / "mri/adc", number=9, StudyDate="20210101", **VENDORS["philips"][1])
    row = checked(tmp_path, f"patient,mri_date,treatment_date\np,{dates}", f"[data.t2_series]\n{override}", adc="mri")[
        "p"
    ]
    assert (row["t2"] and row["t2"]["series_number"]) == number
    assert words in " ".join(row["problems"] + row["notes"])
    assert row["adc"] is None


def test_a_table_cannot_vouch_for_a_scan_from_after_treatment_unless_its_dates_were_shifted(tmp_path):
    write_series(tmp_path / "mri", StudyDate="20210101")
    table = "patient,mri_date,treatment_date\np,2020-01-01,2020-07-01"
    assert "is after its treatment" in checked(tmp_path, table)["p"]["problems"][0]
    row = checked(tmp_path, table, "scan_dates_shifted = true")["p"]
    assert (row["problems"], row["mri_date"]) == ([], "2020-01-01")


def test_a_localiser_and_a_second_echo_inside_the_series_are_separated(tmp_path):
    same = {"SeriesInstanceUID": "1.2.3"}
    write_series(tmp_path / "mri/t2", volume(1), EchoNumbers=2, **same)
    write_series(tmp_path / "mri/pd", volume(2), EchoNumbers=1, EchoTime=15, **same)
    write_series(tmp_path / "mri/loc", volume(3, shape=(2, 40, 44), plane="sagittal"), EchoNumbers=2, **same)
    row = checked(tmp_path)["p"]
    assert (list(row["t2"]["size"]), row["problems"], row["notes"]) == ([44, 40, 12], [], [])
    assert "/mri/t2/" in row["t2"]["file"]


def test_an_exam_with_no_t2_does_not_pass_for_one(tmp_path):
    write_series(tmp_path / "mri", **VENDORS["ge"][1])
    assert "no axial T2 among series 1 (Apparent" in checked(tmp_path)["p"]["problems"][0]


def test_another_patients_slices_in_the_folder_are_not_used(tmp_path):
    write_series(tmp_path / "mri/p/a", number=1, patient="x")
    write_series(tmp_path / "mri/p/b", number=2, patient="y")
    assert "2 PatientIDs" in checked(tmp_path, t2="mri/{patient}")["p"]["problems"][0]
    write_series(tmp_path / "mri/p/c", number=0, patient="p")
    assert checked(tmp_path, t2="mri/{patient}")["p"]["t2"]["series_number"] == 0


@pytest.mark.parametrize("kept", [0, 140, 500, 3000])
@pytest.mark.parametrize("index", [0, 7, -1])
def test_a_truncated_slice_is_named(tmp_path, index, kept):
    file = write_series(tmp_path / "mri")[index]
    file.write_bytes(file.read_bytes()[:kept])
    assert f"{file.name} is damaged" in checked(tmp_path)["p"]["problems"][0]


@pytest.fixture
def slices(tmp_path):
    return write_series(tmp_path / "mri", volume())


GLAND, VESICLE, LESION = ball(volume()), ball(volume(), (22, 10, 10), 7), ball(volume(), (-22, -15, -8), 5)


def test_a_mask_on_another_grid_and_axis_order_stored_as_floats(tmp_path, slices):
    fine = ball(volume(shape=(50, 60, 70), spacing=(0.9, 0.9, 0.9)))
    save(tmp_path, "p.nrrd", sitk.DICOMOrient(sitk.Cast(fine, sitk.sitkFloat32) * 255, "SRA"))
    row = checked(tmp_path, prostate_mask="{patient}.nrrd")["p"]
    assert (row["prostate_ml"], row["usable"]) == (pytest.approx(14.1, abs=0.1), {"epe": True})


def test_labels_are_chosen_by_value_or_by_an_nnunet_folders_names(tmp_path, slices):
    save(tmp_path, "out/case_p.nii.gz", GLAND + VESICLE * 2)
    both = {"prostate_mask": "out", "seminal_vesicle_mask": "out"}
    assert "set prostate in [data.structures]" in checked(tmp_path, **both)["p"]["problems"][0]
    by_value = checked(tmp_path, more="[data.structures]\nprostate = 1\nseminal_vesicle = [2]", **both)["p"]
    rows = [by_value]
    for labels in (
        {"background": 0, "Prostate": 1, "Seminal vesicles": 2},
        {"0": "background", "1": "gland", "2": "SV"},
    ):
        (tmp_path / "out/dataset.json").write_text(json.dumps({"labels": labels}))
        rows.append(checked(tmp_path, **both)["p"])
    assert {(row["prostate_ml"], row["seminal_vesicle_ml"]) for row in rows} == {(ml(GLAND), ml(VESICLE))}


def test_a_slicer_file_names_its_own_segments(tmp_path, slices):
    mask = GLAND * 2 + VESICLE
    for index, (value, name) in enumerate({1: "Bladder", 2: "Prostate"}.items()):
        mask[f"Segment{index}_LabelValue"], mask[f"Segment{index}_Name"] = str(value), name
    save(tmp_path, "p.seg.nrrd", mask)
    assert checked(tmp_path, prostate_mask="{patient}.seg.nrrd")["p"]["prostate_ml"] == ml(GLAND)


def test_several_lesions_come_from_files_labels_and_pieces(tmp_path, slices):
    save(tmp_path, "p_lesion1.mha", LESION * 2 + VESICLE * 2)
    save(tmp_path, "p_lesion2.mha", ball(volume(), radius_mm=9))
    found = checked(tmp_path, lesion_mask="{patient}_lesion*.mha")["p"]["lesions_ml"]
    assert found == pytest.approx([ml(ball(volume(), radius_mm=9)), ml(VESICLE), ml(LESION)], abs=0.06)


def test_failed_segmentations_are_refused_specks_removed_and_a_large_gland_kept(tmp_path, slices):
    far, speck, dust = (
        sitk.Image(GLAND),
        sitk.Image(GLAND),
        sitk.GetImageFromArray((np.indices((12, 40, 44)) % 2).prod(0)),
    )
    dust.CopyInformation(GLAND)
    far.SetOrigin((-30, -25, 180))
    speck[1, 1, 1] = 1
    for mask, words in ((far, "only 0% of the mask"), (GLAND * 0, "is empty"), (dust, "2640 pieces")):
        save(tmp_path, "p.mha", mask)
        assert words in checked(tmp_path, prostate_mask="{patient}.mha")["p"]["problems"][0]
    for mask, kept in ((speck, GLAND), (large := ball(volume(), radius_mm=45), large)):
        save(tmp_path, "p.mha", mask)
        row = checked(tmp_path, prostate_mask="{patient}.mha")["p"]
        assert (row["prostate_ml"], row["problems"], bool(row["notes"])) == (ml(kept), [], True)


RINGS = {
    "CTV_Prostate": [(0, 0, 22)],
    "prostate": [(0, 0, 15), (0, 0, 5)],
    "SeminalVes_L": [(20, 15, 6)],
    "SeminalVes_R": [(-20, 15, 6)],
}


def test_an_rtstruct_is_found_in_the_exam_and_its_structures_by_name(tmp_path, slices):
    write_rtstruct(tmp_path / "mri/rs", slices, RINGS)
    write_rtstruct(tmp_path / "mri/plan", slices, {"Prostate": [(9, 9, 9)]}, frame="1.2.3")
    row = checked(tmp_path, prostate_mask="mri", seminal_vesicle_mask="mri")["p"]
    slab_ml = np.pi * 5 * 4 / 1000
    assert row["prostate_ml"] == pytest.approx((15**2 - 5**2) * slab_ml, rel=0.03)
    assert row["seminal_vesicle_ml"] == pytest.approx(2 * 6**2 * slab_ml, rel=0.06)
    chosen = checked(tmp_path, more='[data.structures]\nprostate = "ctv prostate"', prostate_mask="mri")["p"]
    assert chosen["prostate_ml"] == pytest.approx(22**2 * slab_ml, rel=0.03)
    assert (
        "none of its structures ('Prostate', 'CTV_Prostate'" in checked(tmp_path, lesion_mask="mri")["p"]["problems"][0]
    )


@pytest.mark.parametrize("how", [{"frame": "1.2.3"}, {"refers_to": pydicom.uid.CTImageStorage}])
def test_contours_from_the_planning_ct_are_refused_though_they_overlap(tmp_path, slices, how):
    write_rtstruct(tmp_path / "mri/rs", slices, RINGS, **how)
    assert "drawn on a CT, or in another frame" in checked(tmp_path, prostate_mask="mri")["p"]["problems"][0]


def test_a_seg_gives_its_zones_as_the_gland_but_only_in_the_scans_frame(tmp_path, slices):
    for file in slices:
        edit(file, **dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime"), ""))
    inner = ball(volume(), radius_mm=9)
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Prostate, "MANUAL")
        for number, name in enumerate(("PZ", "Transition zone", "Lesion 1"), 1)
    ]
    labels = sitk.GetArrayFromImage(GLAND + inner + LESION * 3)
    sources = [pydicom.dcmread(file) for file in slices]
    made = highdicom.seg.Segmentation(
        sources, labels, "BINARY", descriptions, "1.2.3", 9, "1.2.4", 1, "m", "m", "1", "1"
    )
    made.save_as(tmp_path / "p.dcm")
    row = checked(tmp_path, prostate_mask="{patient}.dcm", lesion_mask="{patient}.dcm")["p"]
    assert (row["prostate_ml"], row["lesions_ml"]) == (ml(GLAND), [pytest.approx(ml(LESION), abs=0.06)])
    edit(tmp_path / "p.dcm", FrameOfReferenceUID="1.2.5")
    assert "another frame of reference" in checked(tmp_path, prostate_mask="{patient}.dcm")["p"]["problems"][0]


def test_one_scan_under_two_ids_is_reported_and_never_in_both_training_and_test(tmp_path):
    write_series(tmp_path / "mri/a", volume(), patient="a")
    (tmp_path / "mri/b").mkdir()
    save(tmp_path, "mri/b/t2.nii.gz", sitk.DICOMOrient(volume(), "RAS"))
    for patient in "ab":
        save(tmp_path, f"{patient}.mha", GLAND)
    rows = checked(
        tmp_path, "patient,epe,split\na,1,test\nb,1,train", t2="mri/{patient}", prostate_mask="{patient}.mha"
    )
    assert [rows[patient]["usable"]["epe"] for patient in "ab"] == [False, True]
    assert all("its scan is the same as" in row["problems"][0] for row in rows.values())


def test_excluded_and_ineligible_patients_are_listed_with_the_reason(tmp_path):
    for number, patient in enumerate("abcd"):
        write_series(tmp_path / "mri" / patient, number=number, patient=patient)
        save(tmp_path, f"{patient}.mha", GLAND)
    table = "patient,epe,treatment,treatment_date\na,1,RP,2020-02-01\nb,1,RP,2021-02-01\nc,1,RT,\nd,1,RP,2020-02-01"
    rules = {"treatments": ["prostatectomy"], "max_days_mri_to_treatment": 180}
    study = Study(name="s", train_sites=["site"], eligibility=rules, task=[{"kind": "epe"}])
    rows = checked(tmp_path, table, 'exclude = ["d"]', study, prostate_mask="{patient}.mha")
    assert [" ".join(rows[patient]["problems"]) for patient in "abcd"] == [
        "",
        "it is not eligible, since it has 397 days from MRI to treatment",
        "it is not eligible, since its treatment is radiotherapy",
        "the config excludes it",
    ]
    with pytest.raises(UserError, match="exclude in the config names 'e'"):
        checked(tmp_path, table, 'exclude = ["e"]')


def test_a_second_check_opens_only_what_has_changed(tmp_path, monkeypatch):
    for number, patient in enumerate("ab"):
        write_series(tmp_path / "mri" / patient, number=number, patient=patient)
    before = checked(tmp_path, "patient\na\nb")
    with monkeypatch.context() as patch:
        patch.setattr("client.index._read", None)
        patch.setattr("client.check._inspect", None)
        assert json.dumps(checked(tmp_path, "patient\na\nb")) == json.dumps(before)
    shutil.rmtree(tmp_path / "mri/b")
    write_series(tmp_path / "mri/b", number=7, patient="b")
    for entry in tmp_path.glob("state/site/cache/*/*.json"):
        entry.write_text(entry.read_text()[:50])
    assert [row["t2"]["series_number"] for row in checked(tmp_path, "patient\na\nb").values()] == [0, 7]

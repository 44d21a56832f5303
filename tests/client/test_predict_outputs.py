"""What `client predict` leaves in `--out`, call after call."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pydicom
import pytest
import SimpleITK as sitk

from client.predict import Models, UserError, save_patient, single_patient
from client.predict.command import predict_one, predict_site
from tests.exams import read_series

EPE_FILES = {"page.html", "epe_heat.nii.gz", "prostate_mask.nii.gz"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def epe(segmented):
    return segmented[1] / "models/epe"


@pytest.fixture
def exam(pristine):
    """Writes a patient's T2, as DICOM or as an image file. Returns it and the gland's mask."""

    def write(number, path):
        slices = pristine / f"west/mri/west-000{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name.endswith(".nii.gz"):
            sitk.WriteImage(read_series(slices.iterdir()), path)
        else:
            shutil.rmtree(path, ignore_errors=True)
            shutil.copytree(slices, path)
        return path, pristine / f"west/masks/west-000{number}_prostate.nii.gz"

    return write


def score(model, scan, mask, out, **options):
    predict_one(model, scan, {"prostate_mask": mask}, {}, out, as_json=False, **options)
    (row,) = json.loads((out / "predictions.json").read_text())["patients"]
    return row


def visible(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(file.relative_to(folder)) for file in files}


def test_a_page_says_whose_it_is_and_everything_is_dated(epe, exam, tmp_path, out):
    scan, mask = exam(1, tmp_path / "<b>dicom")
    day = "2019-03-04"
    for file in scan.iterdir():
        header = pydicom.dcmread(file)
        header.StudyDate = day.replace("-", "")
        header.save_as(file)
    row = score(epe, scan, mask, out)
    page = (out / "%3Cb%3Edicom/page.html").read_text()
    assert f"<h1>Patient {header.PatientID}</h1>" in page
    assert day in page and header.SeriesDescription in page
    assert f"{tmp_path}/&lt;b&gt;dicom" in page and "<b>" not in page
    assert (row["dicom_patient_id"], row["exam_date"], row["source"]) == (header.PatientID, day, str(scan))
    assert datetime.now(UTC) - datetime.fromisoformat(row["scored_at"]) < timedelta(minutes=5)
    assert row["scored_at"].replace("T", " ") in page
    for image in ("epe_heat", "prostate_mask"):
        assert row["scored_at"] in sitk.ReadImage(out / f"%3Cb%3Edicom/{image}.nii.gz").GetMetaData("descrip")


def test_a_given_id_heads_the_page(epe, exam, tmp_path, out):
    row = score(epe, *exam(1, tmp_path / "t2.nii.gz"), out, name="../1042")
    assert row["page"] == str(out / "%2E.%2F1042/page.html")
    assert "<h1>Patient ../1042</h1>" in (out / "%2E.%2F1042/page.html").read_text()


@pytest.mark.parametrize(
    ("first", "second"),
    [("a/t2.nii.gz", "b/t2.nii.gz"), ("a/t2.nii.gz", "a/t2.nii.gz"), ("a/t2", "a/t2")],
    ids=["one name", "one file, written over", "one DICOM folder, filled again"],
)
def test_a_page_never_replaces_another_patients(epe, exam, tmp_path, out, first, second):
    score(epe, *exam(1, tmp_path / first), out)
    before = {name: (out / "t2" / name).read_bytes() for name in EPE_FILES}
    other = exam(2, tmp_path / second)
    rows = [score(epe, *other, out) for _ in range(2)]
    assert {name: (out / "t2" / name).read_bytes() for name in EPE_FILES} == before
    assert [row["page"] for row in rows] == [str(out / "t2@2/page.html")] * 2
    page = (out / "t2@2/page.html").read_text()
    assert str(tmp_path / second) in page and "Patient t2" not in page
    # Nor does a third patient's failure cost them theirs.
    with pytest.raises(UserError, match="Nothing could be scored"):
        score(epe, exam(3, tmp_path / second)[0], None, out)
    assert (out / "t2/page.html").exists()


def test_a_repeated_call_leaves_only_its_own_files_and_the_users(segmented, epe, exam, tmp_path, out):
    scan, mask = exam(1, tmp_path / "1042")
    score(segmented[1], scan, mask, out)
    assert {"svi_heat.nii.gz", "seminal_vesicle_mask.nii.gz"} < visible(out / "1042")
    for name in ("notes.txt", "lesion_mask.nii.gz", "prostate_mask.nii.gz"):
        (out / "1042" / name).write_text("mine")
    score(epe, scan, mask, out)
    assert visible(out / "1042") == {*EPE_FILES, "notes.txt", "lesion_mask.nii.gz", "prostate_mask@2.nii.gz"}
    assert (out / "1042/prostate_mask.nii.gz").read_text() == "mine"


@pytest.mark.parametrize("fault", ["no mask", "damaged scan"])
def test_a_failed_call_leaves_no_old_result(epe, exam, tmp_path, out, fault):
    score(epe, *exam(2, tmp_path / "10420"), out)
    scan, mask = exam(1, tmp_path / "1042")
    score(epe, scan, mask, out)
    (out / "1042/notes.txt").write_text("mine")
    if fault == "damaged scan":
        sorted(scan.iterdir())[3].write_bytes(b"")
    with pytest.raises(UserError):
        score(epe, scan, None if fault == "no mask" else mask, out)
    assert visible(out) == {"1042/notes.txt", *(f"10420/{name}" for name in EPE_FILES)}


def test_a_mistyped_call_deletes_no_page_and_no_edited_table(epe, exam, tmp_path, out):
    scan, mask = exam(1, tmp_path / "1042")
    score(epe, scan, mask, out)
    with (out / "predictions.csv").open("a") as table:
        table.write("my remark\n")
    with pytest.raises(UserError, match="holds no model"):
        score(tmp_path / "nowhere", scan, mask, out)
    assert visible(out) == {"predictions.csv", *(f"1042/{name}" for name in EPE_FILES)}


def test_an_output_that_is_given_back_as_an_input_stays(epe, exam, tmp_path, out):
    scan, mask = exam(1, tmp_path / "1042")
    score(epe, scan, mask, out)
    given = out / "1042/prostate_mask.nii.gz"
    before = given.read_bytes()
    sorted(scan.iterdir())[3].write_bytes(b"")
    with pytest.raises(UserError, match="cannot be used"):
        score(epe, scan, given, out)
    assert visible(out) == {"1042/prostate_mask.nii.gz"}
    assert given.read_bytes() == before


def test_files_from_before_manifests_are_set_aside(epe, exam, tmp_path, out):
    scan, mask = exam(1, tmp_path / "1042")
    found = Models(epe).predict(single_patient(scan, prostate_mask=mask))
    page = save_patient(found, out)
    (page.parent / ".prostafed.json").unlink()
    (page.parent / "my_heat.nii.gz").write_text("mine")
    assert save_patient(found, out) == page
    assert visible(out / "1042") == {*EPE_FILES, "my_heat.nii.gz"}
    assert visible(out / "1042@earlier") == EPE_FILES


def test_a_cohort_keeps_no_page_of_those_who_failed_or_left(epe, exam, sites, tmp_path, out):
    table = sites / "west/clinical.csv"
    lines = table.read_text().splitlines(keepends=True)
    table.write_text("".join(lines[:4]))
    score(epe, *exam(4, tmp_path / "west-0001.nii.gz"), out)
    predict_site(epe, str(sites / "west.toml"), out, as_json=False)
    assert {page.parent.name for page in out.glob("*/page.html")} == {
        *("west-0001", "west-0001@2", "west-0002", "west-0003")
    }
    table.write_text("".join(lines[:3]))
    shutil.rmtree(sites / "west/mri/west-0002")
    predict_site(epe, str(sites / "west.toml"), out, as_json=False)
    assert {path.name for path in out.iterdir() if path.is_dir()} == {"west-0001", "west-0001@2"}
    assert "west-0001, at west" in (out / "west-0001@2/page.html").read_text()

"""Real exports, contours and tables, unedited."""

import csv
from pathlib import Path

import pydicom
import pytest
import SimpleITK as sitk

from client.config import read_config
from client.patients import read_patients
from common.errors import ImageError
from common.imaging.dicom.contours import read_structures
from common.imaging.loading import on_grid_of
from common.imaging.masks import cleaned
from common.imaging.reading import read_volume
from common.imaging.sources import MaskSource
from common.imaging.structures import load_organ
from tests.exams import checked, read_series

EXAMPLES = Path(__file__).parents[2] / "site_configs"


@pytest.mark.parametrize("path", ["{patient}", "ProstateX-*"])
def test_both_prostatex_exams(public_data, tmp_path, path):
    root = public_data / "prostatex"
    masks = {f"{kind}_mask": root / f"masks/{{patient}}_{kind}.nii.gz" for kind in ("prostate", "lesion")}
    table = "patient,epe\nProstateX-0000,1\nProstateX-0001,0"
    rows = checked(tmp_path, table, t2=root / path, adc=root / path, **masks).values()
    found = [
        (r["t2"]["series_number"], r["adc"]["series_number"], r["prostate_ml"], len(r["lesions_ml"])) for r in rows
    ]
    assert found == [(4, 7, 44.3, 1), (10, 8, 32.2, 0)]
    assert all(row["usable"]["epe"] and not row["problems"] and row["vendor"] == "siemens" for row in rows)


def test_the_series_with_a_missing_slice_is_refused(public_data, tmp_path):
    (row,) = checked(tmp_path, "patient\nProstateX-0000", t2=public_data / "prostatex/missing-slice/{patient}").values()
    assert (row["t2"], "a slice is missing" in row["problems"][0]) == (None, True)


def test_the_seg_gives_its_four_segments(public_data):
    (file,) = map(str, public_data.glob("dicom-seg/*/seg/*"))
    scan, raw = read_series(public_data.glob("dicom-seg/*/ADC/*")), pydicom.dcmread(file)
    structures = read_structures(file)
    assert [s.name for s in structures] == ["Normal", "Peripheral zone of the prostate", "Lesion", "Prostate"]
    for structure in structures:
        expected = sitk.GetArrayFromImage(scan) * 0
        for pixels, frame in zip(raw.pixel_array, raw.PerFrameFunctionalGroupsSequence, strict=True):
            if frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber == structure.number:
                position = list(map(float, frame.PlanePositionSequence[0].ImagePositionPatient))
                expected[scan.TransformPhysicalPointToIndex(position)[2]] = pixels
        assert expected.any() and (on_grid_of(scan, structure.draw(scan)) == expected).all()
    gland = load_organ(MaskSource("prostate", (file,)), scan, raw.FrameOfReferenceUID)
    assert (on_grid_of(scan, gland) == expected).all()


@pytest.mark.parametrize("case", ["STS_002", "STS_006"])
def test_an_rtstruct_gives_the_expected_mask(public_data, case):
    slices, (file,) = (sorted((public_data / "rtstruct" / case / part).iterdir()) for part in ("image", "mask"))
    scan, frame = read_series(slices), pydicom.dcmread(slices[0]).FrameOfReferenceUID
    ours = on_grid_of(scan, load_organ(MaskSource("prostate", (str(file),), ("GTV_Mass_MR_T1",)), scan, frame)) > 0
    theirs = on_grid_of(scan, read_volume(public_data / f"rtstruct/{case}_expected_mask.nii.gz")) > 0
    print("Dice", dice := 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))
    assert dice >= 0.98


def test_exactly_the_eight_failed_gland_masks_are_refused(public_data):
    files, refused = sorted(public_data.glob("prostate-dx/masks/*_prostate.nii.gz")), []
    for file in files:
        try:
            cleaned(read_volume(file), "prostate")
        except ImageError:
            refused.append(int(file.name[14:18]))
    assert (len(files), refused) == (54, [18, 24, 31, 32, 33, 37, 47, 50])


def example_table(name, table):
    config = read_config(EXAMPLES / f"{name}.toml")
    found = read_patients(config.model_copy(update={"data": config.data.model_copy(update={"table": table})}))
    return found, found.patients


def test_public_tables_load_with_only_the_example_configs(public_data):
    _, patients = example_table("prostate_dx", public_data / "prostate-dx/labels.csv")
    assert (len(patients), sum(p.epe_mri for p in patients)) == (45, 23)

    table, patients = example_table("tcga_prad", public_data / "tables/tcga_prad.txt")
    assert (len(patients), sum(bool(p.recurrence) for p in patients)) == (500, 58)
    assert (sum(bool(p.svi_pathology) for p in patients), sum(bool(p.margin) for p in patients)) == (136, 152)
    assert any("recurrence is not yes" in problems[0] for problems in table.problems.values())

    table, patients = example_table("chimera", public_data / "tables/chimera.csv")
    assert (len(patients), sum(p.recurrence for p in patients), table.problems) == (95, 27, {})
    assert [p.nodes for p in patients].count(None) == 53

    table, patients = example_table("picai", marksheet := public_data / "tables/picai_marksheet.csv")
    latest_first = sorted(csv.DictReader(marksheet.read_text().splitlines()), key=lambda row: row["mri_date"])[::-1]
    rows = {row["patient_id"]: row for row in latest_first}
    assert (len(patients), len(rows), len(table.notes), table.left_out) == (1476, 1476, 23, {})
    for patient in patients:
        row = rows[patient.id]
        assert patient.pirads == max(map(int, filter(str.isdigit, row["lesion_PIRADS"])), default=None)
        assert (patient.psa, patient.cspca) == (float(row["psa"]) if row["psa"] else None, int(row["case_ISUP"]) >= 2)

"""From an export and a spreadsheet to a passing check, through the commands."""

import json
import tomllib

import openpyxl
import pytest
import SimpleITK as sitk

from client.init.draft import write_config
from common.errors import UserError
from tests.exams import ball, volume, write_rtstruct, write_series
from tests.studies import command, replace_in

ROWS = [
    ["Prostate MRI cohort"],
    ["No.", "MRN", "Age (years)", "PSA (ng/mL)", "Extracapsular extension", "Date of surgery", "Race", "Comments"],
    [1, 1234, 61, "4,5", "Yes", "03/04/2020", "Klingon", "<script>alert(1)</script>"],
    [2, 77, 70, "<0,1", "no", "05/06/2020", "White", ""],
    [3, "<b>x", 70, "", "no", "", "", ""],
]


def test_two_commands_and_one_edit(tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.save(tmp_path / "cohort [1].xlsx")
    for number, patient in enumerate(("001234", "000077")):
        slices = write_series(tmp_path / f"export [1]/{patient}/exam/4", number=number, patient=patient)
        write_rtstruct(tmp_path / f"contours/RS{number}.dcm", slices, {"Prostate": [(0, 0, 15)]})

    init = ("init", "--site", "yale", "--table", "cohort [1].xlsx", "--images", "export [1]", "--masks", "contours")
    done = command("client", *init, cwd=tmp_path)
    assert done.returncode == 0
    assert all(words in done.stderr for words in ("date_order", "Klingon", "seminal_vesicle_mask"))
    config = tmp_path / "site_configs/yale.toml"
    assert tomllib.loads(config.read_text())["data"]["columns"] == {
        "patient": "MRN",
        "epe": "Extracapsular extension",
        "age": "Age (years)",
        "psa": "PSA (ng/mL)",
        "treatment_date": "Date of surgery",
        "race": "",
    }
    assert "set date_order" in command("client", "check", "--site", "yale", cwd=tmp_path).stderr
    replace_in(config, "# date_order", "date_order")

    done = command("client", "check", "--site", "yale", cwd=tmp_path)
    assert (done.returncode, "epe: 2 of 3 patients usable" in done.stdout) == (0, True)
    page = (tmp_path / "site_configs/state/yale/check.html").read_text()
    assert page.count("data:image/jpeg") == 2
    assert "<b>x" not in page and page.index("&lt;b&gt;x") < page.index("<h2>77")
    found = json.loads(command("client", "check", "--site", "yale", "--json", cwd=tmp_path).stdout)
    row = next(row for row in found["patients"] if row["id"] == "1234")
    assert (row["t2"]["size"], row["psa"], row["epe"], row["svi"], row["problems"]) == (
        [44, 40, 12],
        4.5,
        True,
        None,
        [],
    )
    assert command("client", *init, cwd=tmp_path).returncode == 2

    replace_in(config, "exclude = []", 'exclude = [1234, "77"]')
    done = command("client", "check", "--site", "yale", "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["usable"]) == (2, False)


LAYOUTS = {
    "suffixes": (
        ["i/P-{}_t2.nii.gz", "i/P-{}_adc.nii.gz", "m/P-{}_prostate.nii.gz", "m/P-{}_sv.nii.gz"],
        {
            "t2": "i/{patient}_t2.nii.gz",
            "adc": "i/{patient}_adc.nii.gz",
            "prostate_mask": "m/{patient}_prostate.nii.gz",
            "seminal_vesicle_mask": "m/{patient}_sv.nii.gz",
        },
    ),
    "together": (
        ["i/P-{0}/P-{0}_10000{0}_t2w.mha", "i/P-{}/t2_gland.mha", "i/P-{}/t2_lesion.mha"],
        {
            "t2": "i/{patient}/{patient}_*_t2w.mha",
            "prostate_mask": "i/{patient}/t2_gland.mha",
            "lesion_mask": "i/{patient}/t2_lesion.mha",
        },
    ),
    "nnU-Net": (
        ["i/prostate_P-{}_0000.nii.gz", "m/prostate_P-{}.nii.gz", "m/dataset.json"],
        {
            "t2": "i/prostate_{patient}_0000.nii.gz",
            **dict.fromkeys(("prostate_mask", "seminal_vesicle_mask"), "m/prostate_{patient}.nii.gz"),
        },
    ),
    "unnamed masks": (["i/P-{}.nrrd", "m/P-{}.nrrd"], {"t2": "i/{patient}.nrrd"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_paths_are_worked_out_from_file_names_and_never_guessed(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path)
    names, expected = LAYOUTS[layout]
    (tmp_path / "t.csv").write_text("Row,Accession,ECE,EPE\n" + "".join(f"{n},P-{n},0,1\n" for n in (1, 2, 3)))
    for path in (tmp_path / name.format(number) for name in names for number in (1, 2, 3)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".json":
            path.write_text('{"labels": {"background": 0, "prostate": 1, "seminal_vesicles": 2}}')
        else:
            sitk.WriteImage(ball(volume()), path)
    write_config(tmp_path / "s.toml", tmp_path / "t.csv", tmp_path / "i", (tmp_path / "m").exists() and tmp_path / "m")
    data = tomllib.loads((tmp_path / "s.toml").read_text())["data"]
    assert data == {"table": "t.csv", "exclude": [], "columns": {"patient": "Accession", "epe": ""}, **expected}


def test_a_missing_folder_is_named_and_nothing_is_written(tmp_path):
    (tmp_path / "t.csv").write_text("patient,epe\na,1")
    with pytest.raises(UserError, match="There is no folder"):
        write_config(tmp_path / "s.toml", tmp_path / "t.csv", tmp_path / "nowhere", None)
    assert not (tmp_path / "s.toml").exists()

"""From an export and a spreadsheet to a passing check, through the commands."""

import json
import tomllib
from pathlib import Path

import openpyxl
import pytest
import SimpleITK as sitk

from client.check import check
from client.config import read_config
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


def init_paths(tmp_path, images, masks=(), answers=()):
    """The paths in the config for patients P1 to P4. Each answer is part of an option's label."""
    (tmp_path / "t.csv").write_text("patient,epe\n" + "".join(f"P{number},1\n" for number in range(1, 5)))
    waiting = list(answers)

    def answer(question):
        words = waiting.pop(0)
        return words and next(option for option in question.options if words in option.label)

    write_config(Path("s.toml"), Path("t.csv"), list(map(Path, images)), list(map(Path, masks)), answer)
    assert not waiting
    data = tomllib.loads((tmp_path / "s.toml").read_text())["data"]
    return {key: data[key] for key in data.keys() - {"table", "exclude", "columns"}}


ALL, SOME, REST = (1, 2, 3, 4), (1, 2), (3, 4)
SPREAD = {
    "batches": (
        {"d/fold0/{}_t2.mha": SOME, "d/fold1/{}_t2.mha": REST, "d/fold0/{}_t2_sag.mha": SOME},
        (["d"], []),
        {"t2": "d/fold*/{patient}_t2.mha"},
    ),
    "different depths": (
        {"d/{}/t2.mha": SOME, "d/late/b/{}/t2.mha": REST},
        (["d"], []),
        {"t2": "d/**/{patient}/t2.mha"},
    ),
    "a folder for each kind": (
        {"d/prostate/images/{}.mha": ALL, "d/masks/gland/{}.mha": ALL, "d/masks/vesicles/{}.mha": (1,)},
        (["d"], []),
        {
            "t2": "d/prostate/images/{patient}.mha",
            "prostate_mask": "d/masks/gland/{patient}.mha",
            "seminal_vesicle_mask": "d/masks/vesicles/{patient}.mha",
        },
    ),
    "several options": (
        {"mr2019/{}.mha": SOME, "mr2020/{}.mha": REST, "glands/{}.mha": ALL, "lesions/{}.mha": SOME},
        (["mr2019", "mr2020"], ["glands", "lesions"]),
        {"t2": "mr*/{patient}.mha", "prostate_mask": "glands/{patient}.mha", "lesion_mask": "lesions/{patient}.mha"},
    ),
    "a star would reach too far": (
        {"north/{}_t2.mha": SOME, "south/{}_t2.mha": REST, "withdrawn/{}_t2.mha": SOME},
        (["north", "south"], [], [None]),
        {},
    ),
    "two readers": (
        {"m/ann/{}_gland.mha": ALL, "m/bob/{}_gland.mha": ALL},
        ([], ["m"], ["bob"]),
        {"prostate_mask": "m/bob/{patient}_gland.mha"},
    ),
    "no clear kind": ({"m/{}.mha": ALL}, ([], ["m"], ["seminal"]), {"seminal_vesicle_mask": "m/{patient}.mha"}),
}


@pytest.mark.parametrize("layout", SPREAD)
def test_files_that_are_spread_over_several_folders(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path)
    files, arguments, expected = SPREAD[layout]
    for path in (tmp_path / name.format(f"P{number}") for name, numbers in files.items() for number in numbers):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert init_paths(tmp_path, *arguments) == expected


@pytest.mark.parametrize(
    ("images", "header", "expected"),
    [(["d"], "anonymous", "d/*/{patient}"), (["d/y1", "d/y2"], "anonymous", "d/y*/{patient}"), (["d"], "{}", "d")],
)
def test_dicom_exports_that_are_spread_over_several_folders(tmp_path, monkeypatch, images, header, expected):
    monkeypatch.chdir(tmp_path)
    for number in (1, 2):
        write_series(tmp_path / f"d/y{number}/P{number}/t2", number=number, patient=header.format(f"P{number}"))
    assert init_paths(tmp_path, images) == {"t2": expected}
    rows = check(read_config(tmp_path / "s.toml"), None)[0]["patients"]
    assert [row["t2"] and row["t2"]["series_number"] for row in rows] == [1, 2, None, None]

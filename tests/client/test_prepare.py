import shutil
from pathlib import Path

import pytest
import SimpleITK as sitk

from client.config import read_config
from client.prepare import prepare
from client.sources import find_files
from common.errors import ImageError
from tests.studies import command, patients, write_study


def entries(sites):
    cache = sites / "state/north/cache"
    return {kind: {f.name: f.stat().st_mtime_ns for f in (cache / kind).iterdir()} for kind in ("bias", "organs")}


def prepare_again(sites, **settings):
    before = entries(sites)
    prepare(read_config(sites / "north.toml"), write_study(sites, **settings))
    return {kind: len(found.items() - before[kind].items()) for kind, found in entries(sites).items()}


def test_only_what_changed_is_rebuilt(sites):
    assert prepare_again(sites) == {"bias": 0, "organs": 0}
    mask = sites / "north/masks/north-0001_sv.nii.gz"
    sitk.WriteImage(sitk.BinaryDilate(sitk.ReadImage(mask)), mask)
    assert prepare_again(sites) == {"bias": 0, "organs": 1}
    slice_ = sites / "north/mri/north-0002/010.dcm"
    slice_.write_bytes(slice_.read_bytes()[:-2] + b"\x09\x01")
    assert prepare_again(sites) == {"bias": 1, "organs": 2}
    assert prepare_again(sites, kinds=["epe"], margin_mm=3) == {"bias": 0, "organs": 16}


def test_a_damaged_entry_is_rebuilt(sites):
    entry = next((sites / "state/north/cache/organs").iterdir())
    whole = entry.read_bytes()
    entry.write_bytes(whole[:1000])
    assert prepare_again(sites) == {"bias": 0, "organs": 1}
    assert entry.read_bytes() == whole


def test_bad_patients_are_listed_and_do_not_stop_the_others(sites):
    mri = sites / "north/mri"
    missing, gap, cut, original = patients("north", "train")[:4]
    copy = patients("north", "test")[0]
    shutil.rmtree(mri / missing)
    (mri / gap / "012.dcm").unlink()
    (mri / cut / "005.dcm").write_bytes((mri / cut / "005.dcm").read_bytes()[:5000])
    shutil.copytree(mri / original, mri / copy, dirs_exist_ok=True)
    (sites / "site_configs").mkdir()
    config = (sites / "north.toml").read_text().replace('"north/', '"../north/')
    (sites / "site_configs/north.toml").write_text(config)

    done = command("client", "prepare", "--site", "north", cwd=sites)
    assert done.returncode == 0
    assert "12 patients usable for epe" in done.stderr
    assert len(done.stderr.splitlines()) == 6
    listed = (sites / "site_configs/state/north/problems.txt").read_text()
    for patient, reason in {
        missing: "T2: no file at",
        gap: "T2: a slice is missing",
        cut: f"T2: {sites}/site_configs/../north/mri/{cut}/005.dcm is damaged",
        copy: f"T2: its files have the PatientID of {original}",
    }.items():
        assert f"{patient} is left out of epe and svi: {reason}" in done.stderr
        assert f"{patient} is left out of epe and svi: {reason}" in listed
    assert (sites / "site_configs/state/north").stat().st_mode & 0o077 == 0


def test_an_unknown_site_is_one_message(tmp_path):
    done = command("client", "prepare", "--site", "yale", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_a_patient_id_is_not_a_pattern_or_a_path(tmp_path):
    for name in ("a1.nii", "a[1].nii"):
        (tmp_path / name).touch()
    assert find_files(f"{tmp_path}/{{patient}}.nii", "a[1]") == [str(tmp_path / "a[1].nii")]
    for patient in ("a*", "..", "../a1"):
        with pytest.raises(ImageError):
            find_files(f"{tmp_path}/{{patient}}", patient)


def test_a_star_does_not_reach_another_patients_files(tmp_path):
    for name in ("10_t2.nii", "case21.nii", "case1_t2.nii", "1.nii"):
        (tmp_path / name).touch()
    assert [Path(file).name for file in find_files(f"{tmp_path}/*{{patient}}*.nii", "1")] == ["1.nii", "case1_t2.nii"]


def test_leading_zeros_are_matched_unless_they_tell_patients_apart(tmp_path):
    for name in ("001234.nii", "7.nii", "05.nii", "005.nii"):
        (tmp_path / name).touch()
    pattern = f"{tmp_path}/{{patient}}.nii"
    assert [Path(find_files(pattern, patient)[0]).name for patient in ("1234", "007")] == ["001234.nii", "7.nii"]
    with pytest.raises(ImageError, match="no file at"):
        find_files(pattern, "007", everyone={"7", "007"})
    with pytest.raises(ImageError, match="could be those of 005 or 05"):
        find_files(pattern, "5")

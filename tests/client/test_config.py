from pathlib import Path

import pytest

from client.config import read_config
from common.errors import UserError

MINIMAL = 'name = "yale"\n[data]\ntable = "t.csv"\n'
EXAMPLES = sorted((Path(__file__).parents[2] / "site_configs").glob("*.toml"))


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "site.toml").write_text(text, encoding)
    return read_config(tmp_path / "site.toml")


def test_defaults_and_paths_relative_to_the_file(tmp_path):
    config = read(tmp_path, MINIMAL + 't2 = "mri/{patient}"', "utf-8-sig")
    assert (config.state, config.data.table) == (tmp_path / "state/yale", tmp_path / "t.csv")
    assert config.data.t2 == f"{tmp_path}/mri/{{patient}}"
    assert (config.policy.min_patients, config.device) == (5, "auto")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "[policy]\nmin_patient = 9", "policy: unknown key 'min_patient'; did you mean 'min_patients'"),
        (MINIMAL + "[policy]\nmin_patients = true", "min_patients: should be a valid integer"),
        (MINIMAL + "[policy]\nmin_patients = 0", "greater than or equal to 1"),
        (MINIMAL + '[data.columns]\npatients = "MRN"', "did you mean 'patient'"),
        (MINIMAL + 'number_rows = true\n[data.columns]\npatient = "MRN"', "take out either it or patient"),
        (MINIMAL + 't2 = "mri/{id}"', "only {patient} stands for"),
        (MINIMAL + r't2 = "C:\mri\{patient}"', "write paths with /"),
        ('device = "gpu"\n' + MINIMAL, "unknown device 'gpu'"),
        (MINIMAL.replace("yale", "../yale"), "must start with a letter or digit"),
        ('name = "yale"', "data: is required"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 1_000_001, "too large"),
    ],
    ids=range(12),
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_are_valid(path):
    assert read_config(path).name == path.stem

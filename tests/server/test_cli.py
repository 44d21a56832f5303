import subprocess
import sys

import pytest

from tests.studies import command, replace_in

MISTAKES = {
    "misspelt key": ("study.toml", "rounds", "round", "task 1: unknown key 'round'; did you mean 'rounds'?"),
    "unknown task": ("study.toml", '"epe"', '"EPE"', "unknown kind 'EPE'; did you mean 'epe'?"),
    "no rounds": ("study.toml", "rounds = 3", "rounds = 0", "task 1: rounds = 0 only scores a model, so it needs"),
    "site twice": ("study.toml", "['west']", "['east']", "the site 'east' is listed 2 times"),
    "no such site": ("study.toml", "west", "wets", "There is no file"),
    "not TOML": ("north.toml", '"north"', "north", "north.toml is not valid TOML"),
    "other name": ("north.toml", 'name = "north"', 'name = "nord"', 'the study calls that site "north"'),
    "no table": ("east.toml", "clinical.csv", "clinic.csv", "There is no table at"),
    "no scans": ("east.toml", "/mri/", "/MRI/", "east has no usable patient for epe or svi"),
    "no masks": ("west.toml", "prostate_mask", "# prostate_mask", "set prostate_mask in [data]"),
    "bad label": ("east/clinical.csv", ",0,", ",maybe,", "'maybe' is not yes or no"),
    "no such GPU": ("north.toml", "synthetic", 'device = "cuda:99"\nsynthetic', "the GPU does not work"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_message_and_status_2(sites, mistake):
    file, old, new, message = MISTAKES[mistake]
    replace_in(sites / file, old, new)
    done = command("server", "simulate", sites / "study.toml", "--sites", sites, cwd=sites)
    assert (done.returncode, done.stdout, done.stderr.count("Error:")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize("arguments", [["simulate"], ["simulate", "x.toml", "--demo"], ["report", "."]])
def test_incomplete_commands_say_what_to_give(arguments, tmp_path):
    done = command("server", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("Error:")) == (2, 1)


def test_reading_a_study_imports_nothing_heavy(pristine):
    code = (
        "import sys, pathlib, client.cli, server.cli, server.simulation as s;"
        f"s.read_settings(pathlib.Path({str(pristine / 'study.toml')!r}), s.Study);"
        "print(*{'torch', 'flwr', 'SimpleITK', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"

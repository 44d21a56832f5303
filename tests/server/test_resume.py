import shutil
import signal
import subprocess

import pytest

import client.run_state
import common.tasks.rounds
from common.errors import UserError
from common.storage import digest, write_arrays
from common.tasks.organ import questions as organ_questions
from tests.studies import COMMANDS, command, edit_table, model_bytes, patients, run


class Killed(BaseException):
    pass


def outputs(folder):
    files = [folder / "results.json", *folder.glob("checkpoints/*")]
    return model_bytes(folder) | {str(file.relative_to(folder)): file.read_bytes() for file in files}


def die_after_each_new_write(monkeypatch, *modules):
    seen = set()

    def write_and_die(path, arrays, note):
        write_arrays(path, arrays, note)
        if (content := digest(*arrays.values(), note | {"id": None})) not in seen:
            seen.add(content)
            raise Killed

    for module in modules:
        monkeypatch.setattr(module, "write_arrays", write_and_die)


def test_dying_after_every_site_update_and_every_checkpoint_changes_no_byte(sites, monkeypatch):
    study = {"strategy": "fedadam", "plateau_epochs": 1}
    unbroken = outputs(run(sites, "unbroken", **study))
    die_after_each_new_write(monkeypatch, client.run_state, common.tasks.rounds)
    for deaths in range(100):  # noqa: B007
        try:
            folder = run(sites, **study)
            break
        except Killed:
            pass
    assert deaths == 2 * (3 * (2 + 1) + 1)  # tasks x (rounds x (sites + the coordinator) + the last validation)
    assert outputs(folder) == unbroken


def test_a_real_process_killed_in_each_round_ends_with_the_same_bytes(sites, finished):
    arguments = ["simulate", sites / "study.toml", "--sites", sites, "--out", sites.parent / "run"]
    for sign in ("east: computing on", "epe: round 1/3", "svi: round 2/3"):
        with subprocess.Popen([COMMANDS / "server", *arguments], stderr=subprocess.PIPE, text=True) as process:
            assert any(sign in line for line in process.stderr)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    done = command("server", *arguments)
    assert "resuming after round" in done.stderr
    assert (done.returncode, done.stdout) == (0, f"{sites.parent / 'run/report.html'}\n")
    assert outputs(sites.parent / "run") == outputs(finished)


def test_a_finished_run_is_neither_trained_nor_scored_again(sites, monkeypatch):
    before = outputs(run(sites, rounds=1))
    for question in (*organ_questions.TRAINING_QUESTIONS, *organ_questions.QUESTIONS):
        monkeypatch.setattr(question, "answer", None)
    assert outputs(run(sites, rounds=1)) == before


def test_a_changed_study_or_changed_data_does_not_resume(sites, finished, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        die_after_each_new_write(patch, common.tasks.rounds)
        run(sites)
    with pytest.raises(UserError, match=r"another study \(seed changed\)"):
        run(sites, seed=2)
    table = (sites / "east/clinical.csv").read_bytes()
    edit_table(sites, "east", lambda row: row["patient"] == patients("east")[0] and {"svi": 1 - int(row["svi"])})
    with pytest.raises(UserError, match="east has other patients, values or scans"):
        run(sites)
    (sites / "east/clinical.csv").write_bytes(table)
    assert outputs(run(sites)) == outputs(finished)


def test_a_changed_start_model_does_not_resume(sites, finished):
    start = shutil.copytree(finished / "models/epe", sites / "start")
    folder = run(sites, kinds=["epe"], rounds=1, start_from="start")
    shutil.copytree(folder / "models/epe", start, dirs_exist_ok=True)
    with pytest.raises(UserError, match="began from another model"):
        run(sites, kinds=["epe"], rounds=1, start_from="start")

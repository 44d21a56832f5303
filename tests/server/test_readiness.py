import json

import pytest

from common.errors import UserError
from common.protocol.plugin import Answers
from common.tasks.local_training import Loss
from common.tasks.rounds import Position, Round, _validated
from common.tasks.schedule import Plateau
from server.report.page import write_report
from tests.studies import SMALL, edit_table, patients, replace_in, results, run


def test_every_problem_is_listed_at_once(sites):
    replace_in(sites / "west.toml", "[policy]", '[policy]\nallowed = ["svi"]')
    for site in ("north", "east"):
        edit_table(sites, site, lambda row: {"epe": 0})
    with pytest.raises(UserError) as error:
        run(sites, start_from="nowhere")
    problems = ("west does not allow", "Every training patient at north, east is negative", "is not a model's folder")
    assert all(problem in str(error.value) for problem in problems)


def test_what_will_be_withheld_is_said_first_and_then_is(sites, capsys):
    for site in SMALL:
        replace_in(sites / f"{site}.toml", "min_patients = 1", "min_patients = 3")
    task = results(run(sites, kinds=["epe"], rounds=1))
    said = capsys.readouterr().err.partition("round 1/1")[0]
    foretold = {site: f"{site} will give no results" in said for site in SMALL}
    assert foretold == {site: task["sites"][site]["positives"] is None for site in SMALL}
    assert set(foretold.values()) == {True, False}


def test_a_masked_study_does_not_fall_back_to_clear_text_when_a_site_is_too_small(sites):
    replace_in(sites / "west.toml", "min_patients = 1", "min_patients = 50")
    with pytest.raises(UserError, match="so updates cannot be masked"):
        run(sites, train=SMALL, held_out=[])
    assert '"summed"' not in (sites / "state/north/audit.jsonl").read_text()


def test_a_model_does_not_win_because_a_hard_site_was_away():
    position = Position(origin="", plateau=Plateau(learning_rate=1))
    for number, losses in enumerate([{"easy": 1, "hard": 9}, {"easy": 2}, {"easy": 0.5}, {}], 1):
        done = Round(round=number, learning_rate=1, balance=None, sites=("easy",), training_loss=1)
        position = position.model_copy(update={"history": (*position.history, done)})
        position = _validated(position, Answers({s: Loss(patients=5, total=t) for s, t in losses.items()}, {}))
        assert position.best_round == (1, 1, 3, 3)[number - 1]


def test_eligibility_holds_at_every_site_and_its_counts_pass_the_gate(sites):
    replace_in(sites / "west.toml", "min_patients = 1", "min_patients = 4")
    for site, irradiated, incomplete in (("north", 3, 2), ("east", 0, 0), ("west", 5, 1)):
        edit_table(sites, site, lambda row: {"treatment": "RP"})
        for index, name in enumerate(patients(site)[: irradiated + incomplete]):
            change = {"treatment": "RT"} if index < irradiated else {"psa": ""}
            edit_table(sites, site, lambda row, name=name, change=change: row["patient"] == name and change)
    folder = run(
        sites, kinds=["epe"], rounds=1, extra='[eligibility]\ntreatments = ["prostatectomy"]\ncomplete_risk_data = true'
    )
    flow = json.loads((folder / "results.json").read_text())["flow"]["epe"]
    by_site = {site: {why: n["patients"] for why, n in own["left_out"].items()} for site, own in flow["sites"].items()}
    assert by_site == {
        "north": {"treatments": 3, "complete_risk_data": 2},
        "east": {},
        "west": {"treatments": 4, "complete_risk_data": 0},
    }
    assert results(folder)["training_patients"]["north"] == len(
        set(patients("north", "train")) - set(patients("north")[:5])
    )
    assert "3 another treatment; 2 incomplete risk data" in write_report(folder).read_text()

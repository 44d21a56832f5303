"""Whole studies under `[privacy]`."""

import json

import pytest
from opacus.accountants import RDPAccountant

from client.audit_log import AuditLog
from client.config import Policy
from client.ledger import Account, Ledger
from common.errors import UserError
from common.imaging.nyul import PERCENTILES
from common.models.organ_net import OrganNet
from common.models.weights import flatten, state_tensors
from common.protocol.messages import Item, Packet, Refused, Request, Roster
from common.protocol.privacy import Steps, epsilon
from common.protocol.study import Study
from common.settings import read_settings
from common.tasks.epe import Epe
from common.tasks.organ.questions import Train
from common.tasks.private_step import PrivateSteps
from server.report.page import write_report
from tests.studies import open_site, patients, replace_in, results, run, write_study

PRIVATE = "[privacy]\nepsilon = 3\ndelta = 1e-5"


class Killed(BaseException):
    pass


def test_epsilon_after_five_rounds_and_kills_is_one_accountants_over_the_steps_taken(sites, monkeypatch):
    accountant, step, append, deaths = RDPAccountant(), PrivateSteps.step, AuditLog.append, {2, 4}

    def counted_step(self, organs, labels):
        if self._trainer.optimiser.param_groups[0]["lr"]:  # The timed step learns nothing and is thrown away.
            rate = self._expected_batch / len(patients("north", "train"))
            accountant.step(noise_multiplier=self._clipper.noise_multiplier, sample_rate=rate)
        step(self, organs, labels)

    def die_before_sending(log, event, details):
        head = append(log, event, details)
        if sent := deaths & {item["round"] for item in details["items"] if item["kind"] == "summed"}:
            assert (sites / "state/north/ledger.json").exists()
            deaths.difference_update(sent)
            raise Killed
        return head

    monkeypatch.setattr(PrivateSteps, "step", counted_step)
    monkeypatch.setattr(AuditLog, "append", die_before_sending)
    study = {"train": ["north"], "rounds": 5, "extra": PRIVATE}
    for _ in range(2):
        with pytest.raises(Killed):
            run(sites, **study)
    folder = run(sites, **study)
    spent = json.loads((folder / "results.json").read_text())["epsilon"]
    assert spent["north"]["run"] == spent["north"]["total"] == pytest.approx(accountant.get_epsilon(1e-5), rel=1e-9)
    assert 2.97 < spent["north"]["run"] <= 3
    assert spent["west"]["run"] == 0
    assert {
        (row["training_loss"], row["learning_rate"], row["balance"]) for row in results(folder, "svi")["history"]
    } == {(None, 1e-4, None)}
    page = write_report(folder).read_text()
    assert f"<td>{spent['north']['run']:.2f}</td>" in page and "It does not cover" in page
    assert "SumLandmarks" not in (sites / "state/north/audit.jsonl").read_text()


def test_the_budget_lasts_across_studies_and_a_spent_one_refuses(sites):
    replace_in(sites / "north.toml", "[policy]", "[policy]\nmax_epsilon = 4.6")
    study = {"train": ["north"], "kinds": ["epe"], "rounds": 1, "extra": PRIVATE}
    run(sites, "first", **study)
    spent = json.loads((run(sites, "second", **study) / "results.json").read_text())["epsilon"]["north"]
    assert spent["run"] <= 3 < spent["total"] <= 4.6
    ledger = (sites / "state/north/ledger.json").read_text()
    with pytest.raises(UserError, match="north has too little privacy budget left"):
        run(sites, "third", **study)
    assert (sites / "state/north/ledger.json").read_text() == ledger


@pytest.mark.parametrize("limit", ["budget", "approval"])
def test_the_ledger_itself_stops_at_the_budget_and_at_what_was_approved(tmp_path, limit):
    steps = Steps(count=10, sample_rate=0.1, noise_multiplier=1.5)
    ledger = Ledger(tmp_path, Policy(max_epsilon=epsilon([steps] * 3, 1e-5) if limit == "budget" else None))

    def charge(update):
        account = Account(study="s", run="r", task="epe", steps=steps, last_update=update)
        ledger.charge(account, approved_steps=30 if limit == "approval" else 1000)

    for update in "aabbc":
        charge(update)
    with pytest.raises(Refused):
        charge("d")
    assert [account.steps.count for account in ledger.accounts()] == [30]


def test_an_update_that_never_left_is_charged_before_another_builds_on_it(sites, monkeypatch):
    site = open_site(sites / "north.toml")
    study = read_settings(write_study(sites, kinds=["epe"], extra=PRIVATE), Study)
    weights = flatten(state_tensors(OrganNet(study.task[0].grid.shape, "group")))

    def train(number):
        question = Train(landmarks=PERCENTILES, round=number, learning_rate=1e-4, statistics=0, parameters=len(weights))
        roster = Roster(sites=["north"], patients=100, nonce="0" * 32)
        item = Item(plugin="epe", question="Train", fields=question.model_dump(), attachment="w", roster=roster)
        site.handle(
            Packet(Request(run="0" * 32, study=study, action="ask", items=[item]).model_dump_json(), {"w": weights})
        )

    def die(*arguments, **options):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Ledger, "charge", die)
        train(1)
    train(2)
    a_round, _ = study.task[0].private_round(len(patients("north", "train")))
    assert Ledger(sites / "state/north", Policy()).accounts()[0].steps.count == 2 * a_round.count


@pytest.mark.parametrize(
    "setting", [{"norm": "batch"}, {"balance_stages": [1]}, {"stratified_batches": True}, {"plateau_epochs": 2}]
)
def test_a_setting_that_would_void_the_guarantee_is_refused(tmp_path, setting):
    with pytest.raises(UserError, match=rf"\[privacy\] fixes {next(iter(setting))}"):
        read_settings(write_study(tmp_path, extra=PRIVATE, **setting), Study)


def test_a_task_that_dp_sgd_cannot_protect_refuses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Epe, "private_settings", None)
    with pytest.raises(UserError, match="DP-SGD cannot protect epe"):
        read_settings(write_study(tmp_path, extra=PRIVATE), Study)

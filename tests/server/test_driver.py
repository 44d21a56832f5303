"""The plug-in contract, with a plug-in that has no images and no network."""

import json
from typing import ClassVar

import numpy as np
import pytest

from common.flower.local_grid import LocalGrid
from common.protocol.encoding import Summand
from common.protocol.plugin import Plugin, together
from common.protocol.questions import Needs, SumQuestion
from common.settings import Frozen
from server.simulation import simulate
from tests.studies import SMALL, write_study


class SumPowers(SumQuestion):
    centre: float
    power: int
    lengths: ClassVar = (1, 0)

    def answer(self, visit):
        return Summand(((visit.labels - self.centre) ** self.power).sum(keepdims=True))


class Moments(Frozen):
    values: list[float]


class CentralMoments(Plugin):
    def needs(self):
        return Needs(label="epe")

    def questions(self):
        return [SumPowers]

    def run(self, run):
        def mean(centre, power):
            question = SumPowers(splits=("train", "validation", "test"), centre=centre, power=power)
            total = yield from run.sum(question, run.study.sites)
            return total.statistics[0] / sum(total.patients.values())

        centre = yield from mean(0, 1)
        return Moments(values=(yield from together(mean(centre, 2), mean(centre, 3))))


@pytest.fixture
def drive(sites, tmp_path, monkeypatch):
    monkeypatch.setattr("common.protocol.study.task_type", lambda kind: CentralMoments)
    study = write_study(sites, kinds=[], train=SMALL, held_out=[], extra='task = [{kind = "one"}, {kind = "two"}]')
    pull = LocalGrid.pull_messages

    def drive(folder, order=list):
        trips = []

        def pull_in_order(grid, message_ids):
            trips.extend(message_ids[:1])
            return pull(grid, order(message_ids))

        monkeypatch.setattr(LocalGrid, "pull_messages", pull_in_order)
        return json.loads((simulate(study, sites, tmp_path / folder) / "results.json").read_text()), len(trips)

    return drive


def test_a_new_plugin_gets_pooled_answers_batching_and_replay(drive, sites):
    tables = [np.genfromtxt(sites / name / "clinical.csv", delimiter=",", names=True) for name in SMALL]
    labels = np.concatenate([table["epe"] for table in tables])
    first, rounds = drive("run")
    assert first["tasks"]["two"]["values"] == pytest.approx([labels.var(), np.mean((labels - labels.mean()) ** 3)])
    assert rounds == 8  # open, the rosters, both plug-ins' means, all four moments, three for the flow, close
    assert drive("run") == (first, 2)


def test_the_order_of_replies_changes_nothing(drive):
    assert drive("forward") == drive("backward", reversed)

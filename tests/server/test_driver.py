"""The plug-in contract, with a plug-in that has no images and no network."""

import numpy as np
import pytest

from client.config import read_config
from client.site import Site
from common.protocol import registry
from common.protocol.encoding import Summand
from common.protocol.plugin import Plugin, together
from common.protocol.questions import Needs, SumQuestion
from common.protocol.study import Study
from common.settings import Frozen
from server.driver import Driver
from server.run_store import RunStore
from tests.studies import SMALL


class SumPowers(SumQuestion):
    centre: float
    power: int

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
            return total.value.statistics[0] / sum(total.patients.values())

        centre = yield from mean(0, 1)
        return Moments(values=(yield from together(mean(centre, 2), mean(centre, 3))))


@pytest.fixture
def drive(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "task_type", lambda kind: CentralMoments)
    monkeypatch.setattr("common.protocol.study.task_type", registry.task_type)
    study = Study(name="toy", train_sites=list(SMALL), task=[{"kind": "one"}, {"kind": "two"}])

    def drive(folder, order=list):
        handlers = {name: Site(read_config(sites / f"{name}.toml"), pytest.fail) for name in SMALL}
        rounds = []

        def exchange(packets):
            rounds.extend([len(packets)] if packets else [])
            return ((name, handlers[name].handle(packets[name])) for name in order(packets))

        return Driver(study, sites, RunStore(tmp_path / folder, "0" * 32), exchange).run(), len(rounds)

    return drive


def test_a_new_plugin_gets_pooled_answers_batching_and_replay(drive, sites):
    tables = [np.genfromtxt(sites / name / "clinical.csv", delimiter=",", names=True) for name in SMALL]
    labels = np.concatenate([table["epe"] for table in tables])
    first, rounds = drive("run")
    assert first["tasks"]["two"]["values"] == pytest.approx([labels.var(), np.mean((labels - labels.mean()) ** 3)])
    assert rounds == 4  # open, both plug-ins' means, all four moments, close
    assert drive("run") == (first, 2)


def test_the_order_of_replies_changes_nothing(drive):
    assert drive("forward") == drive("backward", reversed)

import json
import shutil

import numpy as np
import pytest

from benchmarks.federation import Federation, wait_until, write_plain_sites
from client.config import read_config
from client.membership import Membership
from tests.toy import value_at

SITES = ("a", "b", "c", "d")


class ToyFederation(Federation):
    def run(self, sites=SITES[:3], study="", task="", *options, out="run"):
        text = f'name = "toy"\ntrain_sites = {list(sites)}\n{study}\n[[task]]\nkind = "toy"\n{task}\n'
        (self.folder / "study.toml").write_text(text)
        return self.server("run", "study.toml", "--out", out, *options)

    def fault(self, site, text):
        (self.folder / f"{site}.fault").write_text(text)

    def stall(self, site, number, *arguments, **options):
        """Start a run, and return it once `site` is stuck in that round."""
        self.fault(site, f"{number} slow")
        before = self.clients[site].text.count(f"toy round {number}")
        run = self.run(*arguments, **options)
        wait_until(lambda: self.clients[site].text.count(f"toy round {number}") > before, lambda: run.text)
        return run

    def membership(self, site):
        return Membership.find(read_config(self.folder / f"{site}.toml"), None)

    def results(self, out="run"):
        return json.loads((self.folder / out / "results.json").read_text())

    def rosters(self, out="run"):
        """Each round's sites, once its mean is checked to be theirs."""
        toy = self.results(out)["tasks"]["toy"]
        for number, (sites, mean) in enumerate(zip(toy["sites"], toy["means"], strict=True), 1):
            assert mean == (pytest.approx(np.mean([value_at(site, number) for site in sites])) if sites else None)
        return ["".join(sites) for sites in toy["sites"]]


@pytest.fixture
def toy(tmp_path):
    """With its sites' configs written, and nothing started."""
    write_plain_sites(tmp_path, SITES)
    with ToyFederation(tmp_path, "tests.toy") as federation:
        yield federation


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    write_plain_sites(folder, SITES)
    with ToyFederation(folder, "tests.toy") as federation:
        federation.found(SITES)
        federation.start_sites(SITES)
        yield federation


@pytest.fixture
def running(_running):
    """Four connected sites, shared by a module's tests."""
    started = len(_running.processes)
    yield _running
    for process in _running.processes[started:]:
        if process is not _running.link and process not in _running.clients.values():
            process.die()
    for fault in _running.folder.glob("*.fault"):
        fault.unlink()
    shutil.rmtree(_running.folder / "run", ignore_errors=True)

"""Awkward cohorts through every analysis, with all that the coordinator then holds taken together."""

import pytest

from benchmarks.awkward_cohorts import awkward_study
from common.disclosure.register import Grant, Register
from server.report.page import write_report
from tests.disclosure import Watcher, smallest_remainder


def test_the_watcher_finds_what_is_left_by_subtraction():
    everyone, first, second = set(range(30)), set(range(10)), set(range(10, 28))
    assert sorted(smallest_remainder([everyone, first, second], 5)) == [28, 29]
    assert smallest_remainder([everyone, first, set(range(8, 25))], 5) is None


@pytest.mark.parametrize("seed", range(4))
def test_in_any_analysis(tmp_path, monkeypatch, seed):
    watcher = Watcher(monkeypatch, 5)
    folder = awkward_study(tmp_path, seed)
    assert len(watcher.exact) > 50
    assert watcher.leaks(folder) == []
    assert "Patient flow" in write_report(folder).read_text()


def test_without_the_register_somebody_would(tmp_path, monkeypatch):
    monkeypatch.setattr(Register, "grant", lambda register, claim: Grant(claim.selection))
    watcher = Watcher(monkeypatch, 5)
    leaks = watcher.leaks(awkward_study(tmp_path, 0))
    assert any("differ by" in leak for leak in leaks)
    assert any("leave" in leak for leak in leaks)

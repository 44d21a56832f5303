"""Sites that are slow, fail or die, with real processes."""

import time

import pytest

from benchmarks.federation import wait_until
from tests.studies import replace_in

FAULTS = {
    "nan": "got values that are not finite",
    "shape": "sent an update of the wrong shape",
    "memory": "ran out of memory",
    "disk": "ran out of disk",
}


@pytest.mark.parametrize("fault", ["nan", "memory", "disk"])
def test_a_failing_site_is_waited_for_by_name_until_it_is_mended(running, fault):
    running.fault("b", f"2 {fault}")
    run = running.run().says(f"Waiting: b {FAULTS[fault]}")
    running.fault("b", "")
    run.ends()
    assert running.rosters() == ["abc"] * 3
    assert [(i["site"], i["round"], i["outcome"]) for i in running.results()["incidents"]] == [("b", 2, "rejected")]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_quorum_goes_on_without_a_failing_site_and_the_report_says_so(running, fault):
    running.fault("b", f"2 {fault}")
    running.run("abcd", "quorum = 3").ends()
    assert running.rosters() == ["abcd", "acd", "abcd"]
    report = (running.folder / "run/report.html").read_text()
    assert f"<strong>b</strong></td><td>It {FAULTS[fault]}" in report
    assert "<td>toy: round 2</td><td>Went on without it</td>" in report


def test_an_unmasked_quorum_weights_the_sites_that_replied(running):
    for site in "ab":
        (running.folder / "study.toml").write_text(
            'name = "toy"\ntrain_sites = ["a", "b"]\nquorum = 1\n[[task]]\nkind = "toy"'
        )
        running.client("approve", site, "study.toml", "--yes").ends()
    running.fault("a", "1 nan")
    running.run("ab", "quorum = 1").ends()
    assert running.rosters() == ["b", "ab", "ab"]


def test_a_slow_site_is_waited_for_and_shown_in_the_status(running):
    run = running.stall("c", 2, study="deadline_seconds = 1").says("Waiting: c is past its deadline")
    wait_until(lambda: "c is past its deadline" in running.server("status").ends(), "the status")
    running.fault("c", "")
    run.ends()
    assert running.rosters() == ["abc"] * 3


def test_a_late_site_drops_its_round_and_joins_a_later_one(running):
    running.fault("d", "1 slow")
    running.run("abcd", "quorum = 3\ndeadline_seconds = 5").ends()
    assert running.rosters() == ["abc", "abcd", "abcd"]
    assert "no longer needs this round" in running.clients["d"].text


def test_too_few_for_the_quorum_are_never_masked_or_sent_in_the_clear(running):
    for site in "cd":
        running.fault(site, "2 nan")
    run = running.run("abcd", "quorum = 3").says("c got values").says("d got values").says("Waiting: ")
    running.fault("c", "")
    run.ends()
    assert running.rosters() == ["abcd", "abc", "abcd"]


def test_divergence_at_every_site_ends_the_run(running):
    for site in "abc":
        running.fault(site, "1 nan")
    assert "lower learning_rate" in running.run().ends(2)


def test_a_site_killed_and_restarted_at_once_gets_its_work_again(running):
    run = running.stall("a", 2)
    running.clients["a"].die()
    running.fault("a", "")
    running.start_site("a")
    run.ends(seconds=30)
    assert running.rosters() == ["abc"] * 3


@pytest.mark.parametrize(("noticed", "second"), [(True, "bcd"), (False, "")])
def test_a_site_that_dies_after_its_reply_costs_a_quorum_at_most_that_round(running, noticed, second):
    before = running.clients["a"].text.count("toy round 2")
    run = running.stall("d", 2, "abcd", "quorum = 3")
    wait_until(lambda: running.clients["a"].text.count("toy round 2") > before, "a's round")
    wait_until(lambda: not list(running.home.glob("spool/requests/a.*")), "a's reply")
    time.sleep(0.5)
    running.clients["a"].die()
    if noticed:
        wait_until(lambda: running.status()["sites"]["a"]["state"] == "offline", "a")
    running.fault("d", "")
    run.ends()
    running.start_sites("a")
    assert running.rosters() == ["abcd", second, "bcd"]
    assert (
        "<td>It was offline</td><td>toy: rounds 2 to 3, CountLevels</td>"
        in (running.folder / "run/report.html").read_text()
    )


def test_a_quorum_starts_without_a_site_and_takes_it_in_when_it_comes(running):
    running.clients["d"].die()
    run = running.stall("a", 2, "abcd", "quorum = 3")
    running.start_sites("d")
    wait_until(lambda: running.status()["sites"]["d"]["state"] == "online", "d")
    time.sleep(0.5)
    running.fault("a", "")
    assert "The quorum goes on without a site: d is offline" in run.ends()
    assert running.rosters() == ["abc", "abc", "abcd"]


def test_under_a_quorum_analyses_go_on_without_a_site_that_is_away_and_say_so(running):
    running.clients["d"].die()
    running.run("abcd", 'quorum = 3\nanalysis = [{kind = "cohort"}]', "rounds = 1").ends()
    running.start_sites("d")
    assert list(running.results()["analyses"]["cohort"]["tables"]["site"]["patients"]) == ["a", "b", "c"]
    assert "Left out of the analyses" in (running.folder / "run/report.html").read_text()


def test_the_run_outlives_the_link(running):
    run = running.stall("a", 2)
    running.link.die()
    running.fault("a", "")
    run.says("the link is not running")
    running.start_link()
    run.ends()
    assert running.rosters() == ["abc"] * 3


def test_a_stopped_runs_work_is_dropped_and_not_replayed(running):
    run = running.stall("a", 3)
    running.clients["b"].die()
    assert "Another study is running" in running.server("run", "study.toml", "--out", "other").ends(2)
    assert "Stopped the study" in running.server("stop").ends()
    assert "The same command resumes" in run.ends(1)
    assert running.status()["runs"][0]["state"] == "stopped"
    running.clients["a"].says("no longer needs this round")
    assert not [*running.home.glob("spool/requests/*"), *running.home.glob("spool/tails/*")]
    running.start_sites("b")
    running.run(task="rounds = 1").ends()
    assert running.rosters() == ["abc"]
    assert "toy round 3" not in running.clients["b"].text


def test_a_killed_runs_work_is_not_handed_out(running):
    run = running.stall("a", 2)
    running.clients["a"].die()
    run.die()
    running.start_sites("a")
    wait_until(lambda: not list(running.home.glob("spool/requests/*")), "the request to go")
    assert "toy round" not in running.clients["a"].text
    assert running.status()["runs"][0]["state"] == "interrupted"


def test_a_table_that_changes_during_a_run_stops_it(running):
    run = running.stall("a", 2, "abcd", "quorum = 3")
    replace_in(running.folder / "table.csv", "p0,train,0", "p0,train,1")
    running.fault("a", "")
    assert "has other patients, values or scans" in run.ends(2)
    assert not (running.folder / "run/results.json").exists()


def test_a_230_mb_model_travels_and_one_past_the_limit_is_refused_before_training(running):
    running.run(task="rounds = 1\nsize = 57_500_000").ends()
    assert running.rosters() == ["abc"]
    before = running.clients["a"].text.count("toy round")
    assert "the limit is 1,000 MB" in running.run(task="size = 251_000_000", out="large").ends(2)
    assert running.clients["a"].text.count("toy round") == before


def test_a_dry_run_lists_every_problem_at_once_and_trains_nothing(running):
    running.clients["b"].die()
    table = (running.folder / "table.csv").rename(running.folder / "moved.csv")
    said = running.run("abc", "", "", "--dry-run").ends(2)
    table.rename(running.folder / "table.csv")
    assert all(problem in said for problem in ("a has a problem with its data", "b is offline", "c has a problem"))
    running.start_sites("b")
    assert "ready to run" in running.run("abc", "", "", "--dry-run").ends()
    assert "toy round" not in running.clients["b"].text
    assert not (running.folder / "run").exists()

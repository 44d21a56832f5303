"""Three hospitals with scans, at their default policy on approval, as real processes over TLS.

Canaries are planted in their IDs, paths, DICOM headers, table cells and exceptions.
"""

import json
import os
import pty
import shutil
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.federation import Federation, wait_until
from common.disclosure.merging import Merge
from common.disclosure.survey import Survey
from common.protocol.messages import Packet, Refused
from common.protocol.registry import ANALYSES, TASKS
from common.protocol.study import Study
from common.settings import read_settings
from tests.canaries import CANARY
from tests.studies import SMALL, model_bytes, open_site

SECRETS = [CANARY, CANARY.lower(), CANARY.upper(), *(f"{site}-00" for site in SMALL), "clinical.csv", "19470311"]


def assert_no_secret(content, where):
    assert not [secret for secret in SECRETS if secret.encode() in content], where


@pytest.fixture(scope="module")
def federation(every_method, tmp_path_factory):
    folder = shutil.copytree(every_method[0], tmp_path_factory.mktemp("federation") / "hospitals")
    (folder / "tap").mkdir()
    with Federation(folder, "tests.toy", WIRETAP=str(folder / "tap")) as federation:
        federation.found(SMALL)
        keyboard, terminal = pty.openpty()
        federation.start_sites(["north", "east"])
        federation.start_sites(["west"], stdin=terminal)
        run = federation.server("run", "study.toml", "--out", "run")
        for site in SMALL:
            run.says(f"{site} has yet to approve")
        federation.unapproved_status = wait_until(lambda: (s := federation.status())["runs"][0]["waiting"] and s, "it")
        federation.unapproved_logs = {s: (folder / f"state/{s}/audit.jsonl").read_text() for s in SMALL}
        federation.approval = federation.client("approve", "north", "--yes", "--by", "=Ethics board").ends()
        federation.client("approve", "east", "study.toml", "--yes").ends()
        federation.clients["west"].says("Approve small?")
        os.write(keyboard, b"y\n")
        federation.said = run.ends(seconds=300)
        yield federation
        for end in (keyboard, terminal):
            os.close(end)


def test_the_weights_and_results_are_those_of_the_simulation(federation):
    real, simulated = federation.folder / "run", federation.folder / "simulated"
    assert model_bytes(real) == model_bytes(simulated)
    assert (real / "results.json").read_text() == (simulated / "results.json").read_text()
    assert federation.said.endswith(f"{real / 'report.html'}\n")


def test_readiness_comes_before_training(federation):
    before = federation.said[: federation.said.index("round 1/3")]
    assert all(words in before for words in ("positive)", "a round", " recurred", "should take about"))


def test_nothing_about_patients_is_sent_before_approval(federation):
    assert set(federation.unapproved_status["runs"][0]["waiting"].values()) == {"not_approved"}
    for log in federation.unapproved_logs.values():
        entries = [json.loads(line) for line in log.splitlines()]
        since = entries[[entry["event"] for entry in entries].index("enrolled") + 1 :]
        assert [entry["reply"] for entry in since] == [
            {"synthetic": True, "min_patients": 1, "items": [], "failure": "not_approved"}
        ]


def test_an_approval_shows_the_keys_that_the_other_admins_see(federation):
    for site in ("east", "west"):
        key = federation.status()["sites"][site]["key"]
        assert f"{site} trains. Key {key}" in federation.approval
        assert f"{site}'s key is {key}" in federation.clients[site].text
    assert "running statistics (masked)" in " ".join(federation.approval.split())


def test_the_audit_log_tells_what_left_and_who_approved(federation):
    head = federation.status()["sites"]["north"]["log_head"]
    summary = federation.client("audit", "north", "--head", head).ends()
    assert "was approved by =Ethics board" in summary
    assert "3 x epe Train: masked (9 patients)" in summary
    assert ",'=Ethics board" in federation.client("audit", "north", "--csv").ends()
    assert "rewritten or cut short" in federation.client("audit", "east", "--head", head).ends(2)


def test_no_canary_is_in_any_byte_sent_or_anywhere_at_the_coordinator(federation):
    sent = list(federation.folder.glob("tap/*.sent"))
    assert sum(file.stat().st_size for file in sent) > 3 * 3 * 10**7
    kept = [
        *federation.home.rglob("*"),
        *federation.folder.glob("run/**/*"),
        *federation.folder.glob("logs/*-server-*"),
    ]
    for file in filter(os.path.isfile, [*sent, *kept]):
        assert_no_secret(file.read_bytes(), file)
    assert CANARY in federation.clients["north"].text


def test_no_canary_leaves_when_a_question_fails(every_method, tmp_path, monkeypatch):
    folder, requests = every_method
    config = folder / "failing.toml"
    state = shutil.copytree(folder / "state/north", tmp_path / "state")
    config.write_text(f"state = {str(state)!r}\n" + (folder / "north.toml").read_text())
    site = open_site(config, lambda error: None)
    plugins = read_settings(folder / "study.toml", Study).plugins.values()
    assert {plugin.kind for plugin in plugins} == {*TASKS, *ANALYSES}
    asked = {}
    for packet in requests:
        for item in json.loads(packet.header)["items"]:
            if item["step"] == "answer":
                asked.setdefault(item["question"], (packet, item))
    # These ask for nothing but the gate's own count, or only where a minimum above one has to be met.
    for question in {question for plugin in plugins for question in plugin.questions()} - {Merge, Survey}:
        request, item = asked[question.__name__]
        alone = Packet(json.dumps(json.loads(request.header) | {"items": [item]}), request.arrays)
        for error in (RuntimeError(CANARY), OSError(2, CANARY, CANARY), KeyError(CANARY), Refused(CANARY), CANARY):

            def answer(question, visit, error=error):
                if isinstance(error, Exception):
                    raise error
                return error

            monkeypatch.setattr(question, "answer", answer)
            try:
                reply = site.handle(alone)
            except ValueError:
                continue  # Nothing is sent.
            assert json.loads(reply.header)["failure"] in ("crashed", "needs_admin", "bad_request", "unsafe_sum")
            assert_no_secret(reply.header.encode(), question)
            assert not reply.arrays


def test_no_process_turns_to_any_other_address(federation):
    assert set((federation.folder / "tap/addresses").read_text().splitlines()) == {f"127.0.0.1 {federation.port}"}


def test_the_dashboard_is_for_loopback_names_and_only_reads(federation):
    url, opener = federation.status()["dashboard"], urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert url.startswith("http://127.0.0.1:")
    for request, status in (
        (urllib.request.Request(url, headers={"host": "elsewhere.example"}), 400),
        (urllib.request.Request(url, method="POST"), 405),
        (urllib.request.Request(f"{url}reports/..%2Fca.key"), 404),
    ):
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            opener.open(request)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_dashboard_in_a_browser(federation):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        page, errors = browser.new_page(), []
        page.on("console", lambda message: errors.append(message.text))
        page.goto(federation.status()["dashboard"])
        expect(page.locator("#sites .online")).to_have_count(3)
        expect(page.locator("figure polyline")).to_have_count(2 * (len(TASKS) - 1))
        expect(page.locator("figcaption", has_text="SVI")).to_contain_text("round 6 of 6")
        federation.clients["east"].die()
        expect(page.locator("#sites tr", has_text="east")).to_contain_text("offline", timeout=30_000)
        page.get_by_role("link", name="Report").click()
        expect(page.locator("h1")).to_have_text("Study small")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert errors == []
    federation.start_sites(["east"])


def test_killing_a_site_the_link_and_the_run_changes_no_weight(federation):
    arguments = ("run", "study.toml", "--out", "killed")
    run = federation.server(*arguments).says("should take about")
    federation.clients["north"].die()
    federation.start_site("north")
    run.says("svi: round 1/3")
    federation.link.die()
    federation.start_link()
    run.says("epe: round 2/3").die()
    assert "resuming after round" in federation.server(*arguments).ends(seconds=300)
    assert model_bytes(federation.folder / "killed") == model_bytes(federation.folder / "simulated")


def test_purging_leaves_no_trace_of_patients_and_keeps_the_records(federation):
    state = federation.folder / "state/north"
    assert CANARY in federation.client("check", "north").ends()
    assert "stop it first" in federation.client("purge", "north").ends(2)
    federation.clients["north"].die()
    federation.client("purge", "north").ends()
    left = [file for file in state.rglob("*") if file.is_file()]
    assert not [file for file in left if file.relative_to(state).parts[0] in ("cache", "runs")]
    for file in left:
        assert_no_secret(file.read_bytes(), file)
    assert "Purged by" in federation.client("audit", "north").ends()
    federation.start_sites(["north"])
    assert "north has lost or purged" in federation.server("run", "study.toml", "--out", "killed").ends(2)

import json

import numpy as np
import pytest

from client.config import SiteConfig, read_config
from client.gate import Gate, Handover
from client.site import Site
from common.clinical.patient import Patient
from common.protocol.encoding import OutOfRange, Summand
from common.protocol.messages import Item, Packet, Reply, Request
from common.protocol.questions import Case
from common.protocol.study import Study
from common.tasks.organ_questions import Classes, CountClasses, Device, SumLandmarks

STUDY = Study(
    name="s", train_sites=["north"], held_out_sites=["west"], task=[{"kind": "epe", "spacing_mm_zyx": [5, 3, 3]}]
)
REQUEST = Request(run="0" * 32, study=STUDY, action="ask")


@pytest.fixture
def release(tmp_path):
    gate = Gate(SiteConfig(name="north", state=tmp_path, data={"table": "unused.csv"}))

    def release(question, positives, negatives, answer):
        cases = [Case(Patient(str(i)), "train", i < positives) for i in range(positives + negatives)]
        packet = gate.release(REQUEST, [Handover(question, cases, lambda: answer)])
        return Reply.model_validate_json(packet.header).items[0], packet.arrays

    return release


@pytest.mark.parametrize(
    ("positives", "negatives", "cause"),
    [(5, 5, None), (0, 5, None), (7, 0, None), (4, 50, "few_in_class"), (50, 1, "few_in_class"), (0, 0, "no_patients")],
)
def test_each_class_holds_enough_patients_or_nobody(release, positives, negatives, cause):
    item, _ = release(CountClasses(), positives, negatives, Classes(positives=positives, negatives=negatives))
    assert getattr(item, "cause", None) == cause


def test_a_sum_must_cover_enough_patients(release):
    item, arrays = release(SumLandmarks(), 2, 2, Summand(np.ones(3)))
    assert (item.cause, arrays) == ("few_patients", {})
    item, arrays = release(SumLandmarks(), 1, 4, Summand(np.ones(3)))
    assert (item.patients, len(arrays)) == (5, 2)


def test_the_gate_does_not_take_the_plugins_word(release):
    assert release(CountClasses(), 6, 6, Classes(positives=9, negatives=3))[0].cause == "small_cell"
    with pytest.raises(ValueError, match="did not count the patients"):
        release(CountClasses(), 6, 6, Classes(positives=60, negatives=60))
    with pytest.raises(TypeError):
        release(CountClasses(), 6, 6, Device(device="cpu", precision="float32"))
    with pytest.raises(OutOfRange):
        release(SumLandmarks(), 6, 6, Summand(np.array([np.nan])))


def test_every_reply_is_in_the_audit_log(release, tmp_path):
    release(CountClasses(), 6, 7, Classes(positives=6, negatives=7))
    release(SumLandmarks(), 6, 6, Summand(np.ones(3)))
    first, second = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert first["reply"]["items"][0]["fields"] == {"positives": 6, "negatives": 7}
    assert second["arrays"]["0.statistics"]["bytes"] == 48


def ask(sites, name, question, fields, errors=None):
    site = Site(read_config(sites / f"{name}.toml"), pytest.fail if errors is None else errors.append)
    request = REQUEST.model_copy(update={"items": (Item(plugin="epe", question=question, fields=fields),)})
    return site.handle(Packet(request.model_dump_json()))


@pytest.mark.parametrize(
    ("name", "question", "fields"),
    [
        ("north", "os.system", {}),
        ("north", "SumLandmarks", {"splits": ["test"]}),
        ("north", "SumLandmarks", {"splits": []}),
        ("north", "SumLandmarks", {"patient": "north-0001"}),
        ("east", "SumLandmarks", {}),
    ],
)
def test_a_site_answers_only_what_is_installed_and_in_the_study(sites, name, question, fields):
    packet = ask(sites, name, question, fields)
    assert (json.loads(packet.header)["failure"], packet.arrays) == ("bad_request", {})


def test_a_held_out_site_hands_nobody_to_training(sites):
    assert json.loads(ask(sites, "west", "SumLandmarks", {}).header)["items"][0]["cause"] == "no_patients"


def test_exception_text_stays_at_the_site(sites, monkeypatch):
    def fail(question, visit):
        raise RuntimeError(visit.cases[0].patient.id)

    monkeypatch.setattr(SumLandmarks, "answer", fail)
    errors = []
    packet = ask(sites, "north", "SumLandmarks", {}, errors)
    assert json.loads(packet.header) == {"synthetic": True, "items": [], "failure": "crashed"}
    assert str(errors[0]).startswith("north-00")

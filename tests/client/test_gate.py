import json
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from client.admission import Admitted
from client.config import SiteConfig
from client.gate import Gate, Handover
from client.masker import Masker
from common.clinical.patient import Patient
from common.disclosure.tables import CrossTable
from common.keys import SiteKeys
from common.protocol.encoding import OutOfRange, Summand
from common.protocol.messages import Item, Packet, Refused, Reply, Request, Roster
from common.protocol.questions import Case
from common.protocol.rows import GROUPS, Factor, Rows
from common.protocol.study import Study
from common.stats.classification import Performance, ScoreSite
from common.stats.site_counts import CountLevels
from common.tasks.counting import Classes, CountClasses
from common.tasks.local_training import Device, Loss
from common.tasks.organ.questions import SumLandmarks, ValidationLoss
from tests.studies import open_site

STUDY = Study(
    name="s", train_sites=["north"], held_out_sites=["west"], task=[{"kind": "epe", "spacing_mm_zyx": [5, 3, 3]}]
)
REQUEST = Request(run="0" * 32, study=STUDY, action="ask")
ROSTER = Roster(sites=["north"], patients=1000, nonce="0" * 32)


def rows_of(cases):
    return Rows(lambda name: np.array([case.label for case in cases], float), np.arange(len(cases)))


def masker(folder):
    return Masker("north", SiteKeys.at(folder / "keys.json"), folder)


@pytest.fixture
def release(tmp_path):
    gate = Gate(SiteConfig(name="north", state=tmp_path, data={"table": "unused.csv"}))

    def release(question, positives, negatives, answer, step="answer", roster=ROSTER):
        cases = [Case(Patient(str(i)), "train", i < positives) for i in range(positives + negatives)]
        item = Item(plugin="epe", question=type(question).__name__, fields={}, step=step, roster=roster)
        packet = gate.release(
            REQUEST, [Handover(item, question, Admitted(cases, rows_of(cases)), lambda: answer)], masker(tmp_path)
        )
        return Reply.model_validate_json(packet.header).items[0], packet.arrays

    return release


@pytest.mark.parametrize(
    ("positives", "negatives", "cause"),
    [(5, 5, None), (0, 5, None), (7, 0, None), (4, 50, "few_in_class"), (50, 1, "few_in_class"), (0, 0, "no_patients")],
)
def test_each_class_holds_enough_patients_or_nobody(release, positives, negatives, cause):
    answer = Performance(positives=positives, negatives=negatives, auc=None, calls=None)
    item, _ = release(ScoreSite(who=GROUPS["test"], label="epe", score="x"), positives, negatives, answer)
    assert getattr(item, "cause", None) == cause


def test_a_sum_must_cover_enough_patients(release):
    item, arrays = release(SumLandmarks(), 2, 2, Summand(np.ones(3)))
    assert (item.cause, arrays) == ("few_patients", {})
    item, arrays = release(SumLandmarks(), 1, 4, Summand(np.ones(3)))
    assert (item.kind, len(arrays)) == ("summed", 2)
    assert release(SumLandmarks(), 1, 4, None, "count")[0].patients == 5


@given(st.integers(0, 12), st.integers(0, 12), st.integers(1, 7), st.integers(0, 100))
def test_no_count_in_the_clear_is_between_one_and_the_minimum(tmp_path_factory, positives, negatives, least, seed):
    state, random = tmp_path_factory.mktemp("gate"), np.random.default_rng(seed)
    gate = Gate(SiteConfig(name="north", state=state, data={"table": "unused.csv"}, policy={"min_patients": least}))
    cases = [Case(Patient(str(i)), "train", i < positives) for i in range(positives + negatives)]
    visit = SimpleNamespace(rows=rows_of(cases), labels=np.array([case.label for case in cases], bool))
    visit.min_patients, visit.random = least, lambda purpose: random
    own = [CountLevels(who=GROUPS["test"]), CountClasses(), ScoreSite(who=GROUPS["test"], label="epe", score="x")]
    answers = {question: partial(question.answer, visit) for question in own}
    answers |= {ValidationLoss(landmarks=()): lambda: Loss(patients=len(cases), total=0.5), SumLandmarks(): None}
    item = Item(plugin="epe", question="any", fields={}, step="count")
    packet = gate.release(
        REQUEST,
        [Handover(item, question, Admitted(cases, rows_of(cases)), work) for question, work in answers.items()],
        masker(state),
    )
    released = [item for item in json.loads(packet.header)["items"] if item["kind"] != "withheld"]
    counts = [int(number) for number in re.findall(r"(?<![\w.-])\d+(?![\w.])", json.dumps(released))]
    assert all(count == 0 or count >= least for count in counts)
    assert bool(counts) == (len(cases) >= least)


def test_the_gate_does_not_take_the_plugins_word(release):
    fields = release(CountClasses(), 6, 6, Classes(positives=9, negatives=3))[0].fields
    assert (fields["positives"], fields["negatives"]) == (10, 0)
    with pytest.raises(TypeError):
        release(CountClasses(), 6, 6, Device(device="cpu", precision="float32"))
    with pytest.raises(OutOfRange):
        release(SumLandmarks(), 6, 6, Summand(np.array([np.nan])))


def test_a_pooled_term_leaves_in_the_clear_only_by_the_clear_rule(release):
    question, term = CrossTable(who=GROUPS["test"], factors=[Factor.of("epe")]), Summand(np.ones(2))
    assert release(question, 1, 0, term, "probe")[0].kind == "present"
    for table, said in {(2, 2): [0, 0, 0], (9, 4): [15, 15, 0], (9, 5): [14, 9, 5]}.items():
        item, arrays = release(question, table[1], table[0], Summand(np.array(table, float)))
        assert (arrays["0.statistics"][0].tolist()[:3], item.rounded) == (said, min(table) < 5)
    with pytest.raises(Refused):  # A tally counts small groups, so it is never unmasked.
        release(question, 4, 9, term, "tally")
    with pytest.raises(Refused):
        release(question, 4, 9, term, roster=Roster(sites=["north", "a", "b"], patients=4, nonce="0" * 32))


def test_every_reply_is_in_the_audit_log(release, tmp_path):
    release(CountClasses(), 6, 7, Classes(positives=6, negatives=7))
    release(SumLandmarks(), 6, 6, Summand(np.ones(3)))
    first, second = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert first["reply"]["items"][0]["fields"] == {"positives": 5, "negatives": 5, "only_class": None}
    assert second["bytes"] > 48
    assert [(i["question"], i["patients"], i["masked"]) for i in second["items"]] == [("SumLandmarks", 12, False)]


def ask(sites, name, question, fields, errors=None):
    site = open_site(sites / f"{name}.toml", pytest.fail if errors is None else errors.append)
    request = REQUEST.model_copy(
        update={"items": (Item(plugin="epe", question=question, fields=fields, roster=ROSTER),)}
    )
    return site.handle(Packet(request.model_dump_json()))


@pytest.mark.parametrize(
    ("name", "question", "fields"),
    [
        ("north", "os.system", {}),
        ("north", "SumLandmarks", {"splits": ["test"]}),
        ("north", "SumLandmarks", {"splits": []}),
        ("north", "SumLandmarks", {"patient": "north-0001"}),
        ("east", "SumLandmarks", {}),
        ("north", "ScoreSite", {"who": {"splits": ["train"]}, "label": "epe", "score": "epe./../../other_score"}),
        ("north", "ScoreSite", {"who": {"splits": ["train"]}, "label": "epe", "score": "psa"}),
        (
            "north",
            "Merge",
            {"who": {"splits": ["train"], "within": {"variable": "epe_score", "first": 0, "last": 0}}, "factors": []},
        ),
        (
            "north",
            "CrossTable",
            {
                "who": {"splits": ["train"]},
                "factors": [{"variable": f"epe_{n}", "edges": [0.5]} for n in ("score", "probability")],
            },
        ),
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
    assert (json.loads(packet.header)["failure"], "north-00" in packet.header) == ("crashed", False)
    assert str(errors[0]).startswith("north-00")


def test_a_scan_that_changes_under_a_warm_site_stops_the_run(sites):
    site = open_site(sites / "north.toml")

    def failure(action):
        return json.loads(site.handle(Packet(REQUEST.model_copy(update={"action": action}).model_dump_json())).header)[
            "failure"
        ]

    assert failure("open") is None
    first, second = sorted(sites.glob("north/masks/*_prostate.nii.gz"))[:2]
    first.touch()
    assert failure("close") is None
    first.write_bytes(second.read_bytes())
    assert failure("close") == "data_changed"


def test_a_site_says_why_it_refused_and_sends_no_reason(sites, capsys):
    packet = ask(sites, "north", "SumLandmarks", {"patient": "north-0001"})
    why = "SumLandmarks has a bad ('patient',)"
    assert why in capsys.readouterr().err
    assert why in json.loads((sites / "state/north/audit.jsonl").read_text().splitlines()[-1])["why"]
    assert "SumLandmarks" not in packet.header

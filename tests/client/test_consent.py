"""Approval and site policy."""

import functools
import json

import pytest

from client.approve import approve
from client.audit_log import AuditLog
from client.config import read_config
from client.consent import Consent
from client.site import NotYet, Site
from common.errors import UserError
from common.keys import SiteKeys
from common.protocol.messages import Item, Packet, Request
from common.protocol.study import Study
from common.settings import read_settings
from tests.studies import SMALL, command, replace_in, write_study

COUNT = Item(plugin="epe", question="CountClasses", fields={})


@pytest.fixture
def ask(sites):
    """The failure with which north answers a count, under the study as its file now stands."""
    write_study(sites, train=SMALL, held_out=[])

    def ask(site="north", **fields):
        config, study = read_config(sites / f"{site}.toml"), read_settings(sites / "study.toml", Study)
        consent = functools.partial(Consent(config).require, on_waiting=lambda proposal: None)
        request = Request(run="0" * 32, study=study, action="ask", items=(COUNT,), **fields)
        packet = Site(config, SiteKeys.at(config.state / "k"), consent, pytest.fail).handle(
            Packet(request.model_dump_json())
        )
        reply = json.loads(packet.header)
        assert bool(reply["items"]) == (reply["failure"] is None)
        return reply["failure"]

    return ask


def decide(sites, decision, study=None):
    approve(read_config(sites / "north.toml"), study, decision, None)


def test_an_approval_is_for_exactly_one_study_and_can_be_withdrawn(sites, ask):
    assert ask() == "not_approved"
    with pytest.raises(NotYet):
        ask(await_approval=True)
    decide(sites, "approved")
    assert ask() is None
    decide(sites, "declined", sites / "study.toml")
    assert ask() == "declined"
    decide(sites, "approved", sites / "study.toml")
    replace_in(sites / "study.toml", "rounds = 3", "rounds = 4")
    assert ask() == "not_approved"


def test_a_site_may_waive_approval_but_not_where_its_own_update_is_read(sites, ask):
    for site in ("north", "west"):
        replace_in(sites / f"{site}.toml", "[policy]", "[policy]\nrequire_approval = false")
    assert ask() is None
    write_study(sites)
    assert (ask(), ask("west")) == ("not_approved", None)
    said = command("client", "approve", "--site", sites / "north.toml", "--yes").stdout
    assert "COORDINATOR READS north's OWN MODEL UPDATE" in " ".join(said.split())
    assert "update" not in " ".join(line for line in " ".join(said.split()).split(" - ") if "(masked)." in line)


def test_no_answer_at_the_prompt_approves_nothing(sites, ask):
    ask()
    assert command("client", "approve", "--site", sites / "north.toml").returncode == 2
    assert ask() == "not_approved"


def test_keys_are_pinned_only_for_an_approved_study_and_a_change_needs_the_admin(sites, ask, tmp_path):
    old, new, planted = ({"east": SiteKeys.at(tmp_path / name).public} for name in "abc")
    assert ask(keys=planted) == "not_approved"
    decide(sites, "approved", sites / "study.toml")
    assert (ask(keys=old), ask(keys=new), ask(keys=old)) == (None, "peer_key_changed", None)
    decide(sites, "approved")
    assert (ask(keys=new), ask(keys=old)) == (None, "peer_key_changed")


@pytest.mark.parametrize(
    ("policy", "failure"), [('allowed = ["epe"]', "not_allowed"), ("max_epsilon = 9", "needs_privacy")]
)
def test_policy_holds_whatever_was_approved(sites, ask, policy, failure):
    decide(sites, "approved", sites / "study.toml")
    replace_in(sites / "north.toml", "[policy]", f"[policy]\n{policy}")
    assert ask() == failure
    with pytest.raises(UserError, match="would refuse this study"):
        decide(sites, "approved", sites / "study.toml")


def test_nothing_is_sent_unless_it_was_logged(sites, ask, monkeypatch):
    decide(sites, "approved", sites / "study.toml")
    monkeypatch.setattr(AuditLog, "_last", lambda *_: open("/dev/full", "wb", 0).write(b"x"))  # noqa: PTH123, SIM115
    monkeypatch.setattr(pytest, "fail", lambda error: None)
    with pytest.raises(OSError, match="No space left"):
        ask()

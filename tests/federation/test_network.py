"""Proxies, NAT, firewalls, certificates, clocks and versions."""

import base64
import json
import shutil
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import urllib3
from cryptography import x509

from benchmarks.federation import free_port, wait_until
from benchmarks.relay import Relay
from client.config import read_config
from client.connection import Connection
from client.diagnosis import LinkError
from client.ping import ping
from common.flower import fleet
from common.flower.local_grid import LocalGrid
from common.flower.records import to_content
from common.protocol import link
from common.protocol.messages import Packet
from server import certificates


def served_certificate(port):
    return x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", port)).encode())


def test_a_run_finishes_through_a_proxy_nat_and_a_firewall_that_cuts_idle_connections(toy):
    inner, proxy_port = free_port(), free_port()
    login = base64.b64encode(b"it:p@ss").decode()
    with Relay(toy.port, inner, idle_seconds=1) as nat, Relay(proxy_port, toy.port, login=login) as proxy:
        toy.found("abc", "--listen", inner)
        refused = toy.client("ping", "a", "--invite", "a.invite", HTTPS_PROXY=f"http://127.0.0.1:{proxy_port}")
        assert "407" in refused.ends(2) and "put the proxy's login" in refused.text
        toy.start_sites("a", HTTPS_PROXY=f"http://it:p%40ss@127.0.0.1:{proxy_port}")
        toy.start_sites("bc")
        run = toy.stall("a", 2, task="size = 100_000")
        cuts = nat.idle_cuts
        wait_until(lambda: nat.idle_cuts >= cuts + 6, "the firewall")
        toy.fault("a", "")
        run.ends()
    assert toy.rosters() == ["abc"] * 3
    assert proxy.asked_for == {f"127.0.0.1:{toy.port}"}
    assert proxy.bytes_up > 3 * 400_000
    assert "p%40ss" not in toy.clients["a"].text


def test_an_upload_may_take_longer_than_any_time_out(running, monkeypatch):
    monkeypatch.setattr("client.connection.TIMEOUT", urllib3.Timeout(connect=1, read=10))
    running.clients["d"].die()
    joined, port = running.membership("d"), free_port()
    request = LocalGrid({}, {}).create_message(to_content(Packet("", {"x": np.zeros(10**7, "i4")})), "query", 2, "d")
    with Relay(port, running.port, bytes_per_second=15e6):
        connection = Connection(joined.address.model_copy(update={"port": port}), joined.keys)
        connection.call(fleet.ACTIVATE, b"")
        began = time.monotonic()
        connection.call(fleet.PUSH, *fleet.push_body("d", request))
    assert time.monotonic() - began > 2


@pytest.fixture
def try_invite(running, tmp_path, monkeypatch):
    """Pings with a fresh invite, after changing its address."""
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    running.server("invite", "new", "--out", tmp_path).ends()
    (tmp_path / "new.toml").write_text('name = "new"\n[data]\ntable = "none.csv"')

    def try_invite(**address):
        invite = json.loads((tmp_path / "new.invite").read_text())
        invite["address"] |= address
        (tmp_path / "changed.invite").write_text(json.dumps(invite), encoding="utf-8-sig")
        ping(read_config(tmp_path / "new.toml"), tmp_path / "changed.invite")

    return try_invite


def test_a_ping_does_not_spend_the_invite(running, try_invite, capsys):
    try_invite()
    try_invite()
    assert "valid, and not spent" in capsys.readouterr().out
    assert running.status()["sites"]["new"]["state"] == "not_joined"
    assert "Key      enrolled" in running.client("ping", "a").ends()


def test_each_fault_on_the_way_is_named_with_its_remedy(try_invite, tmp_path, monkeypatch):
    with pytest.raises(LinkError, match=r"for another host name than localhost\. Check"):
        try_invite(host="localhost")
    # To the site, a proxy that re-signs TLS is a certificate from an authority that it does not know.
    with pytest.raises(LinkError, match=r"inspects and re-signs TLS, have \S+ exempted"):
        try_invite(authorities=certificates.create_authority(tmp_path))
    with pytest.raises(LinkError, match=r"Cannot reach .*connection refused.*firewall"):
        try_invite(port=free_port())

    def no_such_name(*arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    with pytest.raises(LinkError, match=r"does not resolve\. Check DNS"):
        try_invite()


@pytest.mark.parametrize(("seconds", "words"), [(900, "ahead of"), (-900, "behind")])
def test_a_skewed_clock_is_named(try_invite, monkeypatch, seconds, words):
    class Skewed(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(seconds=seconds)

    monkeypatch.setattr(fleet, "datetime", Skewed)
    monkeypatch.setattr("client.diagnosis.datetime", Skewed)
    with pytest.raises(LinkError, match=rf"clock is (89\d|90\d) s {words} the coordinator's. Set it right"):
        try_invite()


def test_another_version_is_named_on_both_sides(running, try_invite, monkeypatch):
    monkeypatch.setattr(link, "PROTOCOL_VERSION", 99)
    with pytest.raises(LinkError, match=r"runs ProstaFed \d.*Install that version"):
        try_invite()
    running.clients["d"].die()
    time.sleep(1.5)  # Until the link has seen its poll go.
    joined = running.membership("d")
    with pytest.raises(LinkError):
        Connection(joined.address, joined.keys).call(fleet.ACTIVATE, b"")
    assert "d runs a version with another protocol" in running.run("abd").ends(2)


def test_the_certificate_is_renewed_under_a_running_link(running):
    before = served_certificate(running.port)
    running.server("renew").ends()
    wait_until(lambda: served_certificate(running.port) != before, "the new certificate")
    running.client("ping", "a").ends()


def test_a_certificate_about_to_expire_renews_itself(tmp_path, monkeypatch):
    certificates.create_authority(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "CERTIFICATE_LIFE", timedelta(days=-1))
        certificates.issue_certificate(tmp_path, "link.example.org")
    assert certificates.renew_if_due(tmp_path, "link.example.org") is None
    assert certificates.expiry(tmp_path) > datetime.now(UTC) + timedelta(days=300)


def test_an_institutions_own_certificate_works(toy):
    own = toy.folder / "institution"
    certificates.create_authority(own)
    files = ["--cert", own / "server.pem", "--key", own / "server.pem"]
    init = ["init", "--host", "127.0.0.1", "--port", toy.port, *files, "--ca", own / "ca.pem"]
    certificates.issue_certificate(own, "other.example.org")
    assert "Sites would not accept" in toy.server(*init).ends(2)
    certificates.issue_certificate(own, "127.0.0.1")
    toy.server(*init).ends()
    assert "already holds a federation" in toy.server(*init).ends(2)
    toy.server("invite", "a").ends()
    toy.start_link()
    toy.start_sites("a")
    assert served_certificate(toy.port) == certificates.read_certificates(own / "server.pem")[0]
    certificates.create_authority(own)
    certificates.issue_certificate(own, "127.0.0.1")
    assert "Sites would not accept" in toy.server("renew", *files).ends(2)
    assert "Stopped the link" in toy.server("stop", "--link").ends()
    toy.link.ends()
    toy.clients["a"].says("Trying again").terminate()
    toy.clients["a"].ends()


def test_a_site_that_loses_its_key_in_a_masked_round_is_invited_again_and_keeps_its_records(running):
    run = running.stall("b", 2)
    wait_until(lambda: len(list(running.home.glob("spool/requests/*"))) == 1, "the others' masked replies")
    running.clients["b"].die()
    running.fault("b", "")
    state = running.folder / "state/b"
    log = (state / "audit.jsonl").read_text()
    (state / "ledger.json").write_text(ledger := '{"format_version": 1, "accounts": []}')
    shutil.rmtree(state / "keys")
    assert "Ask the coordinator for a new invite" in running.client("start", "b").ends(2)
    running.server("invite", "b").ends()
    running.start_sites("b")
    run.says("b enrolled again with a new key").says("a has not accepted another site's new key")
    for site in "ac":
        running.clients[site].says("waits for approval")
        assert "THIS KEY HAS CHANGED" in running.client("approve", site, "--yes").ends()
    run.ends()
    assert (state / "audit.jsonl").read_text().startswith(log)
    assert (state / "ledger.json").read_text() == ledger
    assert running.rosters() == ["abc"] * 3


def test_two_clients_cannot_share_a_state_or_a_key(running):
    assert "Another process is using" in running.client("start", "c").ends(2)
    assert "already running" in running.server("start").ends(2)
    shutil.copytree(running.folder / "state/c", running.folder / "copy")
    (running.folder / "copy.toml").write_text('name = "c"\nstate = "copy"\n[data]\ntable = "table.csv"')
    running.client("start", "copy").says("waits for work")
    assert "Another client has connected with this site's key" in running.clients["c"].ends(2)

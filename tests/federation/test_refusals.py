"""What the public port turns away."""

import http.client
import json
import socket
import ssl
import stat

import numpy as np
import pytest

from benchmarks.federation import wait_until
from client.connection import Connection
from client.diagnosis import LinkError
from common.flower import fleet
from common.flower.exchange import Exchange
from common.flower.site_app import site_app
from common.flower.site_grid import node_id
from common.flower.spool import Spool, SpoolGrid
from common.keys import SiteKeys
from common.locks import holding
from common.protocol import link
from common.protocol.messages import Packet
from server.home import Home
from server.members import Members
from tests.federation.conftest import SITES


def plain_call(federation, method, path, headers=(), body=None):
    context = ssl.create_default_context(cafile=federation.home / "ca.pem")
    connection = http.client.HTTPSConnection("127.0.0.1", federation.port, context=context, timeout=20)
    connection.request(method, path, body, dict(headers))
    return connection.getresponse()


@pytest.fixture
def by_hand(running):
    """The test is the run, and can be site d, whose client is stopped."""
    running.clients["d"].die()
    home = Home(running.home)
    with holding(home.run):
        exchange = Exchange(SpoolGrid(Spool(home.spool), Members(home).public_keys))
        yield exchange
        exchange.withdraw(SITES)


def pull_as(federation, site):
    joined = federation.membership(site)
    connection = Connection(joined.address, joined.keys)
    connection.call(fleet.ACTIVATE, fleet.call_body(fleet.ACTIVATE, site, joined.keys))
    response = connection.call(fleet.PULL, fleet.call_body(fleet.PULL, site, joined.keys))
    return connection, fleet.read_pulled(response.head, response.tail)


def replies(exchange):
    return wait_until(lambda: list(exchange.receive()), "a reply")


def test_secrets_are_for_their_owner_only(running):
    secrets = [running.home / name for name in ("ca.key", "server.pem", "members.json", "federation.json")]
    secrets += [running.folder / "a.invite", *(path for path in running.folder.glob("state/a/**/*") if path.is_file())]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (running.home, running.folder / "state/a")} == {0o700}
    token = json.loads((running.folder / "a.invite").read_text())["token"]
    private = json.loads(running.membership("a").key_file.read_text())
    for path in (path for path in running.home.rglob("*") if path.is_file()):
        assert not any(secret in path.read_text() for secret in (token, private["signing"], private["masking"]))


def test_an_unknown_key_is_refused_and_so_is_a_known_one_without_its_private_half(running, tmp_path):
    joined, stranger = running.membership("a"), SiteKeys.at(tmp_path / "keys")
    with pytest.raises(LinkError, match="does not know this site's key"):
        Connection(joined.address, stranger).call(fleet.PULL, b"")
    signed = fleet.Credentials.fresh(stranger)
    forged = fleet.Credentials(joined.keys.public.signing, signed.timestamp, signed.signature).headers()
    for headers in (forged, {}):
        assert plain_call(running, "POST", fleet.PULL, {**headers, link.PROTOCOL_HEADER: "1"}).status == 401


@pytest.mark.parametrize(
    "path",
    [
        *("/v1/control/start-run", "/v1/control/register-node", "/v1/runtime/claim-task", "/v1/runtime/pull-messages"),
        *("/v1/fleet/register-node", "/v1/fleet/get-fab", "/v1/fleet/../control/start-run", "/docs", "/health", "/"),
    ],
)
def test_nothing_else_is_on_the_public_port_even_for_a_site(running, path):
    headers = {**fleet.Credentials.fresh(running.membership("a").keys).headers(), link.PROTOCOL_HEADER: "1"}
    assert [plain_call(running, method, path, headers).status for method in ("GET", "POST")] == [404, 404]


def test_there_is_no_unencrypted_mode(running):
    connection = http.client.HTTPConnection("127.0.0.1", running.port, timeout=20)
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        connection.request("POST", link.ENROL)
        connection.getresponse()


@pytest.mark.parametrize(("path", "size"), [(fleet.PUSH, 2 * 10**9), (fleet.PULL, 10**5), (link.ENROL, 10**5)])
def test_an_oversized_body_is_refused_unread(running, path, size):
    assert plain_call(running, "POST", path, {"content-length": str(size)}).status == 413
    assert plain_call(running, "POST", path, {"transfer-encoding": "chunked"}).status == 400


def test_endless_headers_are_cut_off(running):
    context = ssl.create_default_context(cafile=running.home / "ca.pem")
    raw = socket.create_connection(("127.0.0.1", running.port), timeout=10)
    with context.wrap_socket(raw, server_hostname="127.0.0.1") as tls, pytest.raises((ConnectionError, ssl.SSLError)):
        tls.sendall(b"POST /v1/enrol HTTP/1.1\r\nlong: ")
        for _ in range(1000):
            tls.sendall(b"x" * 65536)


def test_a_used_or_expired_invite_is_refused(running):
    (running.folder / "thief.toml").write_text('name = "a"\nstate = "thief"\n[data]\ntable = "table.csv"')
    assert "has been used" in running.client("start", "thief", "--invite", "a.invite").ends(2)
    running.server("invite", "a", "--days", "0", "--out", "old").ends()
    assert "has expired" in running.client("start", "thief", "--invite", "old/a.invite").ends(2)
    assert 'invites "a"' in running.client("ping", "b", "--invite", "old/a.invite").ends(2)
    assert "was not written by ProstaFed" in running.client("ping", "b", "--invite", "b.toml").ends(2)
    assert running.status()["sites"]["a"]["state"] == "online"


def test_a_reply_in_another_sites_name_is_refused(running, by_hand):
    by_hand.send({"d": Packet("{}")})
    connection, message = pull_as(running, "d")
    mine, other = running.membership("d").keys, running.membership("a").keys

    def push(claimed, signer, keys):
        connection.call(fleet.PUSH, *fleet.push_body(claimed, site_app(signer, keys, lambda packet: packet)(message)))

    with pytest.raises(LinkError, match="another site's name"):
        push("a", "a", mine)
    joined = running.membership("a")
    as_a = Connection(joined.address, other)
    running.clients["a"].die()
    as_a.call(fleet.ACTIVATE, b"")
    as_a.call(fleet.PUSH, *fleet.push_body("a", site_app("d", mine, lambda packet: packet)(message)))
    running.start_sites("a")
    assert list(by_hand.receive()) == []
    push("d", "d", other)
    assert replies(by_hand) == [("d", None)]


def test_arrays_that_were_changed_after_signing_are_rejected(running, by_hand):
    for tampered in (False, True):
        by_hand.send({"d": Packet("{}", {"x": np.arange(16, dtype=np.int32)})})
        connection, message = pull_as(running, "d")
        head, tail = fleet.push_body("d", site_app("d", running.membership("d").keys, lambda packet: packet)(message))
        connection.call(fleet.PUSH, head, [memoryview(bytes(64))] if tampered else tail)
        ((_, packet),) = replies(by_hand)
        assert packet is None if tampered else packet.arrays["x"].tolist() == list(range(16))


def test_an_unknown_request_is_refused_and_a_bundle_is_neither_fetched_nor_run(running, by_hand, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    study = {"name": "x", "train_sites": ["a", "b", "c"], "task": [{"kind": "toy"}]}
    request = {"run": "0" * 32, "study": study, "action": "ask"}
    for change in (
        {"action": "install"},
        {"items": [{"plugin": "toy", "question": "builtins.eval", "fields": {"source": code}}]},
        {"study": {**study, "task": [{"kind": "os:system"}]}},
        {"fab_hash": "0" * 64, "fab": code},
    ):
        by_hand.send({"b": Packet(json.dumps(request | change), {"fab": np.frombuffer(bytes(64), np.int32)})})
        ((_, packet),) = replies(by_hand)
        assert (json.loads(packet.header)["failure"], packet.arrays) == ("bad_request", {})
    assert not (tmp_path / "ran").exists()


def test_flowers_own_fleet_client_is_understood(running, by_hand):
    from flwr.proto import fleet_pb2, heartbeat_pb2
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    class Versioned:
        def intercept(self, context, call_next):
            context.request.headers[link.PROTOCOL_HEADER] = str(link.PROTOCOL_VERSION)
            return call_next(context)

    key = running.membership("d").keys.signing
    interceptors = [NodeAuthHttpInterceptor(key, key.public_key()), Versioned()]
    ca = (running.home / "ca.pem").read_bytes()
    by_hand.send({"d": Packet("hello")})
    with FleetHttpClient.from_server_address(f"127.0.0.1:{running.port}", False, ca, interceptors) as client:
        assert client.ActivateNode(fleet_pb2.ActivateNodeRequest()).node_id == node_id("d")
        assert client.SendNodeHeartbeat(heartbeat_pb2.SendNodeHeartbeatRequest()).success
        (message,) = client.PullMessages(fleet_pb2.PullMessagesRequest()).messages_list
    assert message.metadata.dst_node_id == node_id("d")


def test_a_revoked_site_is_shut_out_at_once_until_it_is_invited_again(running):
    before = running.status()["sites"]["c"]["key"]
    running.server("revoke", "c").ends()
    assert "has revoked this site" in running.clients["c"].ends(2, seconds=20)
    assert "has revoked this site" in running.start_site("c").ends(2)
    assert "c is revoked" in running.run().ends(2)
    running.server("invite", "c").ends()
    running.start_sites("c")
    assert running.status()["sites"]["c"]["key"] != before
    events = [json.loads(line) for line in (running.home / "events.jsonl").read_text().splitlines()]
    mine = [event["event"] for event in events if event.get("site") == "c"]
    assert mine == ["invited", "enrolled", "revoked", "invited", "enrolled"]
    assert {"run started", "run failed"} <= {event["event"] for event in events}


def test_strangers_are_slowed_down_and_sites_are_not(running):
    statuses = [plain_call(running, "GET", "/").status for _ in range(200)]
    assert 429 in statuses
    joined = running.membership("d")
    assert Connection(joined.address, joined.keys).call(fleet.ACTIVATE, b"").head

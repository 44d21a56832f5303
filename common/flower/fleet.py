"""The part of Flower's Fleet API that we serve and call: its paths, its protobuf bodies and its node authentication.

There is no call to fetch a bundle or a run, and none to register a node.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from flwr.app import Message
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.proto import fleet_pb2, heartbeat_pb2
from flwr.proto.message_pb2 import Message as Head
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from google.protobuf.message import DecodeError

from common.flower.records import MESSAGE_TYPE, Bytes, join, split
from common.flower.site_grid import node_id
from common.keys import SiteKeys, is_signed
from common.protocol.link import HEARTBEAT_SECONDS

ACTIVATE = "/v1/fleet/activate-node"
HEARTBEAT = "/v1/fleet/send-node-heartbeat"
PULL = "/v1/fleet/pull-messages"
PUSH = "/v1/fleet/push-messages"
MEDIA_TYPE = PROTOBUF_MEDIA_TYPE


@dataclass(frozen=True)
class Credentials:
    """A caller's key, and its signature of the time."""

    public_key: str
    timestamp: str
    signature: str

    @classmethod
    def fresh(cls, keys: SiteKeys) -> "Credentials":
        timestamp = datetime.now(UTC).isoformat()
        return cls(keys.public.signing, timestamp, keys.sign(timestamp))

    @classmethod
    def from_headers(cls, headers: Mapping[str, str]) -> "Credentials":
        public_key = base64.b64decode(headers[FLEET_HTTP_PUBLIC_KEY_HEADER]).decode()
        return cls(public_key, headers[TIMESTAMP_HEADER], headers[FLEET_HTTP_SIGNATURE_HEADER])

    def headers(self) -> dict[str, str]:
        return {
            FLEET_HTTP_PUBLIC_KEY_HEADER: base64.b64encode(self.public_key.encode()).decode(),
            TIMESTAMP_HEADER: self.timestamp,
            FLEET_HTTP_SIGNATURE_HEADER: self.signature,
        }

    def are_genuine(self) -> bool:
        return is_signed(self.timestamp, self.signature, self.public_key)


def call_body(path: str, site: str, keys: SiteKeys) -> bytes:
    """For any call but a push."""
    node = Node(node_id=node_id(site))
    return {
        ACTIVATE: fleet_pb2.ActivateNodeRequest(
            public_key=keys.public.signing.encode(), heartbeat_interval=HEARTBEAT_SECONDS
        ),
        HEARTBEAT: heartbeat_pb2.SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_SECONDS),
        PULL: fleet_pb2.PullMessagesRequest(node=node),
    }[path].SerializeToString()


def activated_body(site: str) -> bytes:
    return fleet_pb2.ActivateNodeResponse(node_id=node_id(site)).SerializeToString()


def heartbeat_body(carry_on: bool) -> bytes:
    return heartbeat_pb2.SendNodeHeartbeatResponse(success=carry_on).SerializeToString()


def says_carry_on(body: bytes) -> bool:
    return heartbeat_pb2.SendNodeHeartbeatResponse.FromString(body).success


def pulled_body(head: bytes) -> bytes:
    return fleet_pb2.PullMessagesResponse(messages_list=[Head.FromString(head)]).SerializeToString()


def read_pulled(body: bytes, tail: Bytes) -> Message | None:
    try:
        heads = fleet_pb2.PullMessagesResponse.FromString(body).messages_list
    except DecodeError as error:
        raise ValueError("the body is not a Fleet response") from error
    if heads and heads[0].metadata.message_type != MESSAGE_TYPE:
        raise ValueError("the message is of an unknown type")
    return join(heads[0], tail) if heads else None


def push_body(site: str, reply: Message) -> tuple[bytes, list[memoryview]]:
    head, parts = split(reply)
    head.metadata.src_node_id = node_id(site)
    return fleet_pb2.PushMessagesRequest(
        node=Node(node_id=node_id(site)), messages_list=[head]
    ).SerializeToString(), parts


@dataclass(frozen=True)
class Pushed:
    head: bytes
    reply_to: str
    claimed_nodes: frozenset[int]

    @classmethod
    def read(cls, body: bytes) -> "Pushed":
        try:
            request = fleet_pb2.PushMessagesRequest.FromString(body)
        except DecodeError as error:
            raise ValueError("the body is not a Fleet request") from error
        (head,) = request.messages_list
        nodes = frozenset({request.node.node_id, head.metadata.src_node_id})
        return cls(head.SerializeToString(), head.metadata.reply_to_message_id, nodes)

    def is_from(self, site: str) -> bool:
        return self.claimed_nodes == {node_id(site)}

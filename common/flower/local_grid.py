"""A Flower `Grid` whose nodes are `ClientApp`s in this process."""

import uuid
from collections.abc import Iterable, Mapping

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

LINK_NODE_ID = 1


class LocalGrid(Grid):
    """Sites take turns, each with all of the machine's cores, when their reply is pulled."""

    def __init__(self, apps: Mapping[str, ClientApp]) -> None:
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, 1, LINK_NODE_ID
        self._run = Run.create_empty(run_id=1)
        self._nodes = dict(enumerate(apps.items(), LINK_NODE_ID + 1))
        self._waiting: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._nodes)

    def get_nodes(self) -> Iterable[NodeInfo]:
        return [NodeInfo(node_id=node_id, name=name) for node_id, (name, _) in self._nodes.items()]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {uuid.uuid4().hex: message for message in messages}
        for message_id, message in pushed.items():
            message.metadata.__dict__["_message_id"] = message_id  # The link's job; there is no setter.
        self._waiting |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        for message_id in message_ids:
            message = self._waiting.pop(message_id)
            node_id = message.metadata.dst_node_id
            yield self._nodes[node_id][1](message, Context(self._run.run_id, node_id, {}, RecordDict(), {}))

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        return list(self.pull_messages(self.push_messages(messages)))

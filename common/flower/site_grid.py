"""What our two Flower `Grid`s share. Nodes are sites, and a message can be withdrawn."""

import uuid
from abc import abstractmethod
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from common.keys import PublicKeys
from common.storage import digest

NEVER_SECONDS = 1e9  # A message waits until it is answered or withdrawn.


def node_id(site: str) -> int:
    """From the name, so that work waits for a site through a restart of the link or a new key."""
    return int(digest(site)[:15], 16)


class SiteGrid(Grid):
    _run = Run.create_empty(run_id=1)

    @abstractmethod
    def public_keys(self) -> dict[str, PublicKeys]:
        """The keys of each site that may answer."""

    @abstractmethod
    def post(self, site: str, message: Message) -> None: ...

    @abstractmethod
    def withdraw(self, message_id: str) -> None:
        """No reply is wanted any more."""

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = []
        for message in messages:
            pushed.append(uuid.uuid4().hex)
            message.metadata.__dict__["_message_id"] = pushed[-1]  # The grid's job; there is no setter.
            self.post(message.metadata.group_id, message)
        return pushed

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        """`group_id` is the site's name."""
        return Message(content, dst_node_id, message_type, ttl=ttl or NEVER_SECONDS, group_id=group_id)

    def get_nodes(self) -> Iterable[NodeInfo]:
        keys = self.public_keys()
        return [
            NodeInfo(node_id=node_id(site), name=site, public_key=key.signing.encode()) for site, key in keys.items()
        ]

    def get_node_ids(self) -> Iterable[int]:
        return map(node_id, self.public_keys())

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        raise NotImplementedError("Push and pull instead: a time-out here would pass for a whole round.")

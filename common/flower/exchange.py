"""One round trip to a set of sites over a Flower `Grid`."""

import time
from collections.abc import Iterator, Mapping

from flwr.app import Message
from flwr.serverapp import Grid

from common.flower.records import MESSAGE_TYPE, from_content, to_content
from common.protocol.messages import Packet

POLL_SECONDS = 0.02


def exchange(grid: Grid, packets: Mapping[str, Packet]) -> Iterator[tuple[str, Packet]]:
    """Send each site its packet, and yield the replies as they come."""
    nodes = {node.name: node.node_id for node in grid.get_nodes()}
    # Sites that are asked the same things share one packet, and so one copy of the model.
    contents = {key: to_content(packet) for key, packet in {id(p): p for p in packets.values()}.items()}
    messages = [Message(contents[id(packet)], nodes[site], MESSAGE_TYPE) for site, packet in packets.items()]
    waiting = dict(zip(grid.push_messages(messages), packets, strict=True))
    while waiting:
        for reply in grid.pull_messages(list(waiting)):
            yield waiting.pop(reply.metadata.reply_to_message_id), from_content(reply.content)
        if waiting:
            time.sleep(POLL_SECONDS)

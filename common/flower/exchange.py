"""Packets to sites and their signed replies, over a Flower `Grid`."""

from collections.abc import Iterable, Iterator, Mapping

from common.flower.records import MESSAGE_TYPE, from_content, to_content
from common.flower.site_grid import SiteGrid, node_id
from common.keys import is_signed
from common.protocol.messages import Packet


class Exchange:
    """A site has at most one packet outstanding."""

    def __init__(self, grid: SiteGrid) -> None:
        self._grid = grid
        self.public_keys = grid.public_keys
        self._outstanding: dict[str, str] = {}  # the site, by message

    def send(self, packets: Mapping[str, Packet]) -> None:
        # Sites that are asked the same things share one packet, and so one copy of the model.
        contents = {key: to_content(packet) for key, packet in {id(p): p for p in packets.values()}.items()}
        messages = [
            self._grid.create_message(contents[id(packet)], MESSAGE_TYPE, node_id(site), site)
            for site, packet in packets.items()
        ]
        self._outstanding.update(zip(self._grid.push_messages(messages), packets, strict=True))

    def receive(self) -> Iterator[tuple[str, Packet | None]]:
        """The replies that have come, one in memory at a time. `None` stands for one that the site did not sign."""
        for reply in self._grid.pull_messages(list(self._outstanding)):
            message_id = reply.metadata.reply_to_message_id
            site = self._outstanding.pop(message_id)
            packet, signature = from_content(reply.content)
            keys = self.public_keys().get(site)
            signed = keys and is_signed(packet.statement(site, message_id), signature, keys.signing)
            yield site, packet if signed else None

    def withdraw(self, sites: Iterable[str]) -> None:
        unwanted = set(sites)
        for message_id in [key for key, site in self._outstanding.items() if site in unwanted]:
            self._grid.withdraw(message_id)
            del self._outstanding[message_id]

"""A Flower `Grid` whose nodes are `ClientApp`s in this process."""

from collections.abc import Iterable, Mapping

from flwr.app import Message

from common.flower.records import concatenated, join, split
from common.flower.site_app import SiteApp
from common.flower.site_grid import SiteGrid
from common.keys import PublicKeys


class LocalGrid(SiteGrid):
    """Sites take turns, each with all of the machine's cores, when their reply is pulled."""

    def __init__(self, apps: Mapping[str, SiteApp], public_keys: Mapping[str, PublicKeys]) -> None:
        self._apps = apps
        self._keys = dict(public_keys)
        self._waiting: dict[str, tuple[str, Message]] = {}

    def public_keys(self) -> dict[str, PublicKeys]:
        return self._keys

    def post(self, site: str, message: Message) -> None:
        self._waiting[message.metadata.message_id] = site, message

    def withdraw(self, message_id: str) -> None:
        self._waiting.pop(message_id, None)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        for message_id in message_ids:
            site, message = self._waiting.pop(message_id)
            yield _as_sent(self._apps[site](_as_sent(message)))


def _as_sent(message: Message) -> Message:
    head, parts = split(message)
    return join(head, concatenated(parts))

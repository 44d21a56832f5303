"""Which sites the link has heard from lately."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from common.protocol.link import HEARTBEAT_SECONDS

SILENCE_SECONDS = 5 * HEARTBEAT_SECONDS
# A site whose connection is cut, or whose link is new, is given this long to be back.
RETURN_SECONDS = 3

State = Literal["connecting", "online", "working", "offline", "other_version", "clock"]


@dataclass
class Contact:
    state: State = "connecting"
    until: float = field(default_factory=lambda: time.monotonic() + RETURN_SECONDS)
    version: str | None = None
    session: str | None = None
    upload: object = None  # the site's latest, which ends any before it

    def hear(self, state: State | None = None, seconds: float = SILENCE_SECONDS) -> None:
        self.state, self.until = state or self.state, time.monotonic() + seconds


class Presence(defaultdict[str, Contact]):
    def __init__(self) -> None:
        super().__init__(Contact)

    def of(self, site: str) -> dict[str, Any]:
        contact = self[site]
        return {"state": contact.state if time.monotonic() < contact.until else "offline", "version": contact.version}

"""What a site and the link agree on, beside Flower's Fleet API: invites, enrolment, limits and refusals."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from common.keys import PublicKeys
from common.settings import Frozen, Name

PROTOCOL_VERSION = 2
ENROL = "/v1/enrol"

PROTOCOL_HEADER = "prostafed-protocol"
VERSION_HEADER = "prostafed-version"
SESSION_HEADER = "prostafed-session"  # random for each client process
WORK_HEADER = "prostafed-working-on"  # in a heartbeat: the message that the site is answering
HEAD_BYTES_HEADER = "prostafed-head-bytes"  # the length of a body's protobuf; the message's arrays follow it
REFUSAL_HEADER = "prostafed-refusal"

MAX_ARRAY_BYTES = 1_000_000_000
MAX_HEAD_BYTES = 16_000_000
MAX_CLOCK_SKEW_SECONDS = 300
# Below the idle limits of firewalls and proxies, so that a connection in use is never idle for them.
HOLD_POLL_SECONDS = 15
HEARTBEAT_SECONDS = 3

Refusal = Literal[
    "other_version",
    "clock",
    "unknown_key",
    "revoked",
    "invite_unknown",
    "invite_used",
    "invite_expired",
    "displaced",
    "other_site",
    "malformed",
    "too_large",
    "too_fast",
]


class Address(Frozen):
    """Where the link is, and the certificate authorities (as PEM) that a site accepts for it."""

    host: str
    port: int = Field(ge=1, le=65535)
    authorities: str

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Invite(Frozen):
    site: Name
    address: Address
    token: str
    expires: datetime


class Enrolment(Frozen):
    token: str | None  # None asks whether the keys are enrolled
    keys: PublicKeys
    dry_run: bool = False  # only check the invite

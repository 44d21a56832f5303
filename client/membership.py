"""A site's place in a federation: its invite, its keys and the link's address."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from client.audit_log import AuditLog
from client.config import SiteConfig
from client.connection import Connection, Response
from common.errors import UserError
from common.keys import SiteKeys
from common.protocol.link import ENROL, Address, Enrolment, Invite
from common.settings import MAX_BYTES
from common.storage import digest, read_json, write_json


@dataclass(frozen=True)
class Membership:
    address: Address
    key_file: Path
    token: str | None = None  # of an invite that the link has yet to be seen to accept

    @classmethod
    def find(cls, config: SiteConfig, invite_file: Path | None) -> "Membership":
        """Each invite gets new keys, so a revoked key is never enrolled again. A spent one may be passed for ever."""
        record = config.state / "membership.json"
        stored = read_json(record) if record.exists() else None
        joined = stored and cls(Address.model_validate(stored["address"]), config.state / "keys" / stored["keys"])
        if invite_file:
            invite = _read_invite(invite_file, config.name)
            key_file = config.state / "keys" / f"{digest(invite.token)[:16]}.json"
            if not (joined and joined.key_file == key_file and key_file.exists()):
                return cls(invite.address, key_file, invite.token)
        if not joined:
            raise UserError(f"{config.name} has not joined a federation; pass the coordinator's file with --invite.")
        if not joined.key_file.exists():
            raise UserError(
                f"The key {joined.key_file} is gone. Ask the coordinator for a new invite and pass it with --invite; "
                "the audit log and the privacy budget stay."
            )
        return joined

    @property
    def keys(self) -> SiteKeys:
        return SiteKeys.at(self.key_file)

    def present(self, connection: Connection, dry_run: bool) -> Response:
        """Show the link the invite or, once that is spent, the key."""
        enrolment = Enrolment(token=self.token, keys=self.keys.public, dry_run=dry_run)
        return connection.call(ENROL, enrolment.model_dump_json().encode())

    def enrol(self, connection: Connection, config: SiteConfig) -> None:
        self.present(connection, dry_run=False)
        AuditLog(config.state).append("enrolled", {"link": str(self.address), "key": self.keys.public.fingerprint})
        write_json(config.state / "membership.json", {"address": self.address.model_dump(), "keys": self.key_file.name})


def _read_invite(path: Path, site: str) -> Invite:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError
        invite = Invite.model_validate(read_json(path))
        ssl.create_default_context(cadata=invite.address.authorities)
    except (ValidationError, ValueError, TypeError, ssl.SSLError):
        raise UserError(f"{path} is damaged, or is not an invite. Ask the coordinator to send it again.") from None
    if invite.site != site:
        raise UserError(f'{path} invites "{invite.site}", but the config has name = "{site}".')
    return invite

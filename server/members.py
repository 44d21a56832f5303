"""The federation's sites: who is invited, enrolled or revoked."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import filelock

from common.errors import UserError
from common.keys import PublicKeys
from common.protocol.link import Enrolment, Invite, Refusal
from common.settings import Frozen
from common.storage import SECRET, digest, read_json, write_json
from server.home import Home


class Turned(Exception):
    """A call to the link is turned away."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Member(Frozen):
    """Tokens are kept as digests, so this file cannot be used to enrol."""

    keys: PublicKeys | None = None
    revoked: bool = False
    token: str | None = None
    expires: datetime | None = None
    spent_token: str | None = None


class Members:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.folder / "members.json"
        self._stamp: tuple[int, int] | None = None
        self._members: dict[str, Member] = {}

    def all(self) -> dict[str, Member]:
        """Read again whenever the file has been replaced, so that a revocation holds at once."""
        status = self._path.stat() if self._path.exists() else None
        if status and self._stamp != (stamp := (status.st_ino, status.st_mtime_ns)):
            self._members = {name: Member.model_validate(m) for name, m in read_json(self._path)["sites"].items()}
            self._stamp = stamp
        return self._members

    def public_keys(self) -> dict[str, PublicKeys]:
        return {name: member.keys for name, member in self.all().items() if member.keys and not member.revoked}

    def owner(self, signing_key: str) -> str | None:
        return next((name for name, m in self.all().items() if m.keys and m.keys.signing == signing_key), None)

    def invite(self, name: str, life: timedelta) -> Invite:
        """It voids an earlier one. An enrolled site keeps its old key until it uses the new invite."""
        token, expires = secrets.token_urlsafe(32), datetime.now(UTC).replace(microsecond=0) + life
        with self._changing() as members:
            # Names become file names, and some file systems ignore case.
            if twin := next((other for other in members if other != name and other.lower() == name.lower()), None):
                raise UserError(f"There is a site {twin} already; names must differ by more than case.")
            members[name] = members.get(name, Member()).model_copy(update={"token": digest(token), "expires": expires})
        self._home.log("invited", {"site": name, "expires": expires.isoformat()})
        return Invite(site=name, address=self._home.address, token=token, expires=expires)

    def enrol(self, enrolment: Enrolment, caller: str) -> str:
        """Returns the site's name. The site that spent an invite may show it again, in case it missed our answer."""
        token = digest(enrolment.token)
        with self._changing() as members:
            name = next((name for name, m in members.items() if token in (m.token, m.spent_token)), None)
            if name is None:
                raise Turned("invite_unknown")
            member = members[name]
            if token == member.spent_token:
                if member.revoked or member.keys != enrolment.keys:
                    raise Turned("invite_used")
                return name
            if member.expires is None or member.expires < datetime.now(UTC):
                raise Turned("invite_expired")
            if self.owner(enrolment.keys.signing):
                raise Turned("malformed")
            if not enrolment.dry_run:
                members[name] = Member(keys=enrolment.keys, spent_token=token)
                self._home.log("enrolled", {"site": name, "key": enrolment.keys.fingerprint, "from": caller})
        return name

    def revoke(self, name: str) -> None:
        with self._changing() as members:
            if name not in members:
                raise UserError(f"There is no site {name!r}; the sites are: {', '.join(members) or 'none yet'}.")
            members[name] = members[name].model_copy(update={"revoked": True, "token": None, "expires": None})
        self._home.log("revoked", {"site": name})

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Member]]:
        with filelock.FileLock(self._home.folder / ".members.lock"):
            self._stamp = None
            members = dict(self.all())
            yield members
            if members != self._members:
                write_json(self._path, {"sites": {n: m.model_dump(mode="json") for n, m in members.items()}}, SECRET)
                self._stamp = None

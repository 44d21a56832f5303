"""The audit log: one JSON line an entry, each holding the hash of the one before.

An anchor file beside it names the last entry, so that a log cut short no longer ends where it should.
"""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import filelock

from common.errors import UserError
from common.protocol.messages import LogHead
from common.storage import FORMAT_VERSION, read_json, write_json

NO_ENTRY = "0" * 64


@dataclass(frozen=True)
class Anchor:
    number: int = 0
    hash: str = NO_ENTRY
    size: int = 0  # of the log, in bytes


class AuditLog:
    def __init__(self, state: Path) -> None:
        self.path = state / "audit.jsonl"
        self._anchor_path = state / "audit-anchor.json"
        self._lock = filelock.FileLock(state / ".audit.lock")  # `client approve` writes beside `client start`.

    def append(self, event: str, details: Mapping[str, Any]) -> LogHead:
        """Returns once the entry is on disk."""
        with self._lock, self.path.open("a+b") as log:
            last = self._last(log)
            time = datetime.now(UTC).isoformat(timespec="seconds")
            entry = {"format_version": FORMAT_VERSION, "number": last.number + 1, "previous": last.hash, "time": time}
            # The hash leaves with the reply. Unsalted, it would let a withheld count be found by trying each.
            line = json.dumps({**entry, "event": event, **details, "salt": secrets.token_hex(16)}).encode() + b"\n"
            log.write(line)
            log.flush()
            os.fsync(log.fileno())
            write_json(self._anchor_path, vars(Anchor(last.number + 1, _hash(line), log.tell())))
        return LogHead(number=last.number + 1, hash=_hash(line), previous=last.hash)

    def verified_entries(self) -> Iterator[dict[str, Any]]:
        """Each entry with its `hash`. Raises where the chain breaks, or at the end if entries are missing."""
        with self._lock:
            anchor, written = self._anchor(), self.path.read_bytes() if self.path.exists() else b""
        number, previous = 0, NO_ENTRY
        for number, line in enumerate(re.findall(rb".*\n", written[: written.rfind(b"\n") + 1]), 1):
            entry = _parse(line)
            if (entry.get("number"), entry.get("previous")) != (number, previous):
                raise UserError(f"{self.path} was changed at line {number} or the one before: the chain breaks there.")
            previous = _hash(line)
            if number == anchor.number and previous != anchor.hash:
                raise UserError(f"{self.path} was changed at or before line {number}: that is not what was written.")
            yield {**entry, "hash": previous}
        if number < anchor.number:
            raise UserError(f"{self.path} was shortened: it has {number} entries, and {anchor.number} were written.")
        if number > anchor.number + 1:
            raise UserError(f"{self._anchor_path} is missing or out of date, so the log's end cannot be checked.")

    def _anchor(self) -> Anchor:
        return Anchor(**read_json(self._anchor_path)) if self._anchor_path.exists() else Anchor()

    def _last(self, log: IO[bytes]) -> Anchor:
        """The anchor, moved past what a crash left behind it. A log that was tampered with stays broken."""
        last = self._anchor()
        log.seek(last.size)
        for line in log.readlines():
            if not line.endswith(b"\n"):
                log.truncate(log.seek(-len(line), os.SEEK_END))  # Never whole, so never acted on.
            elif _parse(line).get("previous") == last.hash:
                last = Anchor(last.number + 1, _hash(line))
        return last


def _hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()


def _parse(line: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        return {}

"""The coordinator's state folder. Commands, the link and a run meet only through its files."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from common.errors import UserError
from common.protocol.link import Address
from common.storage import FORMAT_VERSION, read_json


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def open(cls, folder: Path) -> "Home":
        home = cls(folder)
        if not home.settings.is_file():
            raise UserError(f"There is no federation in {folder}; make one with server init, or give --home.")
        return home

    @property
    def settings(self) -> Path:
        return self.folder / "federation.json"

    @property
    def address(self) -> Address:
        return Address.model_validate(read_json(self.settings)["address"])

    @property
    def link(self) -> Path:
        """Held by `server start`."""
        return self.folder / "link"

    @property
    def run(self) -> Path:
        """Held by `server run`."""
        return self.folder / "run"

    @property
    def presence(self) -> Path:
        return self.link / "sites.json"

    @property
    def runs(self) -> Path:
        """A record of each run, for `server status` and the dashboard."""
        return self.folder / "runs"

    @property
    def spool(self) -> Path:
        return self.folder / "spool"

    @property
    def log_heads(self) -> Path:
        return self.folder / "log_heads.json"

    def log(self, event: str, details: Mapping[str, Any]) -> None:
        """Add to the coordinator's own record of invites, enrolments, revocations and runs."""
        with (self.folder / "events.jsonl").open("a", encoding="utf-8") as log:
            log.write(json.dumps({"format_version": FORMAT_VERSION, "time": now(), "event": event, **details}) + "\n")
            log.flush()
            os.fsync(log.fileno())


def stop_marker(held: Path) -> Path:
    """The file whose presence asks the holder of a folder to stop."""
    return held / "stop"

"""`server run`: a study on the enrolled sites, through the link."""

import importlib.metadata
import signal
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from common.console import say
from common.errors import UserError
from common.locks import holding
from common.protocol.study import Study
from common.settings import read_settings
from server.courier import Courier, Lookout
from server.driver import Driver
from server.home import Home, stop_marker
from server.log_heads import LogHeads
from server.members import Members
from server.messenger import Messenger
from server.progress import Progress
from server.run_record import recording
from server.run_store import open_run
from server.status import federation_status, link_status, site_lines, site_states
from server.troubles import ABSENCES, Absence, Trouble

LINK_PATIENCE_SECONDS = 10  # It may be starting at the same moment.
REFRESH_SECONDS = 0.2


def run_study(home: Home, study_file: Path, out: Path | None, dry_run: bool) -> Path | None:
    """Run or resume the study, and return its folder. A dry run leaves nothing behind."""
    study, members = read_settings(study_file, Study), Members(home)
    if strangers := [site for site in study.sites if site not in members.all()]:
        raise UserError(f"Not in this federation: {', '.join(strangers)}. Run: server invite {' '.join(strangers)}")
    _await_link(home)

    from common.flower.exchange import Exchange
    from common.flower.spool import Spool, SpoolGrid

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        stack.enter_context(
            holding(home.run, busy="Another study is running; wait for it, or end it with server stop.")
        )
        stop_marker(home.run).unlink(missing_ok=True)
        folder = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())) if dry_run else out or Path("runs", study.name)
        )
        store = stack.enter_context(open_run(folder, study))
        spool = Spool(home.spool)
        spool.clear()
        exchange = Exchange(SpoolGrid(spool, members.public_keys))
        stack.callback(exchange.withdraw, study.sites)
        heads, progress = LogHeads(home.log_heads), Progress(sites_take_turns=False)
        stack.callback(heads.save)
        known = federation_status(home)["sites"]
        say("\n".join(site_lines({site: known[site] for site in study.sites})))
        say(f"The coordinator runs version {importlib.metadata.version('prostafed')}.")
        lookout = LinkLookout(home, members, study.sites)
        if not dry_run:

            def live() -> dict[str, Any]:
                return {"waiting": lookout.waiting, "synthetic": store.is_synthetic()}

            stack.enter_context(recording(home, study.name, folder, progress, live))
        messenger = Messenger(store.study, store, Courier(exchange, lookout, study.deadline_seconds), heads, dry_run)
        Driver(messenger, study_file.parent, progress).run()
        return None if dry_run else folder


class LinkLookout(Lookout):
    waits = True

    def __init__(self, home: Home, members: Members, sites: Collection[str]) -> None:
        self.waiting: Mapping[str, Trouble | None] = {}
        self._home, self._members, self._sites = home, members, sites
        self._states: dict[str, str] = {}
        self._next_look = 0.0

    def absences(self) -> Mapping[str, Absence]:
        self._look()
        return {site: why for site in self._sites for why in ABSENCES if why == self._states.get(site)}

    def is_working(self, site: str) -> bool:
        return self._states.get(site) == "working"

    def waiting_for(self, sites: Mapping[str, Trouble | None]) -> None:
        self.waiting = sites
        if stop_marker(self._home.run).exists():
            raise KeyboardInterrupt

    def _look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + REFRESH_SECONDS
        link = link_status(self._home)
        if link is None and self._states:
            say("Waiting: the link is not running. Start it with server start.")
        self._states = site_states(self._members, link) if link else {}  # Without it, nothing is known of them.


def _await_link(home: Home) -> None:
    end = time.monotonic() + LINK_PATIENCE_SECONDS
    while link_status(home) is None:
        if time.monotonic() > end:
            raise UserError("The link is not running; start it first with server start.")
        time.sleep(REFRESH_SECONDS)

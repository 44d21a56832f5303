"""`server stop`."""

import time
from pathlib import Path

from common.console import say
from common.errors import UserError
from common.locks import is_held
from server.home import Home, stop_marker

PATIENCE_SECONDS = 60


def stop(home: Home, link_too: bool) -> None:
    if _stop_holder(home.run, "study"):
        say("Stopped the study. The same server run command resumes it.")
    elif not link_too:
        say("No study is running." + (" To stop the link, add --link." if is_held(home.link) else ""))
    if link_too:
        say("Stopped the link." if _stop_holder(home.link, "link") else "The link is not running.")


def _stop_holder(folder: Path, what: str) -> bool:
    end, asked = time.monotonic() + PATIENCE_SECONDS, False
    while is_held(folder):
        if time.monotonic() > end:
            raise UserError(f"The {what} has not stopped within {PATIENCE_SECONDS} s; end its process, which is safe.")
        stop_marker(folder).touch()
        asked = True
        time.sleep(0.05)
    return asked

"""A run's entry in the coordinator's home, kept up to date while it runs."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from common.errors import UserError
from common.storage import digest, write_json
from server.home import Home
from server.progress import Progress

REFRESH_SECONDS = 0.5


@contextmanager
def recording(
    home: Home, study: str, folder: Path, progress: Progress, live: Callable[[], Mapping[str, Any]]
) -> Iterator[None]:
    """`live` gives further fields. A thread writes the entry, so that no round waits for it."""
    name = digest(str(folder.resolve()))[:16]
    started = datetime.now(UTC).isoformat()
    entry = {"id": name, "study": study, "folder": str(folder.resolve()), "started": started, "error": None}
    ended = threading.Event()

    def current() -> dict[str, Any]:
        return {**entry, **live(), "tasks": dict(progress.tasks), "seconds_left": round(progress.seconds_left())}

    def keep_writing() -> None:
        written = None
        while not ended.is_set():
            if (now := current()) != written:
                with suppress(OSError):  # A full disk stops the run itself, with a message.
                    write_json(home.runs / f"{name}.json", written := now)
            ended.wait(REFRESH_SECONDS)

    entry["state"] = "running"
    home.log("run started", {"study": study, "folder": entry["folder"]})
    writer = threading.Thread(target=keep_writing, daemon=True)
    writer.start()
    try:
        yield
        entry["state"] = "finished"
    except KeyboardInterrupt:
        entry["state"] = "stopped"
        raise
    except Exception as error:
        entry |= {"state": "failed", "error": str(error) if isinstance(error, UserError | OSError) else None}
        raise
    finally:
        ended.set()
        writer.join()
        write_json(home.runs / f"{name}.json", current())
        home.log(f"run {entry['state']}", {"study": study, "folder": entry["folder"]})

"""Folders that one process holds at a time. The operating system lets go when that process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from common.errors import UserError
from common.storage import PARTIAL, make_private

# Long enough for another process's `is_held` to get out of the way.
PATIENCE_SECONDS = 0.3


@contextmanager
def holding(folder: Path, private: bool = False, busy: str | None = None) -> Iterator[None]:
    """Keep other processes out of `folder`, and clear away what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    if private:
        make_private(folder)
    lock = filelock.FileLock(folder / ".lock", timeout=PATIENCE_SECONDS)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(busy or f"Another process is using {folder}; wait for it to end, or stop it.") from None
    try:
        for partial in folder.rglob(f".*{PARTIAL}"):
            partial.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def is_held(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    # Lookers take turns, or one would mistake another for the holder.
    try:
        with filelock.FileLock(folder / ".look"), filelock.FileLock(folder / ".lock", blocking=False):
            return False
    except filelock.Timeout:
        return True

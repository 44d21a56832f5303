"""Notices cheaply that a site's table or image files were touched."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from client.config import SiteConfig
from client.sources import find_files, is_shared, shared_files, stamps
from common.clinical.table import Table
from common.errors import UserError
from common.storage import digest

# With many files or a slow share, looking is put off until it takes at most this part of the time.
MAX_TIME_SHARE = 0.05


class Watch:
    """Make it before the images are read, so that a change in between is seen too. `folder` holds predicted masks."""

    def __init__(self, config: SiteConfig, table: Table, keys: Iterable[str], folder: Path | None = None) -> None:
        self._patterns = sorted({pattern for key in keys if (pattern := getattr(config.data, key))})
        self._tables = [str(path) for path in (config.data.table, config.data.psa_history) if path]
        self._folder = folder
        self._patients = [patient.id for patient in table.patients]
        self._seen = self._look()

    def sees_change(self, thorough: bool) -> bool:
        return (thorough or time.monotonic() >= self._next_look) and self._look() != self._seen

    def _look(self) -> str:
        began = time.monotonic()
        finders: list[Callable[[], list[str]]] = [lambda: self._tables]
        finders.append(lambda: sorted(map(str, self._folder.glob("*"))) if self._folder else [])
        for pattern in self._patterns:
            each = (partial(find_files, pattern, patient) for patient in self._patients)
            finders += [partial(shared_files, pattern)] if is_shared(pattern) else each
        seen = digest(*map(_stamp, finders))
        self._next_look = began + (time.monotonic() - began) / MAX_TIME_SHARE
        return seen


def _stamp(find: Callable[[], list[str]]) -> str:
    try:
        return digest(stamps(find()))
    except UserError as error:
        return str(error)

"""Notices cheaply that a site's table or image files were touched."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from client.config import SiteConfig
from client.sources import find_files, stamps
from common.errors import ImageError
from common.protocol.questions import Needs
from common.storage import digest

# With many files or a slow share, looking is put off until it takes at most this part of the time.
MAX_TIME_SHARE = 0.05


class Watch:
    """Make it before the images are read, so that a change in between is seen too."""

    def __init__(self, config: SiteConfig, patients: Sequence[str], needs: Iterable[Needs]) -> None:
        keys = {key for need in needs if need.grid for key in ("t2", f"{need.grid.organ}_mask")}
        self._patterns = [pattern for key in sorted(keys) if (pattern := getattr(config.data, key))]
        self._table = config.data.table
        self._patients = patients
        self._seen = self._look()

    def sees_change(self, thorough: bool) -> bool:
        return (thorough or time.monotonic() >= self._next_look) and self._look() != self._seen

    def _look(self) -> str:
        began = time.monotonic()
        files = [self._table]
        for pattern in self._patterns:
            for patient in self._patients:
                with suppress(ImageError):
                    files += find_files(pattern, patient)
        seen = digest(stamps([file for file in files if file.exists()]))
        self._next_look = began + (time.monotonic() - began) / MAX_TIME_SHARE
        return seen

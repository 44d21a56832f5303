"""The headers of sets of files, read on all cores and remembered for as long as the files are untouched."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from client.sources import stamps
from common.errors import ImageError, UserError
from common.imaging.dicom.series import Frame, Part, Series
from common.imaging.placement import Placement
from common.parallel import on_all_cores
from common.storage import digest, read_json, write_cached

# Raise this when headers are read differently.
INDEX_VERSION = 2
BATCH_FILES = 1000
MIN_PARALLEL_FILES = 6000  # Fewer are read before workers would have started.
Batch = tuple[Path, Sequence[str]]


class Index:
    """`add` every set of files, `fill` once, and then read each set's `parts`."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "headers"
        self._missing: dict[Path, Sequence[str]] = {}

    def add(self, files: Sequence[str]) -> list[Batch]:
        batches = self._batches(files)
        self._missing.update(batch for batch in batches if not batch[0].exists())
        return batches

    def fill(self, site: str) -> None:
        missing, self._missing = list(self._missing.items()), {}
        parallel = sum(len(files) for _, files in missing) >= MIN_PARALLEL_FILES
        on_all_cores(_read, missing, f"{site}: reading DICOM headers", parallel)

    def parts(self, batches: Sequence[Batch]) -> Iterator[Part]:
        for batch in batches:
            for series, frames in _stored(batch, _read)["parts"]:
                yield Series(*series), [Frame(*frame) for frame in frames]

    def placements(self, images: Sequence[str]) -> dict[str, Placement]:
        """Of those NIfTI, MHA and NRRD files that can be read. They need no `add`."""
        return {
            file: Placement(np.array(origin), np.array(steps), tuple(size))
            for batch in self._batches(images)
            for file, (origin, steps, size) in _stored(batch, _read_placements)["placements"].items()
        }

    def _batches(self, files: Sequence[str]) -> list[Batch]:
        chunks = (files[start : start + BATCH_FILES] for start in range(0, len(files), BATCH_FILES))
        return [(self._folder / f"{digest(INDEX_VERSION, stamps(some))}.json", some) for some in chunks]


def _stored(batch: Batch, read: Callable[[Batch], None]) -> dict[str, Any]:
    try:
        return read_json(batch[0])
    except (UserError, FileNotFoundError):  # A damaged entry is as good as none.
        read(batch)
        return read_json(batch[0])


def _read_placements(batch: Batch) -> None:
    from common.imaging.reading import read_placement

    found = {}
    for file in batch[1]:
        with suppress(ImageError):  # It is reported when the file is opened.
            place = read_placement(Path(file))
            found[file] = place.origin.tolist(), place.steps.tolist(), place.size_xyz
    write_cached(batch[0], {"placements": found})


def _read(batch: Batch) -> None:
    from common.imaging.dicom.headers import read_headers

    write_cached(batch[0], {"parts": read_headers(batch[1])})

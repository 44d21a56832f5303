"""The DICOM headers of sets of files, read on all cores and remembered for as long as the files are untouched."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from client.sources import stamps
from common.errors import UserError
from common.imaging.dicom.series import Frame, Part, Series
from common.parallel import on_all_cores
from common.storage import digest, read_json, write_cached

# Raise this when headers are read differently.
INDEX_VERSION = 1
BATCH_FILES = 1000
MIN_PARALLEL_FILES = 6000  # Fewer are read before workers would have started.
Batch = tuple[Path, Sequence[str]]


class Index:
    """`add` every set of files, `fill` once, and then read each set's `parts`."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "headers"
        self._missing: dict[Path, Sequence[str]] = {}

    def add(self, files: Sequence[str]) -> list[Batch]:
        batches = []
        for start in range(0, len(files), BATCH_FILES):
            some = files[start : start + BATCH_FILES]
            batches.append((self._folder / f"{digest(INDEX_VERSION, stamps(some))}.json", some))
        self._missing.update(batch for batch in batches if not batch[0].exists())
        return batches

    def fill(self, site: str) -> None:
        missing, self._missing = list(self._missing.items()), {}
        parallel = sum(len(files) for _, files in missing) >= MIN_PARALLEL_FILES
        on_all_cores(_read, missing, f"{site}: reading DICOM headers", parallel)

    def parts(self, batches: Sequence[Batch]) -> Iterator[Part]:
        for batch in batches:
            try:
                stored = read_json(batch[0])
            except (UserError, FileNotFoundError):  # A damaged entry is as good as none.
                _read(batch)
                stored = read_json(batch[0])
            for series, frames in stored["parts"]:
                yield Series(*series), [Frame(*frame) for frame in frames]


def _read(batch: Batch) -> None:
    from common.imaging.dicom.headers import read_headers

    write_cached(batch[0], {"parts": read_headers(batch[1])})

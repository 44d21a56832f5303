"""The preprocessing cache. An entry's name is a digest of all that it was computed from."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from client.sources import stamps
from common.errors import ImageError, UserError
from common.imaging.recipes import Recipe
from common.imaging.sources import IMAGE_NAMES, ImageKey, MaskSource, ScanSource
from common.parallel import on_all_cores
from common.storage import Arrays, digest, file_digest, read_arrays, write_arrays

# Raise this when preprocessing changes its results.
PREPROCESSING_VERSION = 3


class Missing(Exception):
    """An entry is not in a cache that may only be read."""


@dataclass(frozen=True)
class Job:
    """One patient's images, and what is to be made of them. A string stands for the reason that an image is lacking."""

    t2: ScanSource
    sources: Mapping[ImageKey, ScanSource | MaskSource | str]
    recipes: Sequence[Recipe]


@dataclass(frozen=True)
class CachedScan:
    """What a recipe made of one exam. Its arrays stay on disk, so that memory does not grow with the cohort."""

    entry: Path
    scan_digest: bytes  # of the voxels, whatever files they came in
    oversized: bool


Prepared = dict[Recipe, CachedScan | str]


@dataclass(frozen=True)
class Cache:
    folder: Path
    read_only: bool = False

    def prepare_all(self, jobs: Mapping[str, Job], description: str) -> dict[str, Prepared]:
        prepared, slow = {}, {}
        for patient, job in jobs.items():
            try:
                prepared[patient] = Cache(self.folder, read_only=True).prepare(job)
            except Missing:
                slow[patient] = job
        return prepared | dict(zip(slow, on_all_cores(self.prepare, list(slow.values()), description), strict=True))

    def prepare(self, job: Job) -> Prepared:
        """Each recipe's entry, or the reason that there is none."""
        usable = {key: source for key, source in job.sources.items() if not isinstance(source, str)}

        @functools.cache
        def exam() -> Any:
            from common.imaging.exam import Exam

            entry = self._entry("bias", self.content(job.t2))
            return Exam(job.t2, usable, lambda fit: self._get(entry, lambda: {"bias": fit()})["bias"])

        def make(recipe: Recipe) -> Arrays:
            from common.imaging.preprocessing import voxel_digest

            return {
                "oversized": np.zeros(3, bool),
                **recipe.make(exam()),
                "scan_digest": _as_array(voxel_digest(exam().scan)),
            }

        results: Prepared = {}
        for recipe in job.recipes:
            try:
                if lacking := next((key for key in recipe.images if key not in usable), None):
                    raise ImageError(f"{IMAGE_NAMES[lacking]}: {job.sources[lacking]}")
                used = [
                    key in usable and self.content(usable[key]) for key in (*recipe.images, *recipe.optional_images)
                ]
                entry = self._entry("organs", self.content(job.t2), used, recipe)
                found = self._get(entry, functools.partial(make, recipe), "scan_digest", "oversized")
                results[recipe] = CachedScan(entry, found["scan_digest"].tobytes(), bool(found["oversized"].any()))
            except ImageError as error:
                results[recipe] = str(error)
        return results

    def derived(self, scan: CachedScan, compute: Callable[[Arrays], Arrays], *settings: object) -> Arrays:
        return self._get(self._entry("inputs", scan.entry.name, *settings), lambda: compute(read_arrays(scan.entry)[0]))

    def content(self, source: ScanSource | MaskSource) -> str:
        """A digest of the files' bytes, remembered for as long as the files are untouched."""

        def compute() -> Arrays:
            try:
                return {"digest": _as_array(digest(*sorted(map(file_digest, source.files))))}
            except OSError as error:
                raise ImageError(f"cannot read {error.filename}: {error.strerror}") from error

        return digest(self._get(self._entry("files", stamps(source.files)), compute)["digest"], source.picked)

    def _entry(self, kind: str, *sources: object) -> Path:
        return self.folder / kind / f"{digest(PREPROCESSING_VERSION, *sources)}.safetensors"

    def _get(self, entry: Path, compute: Callable[[], Arrays], *names: str) -> Arrays:
        try:
            return read_arrays(entry, *names)[0]
        except (FileNotFoundError, UserError):  # A damaged entry is as good as none.
            if self.read_only:
                raise Missing from None
        arrays = compute()
        write_arrays(entry, arrays)
        return arrays


def _as_array(hex_digest: str) -> Any:
    return np.frombuffer(bytes.fromhex(hex_digest), np.uint8)

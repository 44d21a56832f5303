"""The preprocessing cache. An entry's name is a digest of all that it was computed from."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from client.sources import stamps
from common.errors import ImageError, UserError
from common.imaging.recipes import Recipe
from common.imaging.sources import IMAGE_NAMES, ImageKey, MaskSource, ScanSource
from common.parallel import on_all_cores
from common.storage import Arrays, digest, file_digest, read_arrays, write_arrays

# Raise this when preprocessing changes its results.
PREPROCESSING_VERSION = 3
# Raise this instead when only some files are read differently. Every entry is then made again, but keeps its name if
# it comes out the same, so the runs that are pinned to it can go on.
READING_VERSION = 2
ROUNDING = 1e-5  # Another processor or reader may move a value by this much, or flip this share of a mask.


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
                first = self._entry("organs", self.content(job.t2), used, recipe)
                entry, found = self._current(first, functools.partial(make, recipe), "scan_digest", "oversized")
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

    def _current(self, first: Path, compute: Callable[[], Arrays], *names: str) -> tuple[Path, Arrays]:
        """The entry of the files as they are read today, and its named arrays.

        If `first` holds an earlier and different reading, it takes a new name, so that no run mixes the two.
        """
        note = {"reading": READING_VERSION}
        corrected = first.with_stem(digest(first.name, READING_VERSION))
        for entry in (first, corrected):
            with suppress(FileNotFoundError, UserError):
                found, stored = read_arrays(entry, *names)
                if stored == note:
                    return entry, found
        if self.read_only:
            raise Missing
        arrays = compute()
        try:
            earlier: Arrays = read_arrays(first)[0]
        except (FileNotFoundError, UserError):
            earlier = arrays
        if _are_alike(earlier, arrays):
            write_arrays(first, earlier, note)
            return first, earlier
        write_arrays(corrected, arrays, note)
        return corrected, arrays

    def _get(self, entry: Path, compute: Callable[[], Arrays]) -> Arrays:
        try:
            return read_arrays(entry)[0]
        except (FileNotFoundError, UserError):  # A damaged entry is as good as none.
            if self.read_only:
                raise Missing from None
        arrays = compute()
        write_arrays(entry, arrays)
        return arrays


def _are_alike(one: Arrays, other: Arrays) -> bool:
    """Where the grid cropped an organ is no matter of reading, so its scan and its volume decide alone."""
    keys = ("scan_digest", "measures") if one["oversized"].any() else one.keys()
    return one.keys() == other.keys() and all(_is_alike(np.asarray(one[key]), np.asarray(other[key])) for key in keys)


def _is_alike(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape != other.shape:
        return False
    if one.dtype == bool:
        return bool(np.count_nonzero(one != other) <= ROUNDING * one.size)
    return np.allclose(one, other, rtol=ROUNDING, atol=ROUNDING, equal_nan=True)


def _as_array(hex_digest: str) -> Any:
    return np.frombuffer(bytes.fromhex(hex_digest), np.uint8)

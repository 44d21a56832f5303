"""The preprocessing cache. An entry's name is a digest of all that it was computed from."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from client.sources import stamps
from common.errors import ImageError, UserError
from common.imaging.box import Box
from common.imaging.grid import Grid
from common.imaging.separable import Floats
from common.imaging.sources import MaskSource, ScanSource
from common.storage import Arrays, digest, read_arrays, write_arrays

# Raise this when preprocessing changes its results.
PREPROCESSING_VERSION = 2


class Missing(Exception):
    """An entry is not in a cache that may only be read."""


@dataclass(frozen=True)
class Job:
    """One patient's scan, and its mask for each grid."""

    scan: ScanSource
    masks: Mapping[Grid, MaskSource]


@dataclass(frozen=True)
class CachedScan:
    """One organ of one patient. Its voxels stay on disk, so that memory does not grow with the cohort."""

    entry: Path
    grid: Grid
    landmarks: Floats
    scan_digest: bytes  # of the voxels, whatever files they came in
    oversized: bool


@dataclass(frozen=True)
class Cache:
    folder: Path
    read_only: bool = False

    def organs(self, job: Job) -> dict[Grid, CachedScan | str]:
        """Each organ of the job, or the reason that it cannot be used."""

        @functools.cache
        def scan() -> Any:
            from common.imaging import loading, preprocessing

            with _about("T2"):
                return preprocessing.orient(loading.load_scan(job.scan))

        def correction() -> Arrays:
            from common.imaging import preprocessing

            with _about("T2"):
                preprocessing.require_contrast(scan())
                return {"bias": preprocessing.fit_correction(scan())}

        def cut_out(grid: Grid, content: str) -> Arrays:
            from common.imaging import loading, preprocessing

            oriented, bias = scan(), self._get(self._entry("bias", content), correction)
            with _about(f"{grid.organ_name} mask"):
                mask = loading.load_organ(job.masks[grid], oriented, job.scan.frame_of_reference)
                cutout = preprocessing.cut_out(oriented, bias["bias"], mask, grid)
            return {**vars(cutout), "scan_digest": _as_array(preprocessing.voxel_digest(scan()))}

        results: dict[Grid, CachedScan | str] = {}
        for grid, mask in job.masks.items():
            try:
                content = self._content(job.scan)
                entry = self._entry("organs", content, self._content(mask), grid)
                names = ("landmarks", "scan_digest", "oversized")
                found = self._get(entry, functools.partial(cut_out, grid, content), *names)
                results[grid] = CachedScan(
                    entry, grid, found["landmarks"], found["scan_digest"].tobytes(), bool(found["oversized"].any())
                )
            except ImageError as error:
                results[grid] = str(error)
        return results

    def network_input(self, scan: CachedScan, standard: Floats) -> tuple[Floats, Box]:
        def compute() -> Arrays:
            from common.imaging.preprocessing import Cutout, network_input

            arrays, _ = read_arrays(scan.entry)
            del arrays["scan_digest"]
            voxels, box = network_input(Cutout(**arrays), standard, scan.grid)
            return {"voxels": voxels, "start": np.array(box.start)}

        found = self._get(self._entry("inputs", scan.entry.name, standard), compute)
        return found["voxels"], Box.whole(found["voxels"].shape).moved(found["start"])

    def _content(self, source: ScanSource | MaskSource) -> str:
        """A digest of the files' bytes, remembered for as long as the files are untouched."""

        def compute() -> Arrays:
            try:
                return {"digest": _as_array(digest(*sorted(map(_file_digest, source.files))))}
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


@contextmanager
def _about(image: str) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{image}: {error}") from error


def _file_digest(file: str) -> bytes:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _as_array(hex_digest: str) -> Any:
    return np.frombuffer(bytes.fromhex(hex_digest), np.uint8)

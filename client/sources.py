"""Find a patient's image files."""

import glob
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from common.errors import ImageError

MAX_FILES = 50_000


def find_files(pattern: str, patient: str) -> list[Path]:
    """The files that the config's pattern names for this patient, and all files in the folders it names."""
    if not patient.strip(".") or any(character in patient for character in "/\\\0"):
        raise ImageError("its ID cannot be part of a file name")
    files: set[Path] = set()
    for match in _matches(pattern, patient):
        for file in match.rglob("*") if match.is_dir() else [match]:
            if not file.name.startswith("._") and file.is_file():
                files.add(file)
            if len(files) > MAX_FILES:
                raise ImageError(f"more than {MAX_FILES:,} files match {match}; narrow the path")
    if not files:
        raise ImageError(f"no file at {pattern.replace('{patient}', patient)}")
    return sorted(files)


def stamps(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """What changes whenever one of the files is touched."""
    return [(str(file), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files for s in [file.stat()]]


def _matches(pattern: str, patient: str) -> Iterator[Path]:
    """A star beside the ID cannot add a digit to it, or patient 1 could get the scan of patient 10."""
    ways = {"before": ("", "*[!0-9]"), "after": ("", "[!0-9]*")}
    stars = re.split(r"(\*+(?=\{patient\})|(?<=\{patient\})\*+)", pattern)
    choices = [
        ways["after" if stars[i - 1].endswith("{patient}") else "before"] if i % 2 else (part,)
        for i, part in enumerate(stars)
    ]
    for parts in itertools.product(*choices):
        yield from map(Path, glob.iglob("".join(parts).replace("{patient}", glob.escape(patient)), recursive=True))  # noqa: PTH207

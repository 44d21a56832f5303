"""Find a patient's image files."""

import glob
from pathlib import Path

from common.errors import ImageError

MAX_FILES = 50_000


def find_files(pattern: str, patient: str) -> list[Path]:
    """The files that the config's pattern names for this patient, and all files in the folders it names."""
    if not patient.strip(".") or any(character in patient for character in "/\\\0"):
        raise ImageError("its ID cannot be part of a file name")
    files: set[Path] = set()
    for match in map(Path, glob.iglob(pattern.replace("{patient}", glob.escape(patient)), recursive=True)):  # noqa: PTH207
        for file in match.rglob("*") if match.is_dir() else [match]:
            if not file.name.startswith("._") and file.is_file():
                files.add(file)
            if len(files) > MAX_FILES:
                raise ImageError(f"more than {MAX_FILES:,} files match {match}; narrow the path")
    if not files:
        raise ImageError(f"no file at {pattern.replace('{patient}', patient)}")
    return sorted(files)

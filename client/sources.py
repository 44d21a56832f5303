"""Find the files that a path in the config names. Files are plain strings, since an export has up to a million."""

import glob
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator

from common.clinical.patient import unpadded
from common.errors import Absent, ImageError, UserError

MAX_FILES = 50_000  # of one patient
MAX_SHARED_FILES = 1_000_000  # of a folder for all patients
MAX_ID_DIGITS = 12


def is_shared(pattern: str) -> bool:
    return "{patient}" not in pattern


def find_files(pattern: str, patient: str, everyone: Collection[str] = ()) -> list[str]:
    """The files that the pattern names for this patient, and all files in the folders that it names."""
    matches = find_paths(pattern, patient, everyone)
    files = set(itertools.islice(_files_in(matches), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise ImageError(f"more than {MAX_FILES:,} files match {matches[0]}; narrow the path")
    if not files:
        raise Absent(f"no file at {pattern.replace('{patient}', patient)}; export it, or correct the path")
    return sorted(files)


def find_paths(pattern: str, patient: str, everyone: Collection[str]) -> list[str]:
    """The files and folders that the pattern names for this patient.

    Where there are none, the ID is tried with other leading zeros, unless that makes it another of `everyone`.
    """
    if not patient.strip(".") or any(character in patient for character in "/\\\0"):
        raise ImageError("its ID cannot be part of a file name; change the ID")
    matches = list(_matches(pattern, patient))
    if not matches and patient.isdigit():
        spellings = {unpadded(patient).zfill(width) for width in range(MAX_ID_DIGITS + 1)}
        if not any(other in everyone for other in spellings - {patient}):
            found = {other: paths for other in sorted(spellings) if (paths := list(_matches(pattern, other)))}
            if len(found) > 1:
                raise ImageError(f"its files could be those of {' or '.join(found)}; write the ID in full in the table")
            matches = next(iter(found.values()), [])
    return matches


def anyones_paths(pattern: str) -> list[str]:
    """The files and folders that the pattern names for any ID at all."""
    return sorted(glob.iglob(re.sub(r"\**\{patient\}\**", "?*", pattern), recursive=True))  # noqa: PTH207


def shared_files(pattern: str) -> list[str]:
    files = set(itertools.islice(_files_in(glob.iglob(pattern, recursive=True)), MAX_SHARED_FILES + 1))  # noqa: PTH207
    if len(files) > MAX_SHARED_FILES:
        raise UserError(f"{pattern} holds over {MAX_SHARED_FILES:,} files; give each patient a folder, as {{patient}}.")
    if not files:
        raise UserError(f"There is no file at {pattern}; correct that path in the site's config.")
    return sorted(files)


def stamps(files: Iterable[str]) -> list[tuple[str, int, int, int]]:
    """What changes whenever one of the files is touched."""
    try:
        return [(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files for s in [os.stat(file)]]  # noqa: PTH116
    except OSError as error:
        raise ImageError(f"cannot read {error.filename}: {error.strerror}") from error


def _files_in(paths: Iterable[str]) -> Iterator[str]:
    """Links are followed, and each folder is entered once."""
    waiting, seen = list(paths), set()
    while waiting:
        path = waiting.pop()
        try:
            with os.scandir(path) as entries:
                status = os.stat(path)  # noqa: PTH116
                if (identity := (status.st_dev, status.st_ino)) in seen:
                    continue
                seen.add(identity)
                for entry in entries:
                    if entry.is_dir():
                        waiting.append(entry.path)
                    elif entry.is_file() and not entry.name.startswith("._"):
                        yield entry.path
        except NotADirectoryError:
            yield path
        except OSError as error:
            raise ImageError(f"cannot read {error.filename}: {error.strerror}") from error


def _matches(pattern: str, patient: str) -> Iterator[str]:
    """A star beside the ID cannot add a digit to it, or patient 1 could get the scan of patient 10."""
    ways = {"before": ("", "*[!0-9]"), "after": ("", "[!0-9]*")}
    stars = re.split(r"(\*+(?=\{patient\})|(?<=\{patient\})\*+)", pattern)
    choices = [
        ways["after" if stars[i - 1].endswith("{patient}") else "before"] if i % 2 else (part,)
        for i, part in enumerate(stars)
    ]
    for parts in itertools.product(*choices):
        yield from glob.iglob("".join(parts).replace("{patient}", glob.escape(patient)), recursive=True)  # noqa: PTH207

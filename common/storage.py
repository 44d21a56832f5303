"""Files that survive a crash: they are written whole or not at all."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from common.errors import UserError

Arrays = Mapping[str, NDArray[Any]]
FORMAT_VERSION = 1
PARTIAL = ".prostafed-partial"
SECRET = 0o600


def digest(*parts: object) -> str:
    """A name for content: arrays and bytes as they are, anything else by its `repr`."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(hashlib.sha256(np.ascontiguousarray(part).data).digest())
        else:
            total.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return total.hexdigest()


def file_digest(file: str | Path) -> bytes:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def make_private(folder: Path) -> None:
    """Make the folder, or the one that is there, readable by its owner only."""
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        partial.touch(mode)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with replacing(path, mode) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any], mode: int = 0o666, indent: int | None = 2) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent, allow_nan=False)
    write_text(path, text + "\n", mode)


def write_cached(path: Path, content: Mapping[str, Any]) -> None:
    """JSON that can be made again. It is written in place and not flushed, so its reader must expect damage."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}))


def read_json(path: Path) -> dict[str, Any]:
    return _versioned(path.read_bytes(), path)


def write_arrays(path: Path, arrays: Arrays, note: Mapping[str, Any] | None = None) -> None:
    """A safetensors file, with `note` as JSON in its header."""
    header = {"prostafed": json.dumps({"format_version": FORMAT_VERSION, **(note or {})})}
    with replacing(path) as partial:
        safetensors.numpy.save_file({k: np.asarray(a, order="C") for k, a in arrays.items()}, partial, header)


def read_arrays(path: Path, *names: str) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """The arrays (all of them, unless some are named) and the note."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            note = _versioned((file.metadata() or {}).get("prostafed", ""), path)
            return {name: file.get_tensor(name) for name in names or file.keys()}, note
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged; restore it from a backup.") from error


def _versioned(text: str | bytes, path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(text)
        version = content.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or was not written by ProstaFed.") from error
    if version != FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}; upgrade ProstaFed to open it.")
    return content

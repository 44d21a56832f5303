"""The sites' answers so far, from which a run resumes. Each round adds a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common.storage import read_json, write_json


class Journal:
    def __init__(self, folder: Path | None) -> None:
        """With no folder it is only kept in memory."""
        self._folder = folder
        files = sorted(folder.glob("*.json")) if folder else []
        self._answers = {key: answer for file in files for key, answer in read_json(file)["answers"].items()}
        self._files = len(files)
        self._unsaved: dict[str, Mapping[str, Any]] = {}

    @property
    def is_kept(self) -> bool:
        return self._folder is not None

    def recall(self, key: str) -> dict[str, Any] | None:
        return self._answers.get(key)

    def record(self, key: str, answer: Mapping[str, Any]) -> None:
        self._answers[key] = self._unsaved[key] = answer

    def save(self) -> None:
        if self._folder and self._unsaved:
            write_json(self._folder / f"{self._files:06}.json", {"answers": self._unsaved}, indent=None)
            self._files += 1
        self._unsaved = {}

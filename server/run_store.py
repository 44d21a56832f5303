"""A run's folder: its record, and the journal of answers that lets it resume."""

import importlib.metadata
import platform
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common.errors import UserError
from common.protocol.study import Study
from common.storage import holding, read_json, write_json

OUTPUTS = ("results.json", "report.html", "models", "checkpoints", "journal", "figures", "tables")


@dataclass(frozen=True)
class RunStore:
    folder: Path
    run_id: str  # names the run at the sites; it has no effect on any result

    def recall(self, key: str) -> dict[str, Any] | None:
        path = self.folder / "journal" / f"{key}.json"
        return read_json(path) if path.exists() else None

    def record(self, key: str, answer: Mapping[str, Any]) -> None:
        write_json(self.folder / "journal" / f"{key}.json", answer)


@contextmanager
def open_run(folder: Path, study: Study) -> Iterator[RunStore]:
    """Resume the run in `folder`, or begin one. One that never finished a round begins again."""
    record, settings = folder / "run.json", study.model_dump(mode="json")
    with holding(folder):
        if not record.exists() and (taken := [name for name in OUTPUTS if (folder / name).exists()]):
            raise UserError(f"{folder} holds {taken[0]} but is not a run's folder; choose another --out.")
        if any(folder.glob("checkpoints/*")) or (folder / "results.json").exists():
            saved = read_json(record)
            if changed := [key for key in settings if settings[key] != saved["study"].get(key)]:
                raise UserError(
                    f"{folder} holds a run of another study ({', '.join(changed)} changed); "
                    "undo the change to resume it, or choose another --out."
                )
            run_id = saved["run_id"]
        else:
            shutil.rmtree(folder / "journal", ignore_errors=True)
            run_id = uuid.uuid4().hex
            versions = {name: importlib.metadata.version(name) for name in ("prostafed", "flwr", "torch", "numpy")}
            versions["python"] = platform.python_version()
            write_json(record, {"run_id": run_id, "study": settings, "versions": versions})
        yield RunStore(folder, run_id)

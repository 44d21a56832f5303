"""A run's folder: its record, what happened at the sites, and the journal of answers that lets it resume."""

import importlib.metadata
import platform
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from common.console import say
from common.errors import UserError
from common.locks import holding
from common.protocol.messages import Reply
from common.protocol.plugin import Ask
from common.protocol.study import Study
from common.storage import read_json, write_json
from server.first_release import as_begun, is_first_release, keep_first_results
from server.journal import Journal
from server.troubles import Trouble, in_words

OUTPUTS = ("results.json", "report.html", "sites.json", "models", "checkpoints", "journal", "figures", "tables")


class RunStore:
    def __init__(self, folder: Path, study: Study, run_id: str, post_hoc: Collection[str] = ()) -> None:
        self.study = study  # as the run has it, which may be with the defaults of the release that began it
        self.folder = folder
        self.run_id = run_id  # names the run at the sites; it has no effect on any result
        self.post_hoc = post_hoc  # the analyses that were added once there were results
        self.journal = Journal(folder / "journal")
        self._path = folder / "sites.json"
        stored = read_json(self._path) if self._path.exists() else {}
        self.sites: dict[str, dict[str, Any]] = stored.get("sites", {})  # those that have opened the run
        self.incidents: list[dict[str, Any]] = stored.get("incidents", [])

    def min_patients(self, site: str) -> int:
        return int(self.sites[site]["min_patients"])

    def is_synthetic(self) -> bool:
        return any(facts["synthetic"] for facts in list(self.sites.values()))

    def note_site(self, site: str, reply: Reply) -> None:
        facts = reply.model_dump(include={"synthetic", "min_patients", "spent"})
        if self.sites.get(site) != facts:
            self.sites[site] = facts
            self._save()

    def note_incident(self, site: str, trouble: Trouble, outcome: str, ask: Ask | None = None) -> None:
        """`outcome` is "rejected" for a reply, "missed" where the run went on without one, "left_out" of the
        analyses, or "noted"."""
        incident = {
            "site": site,
            "cause": trouble,
            "outcome": outcome,
            "task": ask and ask.plugin,
            "question": ask and type(ask.question).__name__,
            "round": ask and getattr(ask.question, "round", None),
        }
        if incident not in self.incidents:
            if outcome == "noted":
                say(f"Warning: {in_words(site, trouble)}")
            self.incidents.append(incident)
            self._save()

    def _save(self) -> None:
        write_json(self._path, {"sites": self.sites, "incidents": self.incidents})


@contextmanager
def open_run(folder: Path, study: Study) -> Iterator[RunStore]:
    """Resume the run in `folder`, or begin one. One that never finished a round begins again."""
    record, settings = folder / "run.json", study.model_dump(mode="json")
    with holding(folder):
        if not record.exists() and (taken := [name for name in OUTPUTS if (folder / name).exists()]):
            raise UserError(f"{folder} holds {taken[0]} but is not a run's folder; choose another --out.")
        if any(folder.glob("checkpoints/*")) or (folder / "results.json").exists():
            saved = read_json(record)
            before = saved["study"]
            if is_first_release(saved):
                study, before = as_begun(study, before, saved.get("first_analyses"))
                settings = study.model_dump(mode="json")
            if changed := _changes(folder, before, settings):
                raise UserError(
                    f"{folder} holds a run of another study ({', '.join(changed)} changed); "
                    "undo the change to resume it, or choose another --out."
                )
            run_id, post_hoc = saved["run_id"], saved["post_hoc"]
            if is_first_release(saved) and "first_analyses" not in saved:
                keep_first_results(folder)
                saved["first_analyses"] = [table["name"] for table in before["analysis"]]
                write_json(record, saved)
            if added := [table["name"] for table in settings["analysis"] if table not in before["analysis"]]:
                post_hoc = [*post_hoc, *added] if (folder / "results.json").exists() else post_hoc
                write_json(record, saved | {"study": settings, "post_hoc": post_hoc})
        else:
            shutil.rmtree(folder / "journal", ignore_errors=True)
            (folder / "sites.json").unlink(missing_ok=True)
            run_id, post_hoc = uuid.uuid4().hex, []
            versions = {name: importlib.metadata.version(name) for name in ("prostafed", "flwr", "torch", "numpy")}
            versions["python"] = platform.python_version()
            content = {"run_id": run_id, "study": settings, "post_hoc": post_hoc, "versions": versions}
            write_json(record, content | {"has_register": True})
        yield RunStore(folder, study, run_id, post_hoc)


def _changes(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Analyses may be added. One that gave results may not be changed or taken out."""
    results = folder / "results.json"
    analyses = read_json(results)["analyses"] if results.exists() else {}
    done = {name: result["settings"] for name, result in analyses.items() if not result["error"]}
    listed = {table["name"]: table for table in now["analysis"]}
    names = dict.fromkeys(table["name"] for table in before["analysis"] + now["analysis"])
    altered = [
        f"the analysis {name}"
        for name in names
        if name in done and not done[name].items() <= listed.get(name, {}).items()
    ]
    return [key for key in now if key != "analysis" and now[key] != before.get(key)] + altered

"""Runs a study's plug-ins: checks that the sites are ready, then batches the plug-ins' questions into rounds."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from common.console import say
from common.errors import UserError
from common.protocol.plugin import Conversation, Run, together
from common.protocol.readiness import Readiness
from common.stats.flow import Flow, patient_flow
from common.storage import Arrays, write_json
from server.batching import converse
from server.errands import Errand, quorum_rule
from server.journal import Journal
from server.messenger import KeyChanged, Messenger
from server.primitives import Primitives
from server.progress import Progress
from server.readiness import announce
from server.registrar import Registrar
from server.troubles import FATAL, Trouble, in_words

T = TypeVar("T")


class Driver:
    def __init__(self, messenger: Messenger, study_folder: Path, progress: Progress, central: Any = None) -> None:
        self._central = central
        self._messenger = messenger
        self._study, self._store = messenger.study, messenger.store
        self._study_folder = study_folder
        self._progress = progress

    def run(self) -> None:
        """Write `results.json`, unless this is a dry run."""
        while True:
            try:
                return self._resume()
            except KeyChanged as change:
                say(f"{change}; resuming from the last round.")
                self._messenger.courier.exchange.withdraw(self._study.sites)

    def _resume(self) -> None:
        study, store = self._study, self._store
        missing = self._messenger.tell("open", study.sites)
        self._check_readiness([key for key in study.plugins if not study.awaits_masks(key)], missing)
        if self._messenger.dry_run:
            self._messenger.tell("close", list(store.sites))
            return
        results: dict[str, Any] = {}
        tasks = [task.key for task in study.task]
        flows: dict[str, Flow] = {}
        first_analysis = next((key for key in study.plugins if key not in tasks), None)
        for stage in study.stages():
            if late := list(filter(study.awaits_masks, stage)):
                self._check_readiness(late, {})
            sites = study.sites if set(stage) <= set(tasks) else self._roll_call()
            conversations = (study.plugins[key].run(self._run(key, sites)) for key in stage)
            done = self._converse(conversations, store.journal)
            # All analyses have the same patients, so one flow serves them.
            counted = [key for key in stage if key in tasks or key == first_analysis]
            found = self._converse((patient_flow(self._run(key, sites)) for key in counted), store.journal)
            flows |= {key if key in tasks else "analyses": flow for key, flow in zip(counted, found, strict=True)}
            results |= {key: result.model_dump(mode="json") for key, result in zip(stage, done, strict=True)}
        self._messenger.tell("close", study.sites)
        self._messenger.log_heads.save()
        facts = {site: store.sites[site] for site in study.sites if site in store.sites}
        content = {
            "study": study.model_dump(mode="json"),
            "synthetic_sites": [site for site in facts if facts[site]["synthetic"]],
            "min_patients": {site: facts[site]["min_patients"] for site in facts},
            "masked": study.masks_updates,
            "epsilon": {site: facts[site]["spent"] for site in facts if facts[site]["spent"]},
            "incidents": store.incidents,
            "flow": {key: flow.model_dump(mode="json") for key, flow in flows.items()},
            "tasks": {key: results[key] for key in tasks},
            "analyses": {
                key: {"settings": plugin.model_dump(mode="json"), "post_hoc": key in store.post_hoc, **results[key]}
                for key, plugin in study.plugins.items()
                if key not in tasks
            },
        }
        write_json(store.folder / "results.json", content)

    def _roll_call(self) -> Sequence[str]:
        """The sites that analyses are about: all, or under a quorum those that answer when the first begins."""
        study, journal = self._study, self._store.journal
        if not study.quorum:
            return study.sites
        if (saved := journal.recall("roll call")) is None:
            missing = self._messenger.tell("ask", study.sites)
            for site, trouble in missing.items():
                self._store.note_incident(site, trouble, "left_out")
            journal.record("roll call", saved := {"sites": [site for site in study.sites if site not in missing]})
        return list(saved["sites"])

    def _check_readiness(self, keys: Sequence[str], missing: dict[str, Trouble]) -> None:
        """Raises with every problem at once."""
        study = self._study
        found: dict[str, Readiness] = {}
        if not (self._store.folder / "results.json").exists():
            conversations = (study.plugins[key].readiness(self._run(key, study.sites)) for key in keys)
            found = dict(zip(keys, self._converse(conversations, Journal(None), missing), strict=True))
        problems = [problem for readiness in found.values() for problem in readiness.problems]
        absences = [in_words(site, missing[site]) for site in study.sites if site in missing]
        if not quorum_rule(study, study.sites)(missing) or any(trouble in FATAL for trouble in missing.values()):
            problems, absences = absences + problems, []
        self._progress.plan(found)
        announce(study, found, absences, self._progress.seconds_left())
        if problems:
            raise UserError("\n  ".join(["The study is not ready:", *problems]))
        self._messenger.round_seconds |= {key: readiness.round_seconds for key, readiness in found.items()}

    def _run(self, key: str, sites: Sequence[str]) -> Run:
        return Run(
            self._study,
            key,
            self._study_folder,
            self._store.folder,
            is_synthetic=self._store.is_synthetic,
            min_patients=self._store.min_patients,
            sites=sites,
            central=self._central,
            show_progress=functools.partial(self._progress.advance, key),
        )

    def _converse(
        self, conversations: Iterable[Conversation[T]], journal: Journal, surveyed: dict[str, Trouble] | None = None
    ) -> list[T]:
        """In a survey, `surveyed` gathers the sites that could not answer, and they are not asked again."""
        absences, store = self._messenger.courier.lookout.absences, self._store
        registrar = Registrar(self._study, journal, store.min_patients)
        primitives = Primitives(self._study, journal, absences, store.min_patients, store.note_incident, registrar)

        def make_trip(errands: Sequence[Errand], arrays: Arrays) -> None:
            journal.save()
            if surveyed is None:
                self._messenger.run_errands(errands, arrays)
                return
            for errand in errands:
                errand.missed |= {site: surveyed[site] for site in errand.sites if site in surveyed}
                errand.sites = [site for site in errand.sites if site not in surveyed]
            surveyed.update(self._messenger.run_errands(errands, arrays, survey=True))

        results = converse(together(*conversations), primitives, make_trip)
        journal.save()
        return results

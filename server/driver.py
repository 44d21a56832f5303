"""Runs a study's plug-ins: checks that the sites are ready, then batches the plug-ins' questions into rounds."""

import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from common.console import say
from common.errors import UserError
from common.protocol.plugin import Ask, Conversation, Run, together
from common.protocol.readiness import Readiness
from common.storage import digest, write_json
from server.errands import Errand
from server.messenger import KeyChanged, Messenger
from server.primitives import Primitives, quorum_rule
from server.progress import Progress
from server.readiness import announce
from server.run_store import Journal
from server.troubles import FATAL, Trouble, in_words

T = TypeVar("T")


class Driver:
    def __init__(self, messenger: Messenger, study_folder: Path, progress: Progress) -> None:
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
        self._check_readiness()
        if self._messenger.dry_run:
            self._messenger.tell("close", list(store.sites))
            return
        results = self._converse((plugin.run(self._run(key)) for key, plugin in study.plugins.items()), store.journal)
        self._messenger.tell("close", study.sites)
        self._messenger.log_heads.save()
        sites = {site: store.sites[site] for site in study.sites if site in store.sites}
        content = {
            "study": study.model_dump(mode="json"),
            "synthetic_sites": [site for site, facts in sites.items() if facts["synthetic"]],
            "masked": study.masks_updates,
            "epsilon": {site: facts["spent"] for site, facts in sites.items() if facts["spent"]},
            "incidents": store.incidents,
            "tasks": {key: result.model_dump(mode="json") for key, result in zip(study.plugins, results, strict=True)},
        }
        write_json(store.folder / "results.json", content)

    def _check_readiness(self) -> None:
        """Raises with every problem at once."""
        study = self._study
        missing = self._messenger.tell("open", study.sites)
        found: dict[str, Readiness] = {}
        if not (self._store.folder / "results.json").exists():
            conversations = (plugin.readiness(self._run(key)) for key, plugin in study.plugins.items())
            found = dict(zip(study.plugins, self._converse(conversations, Journal(None), missing), strict=True))
        problems = [problem for readiness in found.values() for problem in readiness.problems]
        absences = [in_words(site, missing[site]) for site in study.sites if site in missing]
        if not quorum_rule(study, study.sites)(missing) or any(trouble in FATAL for trouble in missing.values()):
            problems, absences = absences + problems, []
        self._progress.plan(found)
        announce(study, found, absences, self._progress.seconds_left())
        if problems:
            raise UserError("\n  ".join(["The study is not ready:", *problems]))
        self._messenger.round_seconds = {key: readiness.round_seconds for key, readiness in found.items()}

    def _run(self, key: str) -> Run:
        return Run(
            self._study,
            key,
            self._study_folder,
            self._store.folder,
            is_synthetic=self._store.is_synthetic,
            min_patients=lambda site: int(self._store.sites[site]["min_patients"]),
            show_progress=functools.partial(self._progress.advance, key),
        )

    def _converse(
        self, conversations: Iterable[Conversation[T]], journal: Journal, surveyed: dict[str, Trouble] | None = None
    ) -> list[T]:
        """In a survey, `surveyed` gathers the sites that could not answer, and they are not asked again."""
        primitives = Primitives(
            self._study, journal, self._messenger.courier.lookout.absences, self._store.note_incident
        )

        def hold_round(asks: Sequence[Ask]) -> list[Any]:
            attached = {id(ask.attachment): ask.attachment for ask in asks if ask.attachment is not None and ask.sites}
            names = {key: digest(array) for key, array in attached.items()}
            arrays = {names[key]: array for key, array in attached.items()}

            def make_trip(errands: Sequence[Errand]) -> list[Any]:
                if surveyed is None:
                    self._messenger.run_errands(errands, arrays)
                else:
                    for errand in errands:
                        errand.missed |= {site: surveyed[site] for site in errand.sites if site in surveyed}
                        errand.sites = [site for site in errand.sites if site not in surveyed]
                    surveyed.update(self._messenger.run_errands(errands, arrays, survey=True))
                return list(errands)

            return _finish(
                together(*(primitives.handle(ask, names.get(id(ask.attachment))) for ask in asks)), make_trip
            )

        return _finish(together(*conversations), hold_round)


def _finish(generator: Generator[list[T], list[Any], list[Any]], respond: Callable[[list[T]], list[Any]]) -> list[Any]:
    with closing(generator):
        try:
            asked = next(generator)
            while True:
                asked = generator.send(respond(asked))
        except StopIteration as end:
            results: list[Any] = end.value
            return results

"""A site's request handler."""

import errno
import functools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from client.admission import Admitted, admit_all, plugins_named, read_question, training_patients
from client.cohort import build_cohorts, failed_rule, image_keys, locate_for, patients_of
from client.config import SiteConfig
from client.gate import Gate, Handover
from client.ledger import Ledger
from client.listing import list_cohorts, required_of
from client.locating import Located
from client.masker import Masker
from client.patients import read_patients
from client.policy import private_plan, require_allowed
from client.predicted_masks import PredictedMasks
from client.run_state import RunState
from client.selections import stored_decisions
from client.watch import Watch
from common.clinical.table import Table
from common.console import say
from common.disclosure.survey import Survey
from common.errors import UserError
from common.imaging.grid import OrganName
from common.imaging.separable import Floats
from common.keys import SiteKeys
from common.protocol.encoding import OutOfRange
from common.protocol.halves import unpack
from common.protocol.link import PROTOCOL_VERSION
from common.protocol.messages import Failure, Item, Packet, Refused, Request
from common.protocol.privacy import Steps
from common.protocol.questions import Case, Outliner, TrainQuestion, Visit, Withdrawn
from common.storage import Arrays, digest, write_json

if TYPE_CHECKING:
    from common.models.hardware import Hardware

MASKS = "masks.json"  # in a run's folder: which model's predicted masks it uses


class NotYet(Exception):
    """The request is to be answered once the study is approved."""


@dataclass(frozen=True)
class _Open:
    """The run that the site is kept warm for."""

    key: str
    state: RunState
    watch: Watch
    masker: Masker
    private_steps: dict[str, Steps]  # of a round, by plug-in
    located: Sequence[Located]  # the eligible patients


class Site:
    """`consent` raises `Refused` for a request that the admin has not agreed to.

    `on_error` shows the admin an error. The coordinator learns only which kind it was.
    `table` has just been read, and serves the first run.
    A `simulated` site does not compare its patients with those of earlier runs.
    """

    def __init__(
        self,
        config: SiteConfig,
        keys: SiteKeys,
        consent: Callable[[Request], None],
        on_error: Callable[[Exception], None],
        table: Table | None = None,
        simulated: bool = False,
    ) -> None:
        self._simulated = simulated
        self._told: set[str] = set()  # of the patients who are held back
        self.withdrawn = threading.Event()  # Set it to have the current request given up.
        self._config = config
        self._keys = keys
        self._consent = consent
        self._on_error = on_error
        self._gate = Gate(config)
        self._table = table
        self._current: _Open | None = None
        self._request: Request | None = None

    def handle(self, packet: Packet) -> Packet:
        """Raises, so that nothing is sent, if no reply is wanted or if it cannot be logged."""
        request, why = None, None
        try:
            request = self._parse(packet)
            require_allowed(self._config.policy, request.study, self._config.name)
            self._consent(request)
            asked = [(item, read_question(request.study, item)) for item in request.items]
            run = self._open(request, set().union(*(plugins_named(*each) for each in asked)))
            if request.action == "close":
                run.state.close()
            self._request, arrays = request, {name: unpack(array) for name, array in packet.arrays.items()}
            admitted = admit_all(self._config.name, run.state, asked)
            run.state.selections.save()
            self._tell_held_back(request, run.state)
            handovers = [
                self._handover(request, item, question, patients, arrays, run)
                for (item, question), patients in zip(asked, admitted, strict=True)
            ]
            return self._gate.release(request, handovers, run.masker)
        except Withdrawn:
            raise
        except Refused as refused:
            if refused.failure == "not_approved" and request and request.await_approval:
                raise NotYet from None
            failure, why = refused.failure, refused.why
            if why:
                say(f"{self._config.name} refused a request: {why}.")
        except OutOfRange:
            failure = "out_of_range"
        except Exception as error:
            self._on_error(error)
            failure = _failure_for(error)
        return self._gate.refuse(request, failure, why)

    def without_gate(self, item: Item, arrays: Arrays, guests: Sequence[Case] = ()) -> Handover:
        """For simulation only: a question of the last request's run, about other sites' patients too."""
        assert self._request is not None
        request = self._request.model_copy(update={"action": "ask", "items": (item,)})
        run, question = self._open(request, {item.plugin}), read_question(request.study, item)
        (own,) = admit_all(self._config.name, run.state, [(item, question)])
        return self._handover(request, item, question, replace(own, cases=[*own.cases, *guests]), arrays, run)

    @functools.cached_property
    def hardware(self) -> "Hardware":
        from common.models.hardware import choose_hardware

        hardware = choose_hardware(self._config.device)
        say(f"{self._config.name}: computing on {hardware}")
        return hardware

    def _parse(self, packet: Packet) -> Request:
        try:
            request = Request.model_validate_json(packet.header)
        except ValidationError as error:
            first = error.errors()[0]
            raise Refused("bad_request", f"this version cannot read its {first['loc']!r}: {first['msg']!r}") from error
        if request.protocol != PROTOCOL_VERSION:
            raise Refused("bad_request", f"it has protocol {request.protocol}, and this site {PROTOCOL_VERSION}")
        if self._config.name not in request.study.sites:
            raise Refused("bad_request", "this site is not among the study's")
        return request

    def _tell_held_back(self, request: Request, state: RunState) -> None:
        places = {
            place for held in state.selections.members.held_back.values() for place in np.flatnonzero(held).tolist()
        }
        names = sorted({state.columns.patients[place].id for place in places} - self._told)
        if names:
            self._told.update(names)
            say(
                f"{self._config.name}: {', '.join(names)} will be left out of some or all figures of "
                f"{request.study.name}, whose patients would otherwise differ from an earlier run's by fewer than "
                f"{self._config.policy.min_patients}. They take part once that many are new, gone or changed."
            )

    def _open(self, request: Request, plugins: Collection[str]) -> _Open:
        """The table is read again when a run is opened, and when a file has been touched since.

        Plug-ins that wait for predicted masks get their patients when the first of them is asked a question.
        """
        config, study, run = self._config, request.study, self._current
        key = digest(request.run, study.fingerprint)
        if strangers := [name for name in plugins if name not in study.plugins]:
            raise Refused("bad_request", f"the study has no task or analysis {strangers[0]!r}")
        asked = set(plugins)
        warm = run and run.key == key and request.action != "open" and asked <= run.state.cases.keys()
        if run and warm and not run.watch.sees_change(request.action == "close"):
            return run
        self._current = None
        self._told.clear()
        folder = config.state / "runs" / request.run
        asked |= {decision.partition.selection.plugin for decision in stored_decisions(folder)} & study.plugins.keys()
        late = any(map(study.awaits_masks, asked))
        predicted = PredictedMasks.named_in(config.state, folder / MASKS) if late else None
        table, self._table = self._table or read_patients(config), None
        needs = {name: plugin.needs() for name, plugin in study.plugins.items()}
        watch = Watch(config, table, image_keys(config, needs.values(), study), predicted.folder if predicted else None)
        located = locate_for(config, table, needs.values(), study)
        needs = {name: need for name, need in needs.items() if late or not study.awaits_masks(name)}
        cohorts = build_cohorts(config, table, located, needs, study, predicted)
        unreviewed = any("unreviewed" in cohort.origins.values() for cohort in cohorts.values())
        if unreviewed and any(getattr(task, "review", False) for task in study.task):
            raise Refused("unreviewed")
        list_cohorts(config, cohorts, required_of(study, late))
        state = RunState(folder, config, request, patients_of(table, located), cohorts, looks_back=not self._simulated)
        a_round, whole = private_plan(study, training_patients(config.name, study, state), config.policy)
        Ledger(config.state, config.policy).require_room(request.run, whole)
        eligible = [one for one in located.values() if not failed_rule(one.patient, study)]
        self._current = _Open(key, state, watch, Masker(config.name, self._keys, state.folder), a_round, eligible)
        return self._current

    def _handover(
        self, request: Request, item: Item, question: Any, patients: Admitted, arrays: Arrays, run: _Open
    ) -> Handover:
        if isinstance(question, Survey):
            return Handover(item, question, patients, lambda: question.count(run.state.selections))
        plugin, cases, rows = request.study.plugins[item.plugin], patients.cases, patients.rows
        attachment = arrays.get(item.attachment) if item.attachment and item.step == "answer" else np.zeros(0)
        if attachment is None:
            raise Refused("bad_request", f"{item.question} came without its model")
        trains = isinstance(question, TrainQuestion)
        steps = run.private_steps.get(item.plugin) if trains else None

        def keep(model: str, outputs: Mapping[str, Floats]) -> None:
            if request.study.owner_of(f"{model}_score") != item.plugin:
                raise Refused("bad_request", f"{item.plugin} may not keep outputs as {model!r}")
            run.state.columns.keep(model, rows, outputs)
            run.state.selections.members.forget()

        def answer(memory: dict[str, Any]) -> Any:
            def supply_masks(model: str, organs: Sequence[OrganName], outliner: Outliner) -> None:
                masks = PredictedMasks(self._config.state, model)
                masks.predict(run.located, organs, outliner, visit.each)
                write_json(run.state.folder / MASKS, {"model": model})
                if made := masks.listed():
                    say(f"{self._config.name}: {len(made)} predicted masks. See client check, and then client review.")

            visit = Visit(
                site=self._config.name,
                seed=request.study.seed,
                plugin=plugin,
                cases=cases,
                rows=rows,
                keep=keep,
                supply_masks=supply_masks,
                folder=self._config.state / "studies" / f"{request.study.name}-{request.run[:8]}",
                min_patients=self._config.policy.min_patients,
                attachment=attachment,
                hardware=lambda: self.hardware,
                memory=memory,
                is_withdrawn=self.withdrawn.is_set,
                privacy=request.study.privacy,
                private_steps=steps,
            )
            return question.answer(visit)

        if not trains:
            return Handover(item, question, patients, lambda: answer({}))
        train = functools.partial(run.state.train_once, item.plugin, question.network, item.subject, answer)
        return Handover(item, question, patients, train, steps, lambda: run.state.stored_update(item.plugin))


def _failure_for(error: Exception) -> Failure:
    # torch reports a full GPU, or full memory, as a RuntimeError.
    if isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory")):
        return "out_of_memory"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "out_of_disk"
    return "needs_admin" if isinstance(error, UserError | OSError) else "crashed"

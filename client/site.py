"""A site's request handler."""

import errno
import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from client.cohort import build_cohorts, image_keys
from client.config import SiteConfig
from client.gate import Gate, Handover
from client.ledger import Ledger
from client.listing import list_cohorts
from client.masker import Masker
from client.patients import read_patients
from client.policy import private_plan, require_allowed
from client.run_state import RunState
from client.watch import Watch
from common.clinical.table import Table
from common.console import say
from common.errors import UserError
from common.imaging.separable import Floats
from common.keys import SiteKeys
from common.protocol.encoding import OutOfRange
from common.protocol.link import PROTOCOL_VERSION
from common.protocol.messages import Failure, Item, Packet, Refused, Request
from common.protocol.privacy import Steps
from common.protocol.questions import TrainQuestion, Visit, Withdrawn
from common.storage import Arrays, digest

if TYPE_CHECKING:
    from common.models.hardware import Hardware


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


class Site:
    """`consent` raises `Refused` for a request that the admin has not agreed to.

    `on_error` shows the admin an error. The coordinator learns only which kind it was.
    `table` has just been read, and serves the first run.
    """

    def __init__(
        self,
        config: SiteConfig,
        keys: SiteKeys,
        consent: Callable[[Request], None],
        on_error: Callable[[Exception], None],
        table: Table | None = None,
    ) -> None:
        self.withdrawn = threading.Event()  # Set it to have the current request given up.
        self._config = config
        self._keys = keys
        self._consent = consent
        self._on_error = on_error
        self._gate = Gate(config)
        self._table = table
        self._current: _Open | None = None

    def handle(self, packet: Packet) -> Packet:
        """Raises, so that nothing is sent, if no reply is wanted or if it cannot be logged."""
        request = None
        try:
            request = self._parse(packet)
            require_allowed(self._config.policy, request.study, self._config.name)
            self._consent(request)
            run = self._open(request)
            if request.action == "close":
                run.state.close()
            handovers = [self._handover(request, item, packet.arrays, run) for item in request.items]
            return self._gate.release(request, handovers, run.masker)
        except Withdrawn:
            raise
        except Refused as refused:
            if refused.failure == "not_approved" and request and request.await_approval:
                raise NotYet from None
            failure = refused.failure
        except OutOfRange:
            failure = "out_of_range"
        except Exception as error:
            self._on_error(error)
            failure = _failure_for(error)
        return self._gate.refuse(request, failure)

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
            raise Refused("bad_request") from error
        if request.protocol != PROTOCOL_VERSION or self._config.name not in request.study.sites:
            raise Refused("bad_request")
        return request

    def _open(self, request: Request) -> _Open:
        """The table is read again when a run is opened, and when a file has been touched since."""
        config, study, run = self._config, request.study, self._current
        key = digest(request.run, study.fingerprint)
        if run and run.key == key and request.action != "open" and not run.watch.sees_change(request.action == "close"):
            return run
        self._current = None
        table, self._table = self._table or read_patients(config), None
        needs = {name: plugin.needs() for name, plugin in study.plugins.items()}
        watch = Watch(config, table, image_keys(config, needs.values(), study))
        cohorts = build_cohorts(config, table, needs, study)
        list_cohorts(config, cohorts, required=[task.key for task in study.task])
        state = RunState(
            config.state / "runs" / request.run, config.name, study, cohorts, config.name in request.joined
        )
        a_round, whole = private_plan(study, state.cases, config.policy)
        Ledger(config.state, config.policy).require_room(request.run, whole)
        self._current = _Open(key, state, watch, Masker(config.name, self._keys, state.folder), a_round)
        return self._current

    def _handover(self, request: Request, item: Item, arrays: Arrays, run: _Open) -> Handover:
        try:
            plugin = request.study.plugins[item.plugin]
            types = {question.__name__: question for question in plugin.questions()}
            question: Any = types[item.question].model_validate(item.fields)
            attachment = arrays[item.attachment] if item.attachment and item.step == "answer" else np.zeros(0)
        except (KeyError, ValidationError) as error:
            raise Refused("bad_request") from error
        cases, rows = run.state.patients_for(item.plugin, question)
        trains = isinstance(question, TrainQuestion)
        steps = run.private_steps.get(item.plugin) if trains else None

        def keep(model: str, outputs: Mapping[str, Floats]) -> None:
            if request.study.owner_of(f"{model}_score") != item.plugin:
                raise Refused("bad_request")
            run.state.columns.keep(model, rows, outputs)

        def answer(memory: dict[str, Any]) -> Any:
            visit = Visit(
                site=self._config.name,
                seed=request.study.seed,
                plugin=plugin,
                cases=cases,
                rows=rows,
                keep=keep,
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
            return Handover(item, question, cases, rows, lambda: answer({}))
        train = functools.partial(run.state.train_once, item.plugin, item.subject, answer)
        return Handover(item, question, cases, rows, train, steps, lambda: run.state.stored_update(item.plugin))


def _failure_for(error: Exception) -> Failure:
    # torch reports a full GPU, or full memory, as a RuntimeError.
    if isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory")):
        return "out_of_memory"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "out_of_disk"
    return "needs_admin" if isinstance(error, UserError | OSError) else "crashed"

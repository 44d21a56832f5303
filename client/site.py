"""A site's request handler."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from client.cohort import build_cohorts
from client.config import SiteConfig
from client.gate import Gate, Handover
from client.listing import list_cohorts
from client.run_state import DataChanged, RunState
from common.clinical.table import read_table
from common.console import say
from common.errors import UserError
from common.protocol.encoding import OutOfRange
from common.protocol.messages import PROTOCOL_VERSION, Item, Packet, Request
from common.protocol.questions import SumQuestion, Visit
from common.storage import Arrays, digest

if TYPE_CHECKING:
    from common.models.hardware import Hardware


class BadRequest(Exception):
    """The request is not one that this site's installed code can answer."""


class Site:
    """`on_error` shows the site's admin an error. The coordinator learns only which kind it was."""

    def __init__(self, config: SiteConfig, on_error: Callable[[Exception], None]) -> None:
        self._config = config
        self._on_error = on_error
        self._gate = Gate(config)
        self._current: tuple[str, RunState] | None = None

    def handle(self, packet: Packet) -> Packet:
        request = None
        try:
            request = self._parse(packet)
            state = self._state(request)
            if request.action == "close":
                state.close()
            handovers = [self._handover(request, item, packet.arrays, state) for item in request.items]
            return self._gate.release(request, handovers)
        except BadRequest:
            return self._gate.refuse(request, "bad_request")
        except DataChanged:
            return self._gate.refuse(request, "data_changed")
        except OutOfRange:
            return self._gate.refuse(request, "out_of_range")
        except Exception as error:
            self._on_error(error)
            return self._gate.refuse(request, "needs_admin" if isinstance(error, UserError | OSError) else "crashed")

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
            raise BadRequest from error
        if request.protocol != PROTOCOL_VERSION or self._config.name not in request.study.sites:
            raise BadRequest
        return request

    def _state(self, request: Request) -> RunState:
        """The run's state, kept warm. Opening a run reads the table and looks at the files again."""
        config, study = self._config, request.study
        key = digest(request.run, study.model_dump_json())
        if request.action == "open" or self._current is None or self._current[0] != key:
            self._current = None
            table = read_table(config.data.table, config.data.columns)
            needs = {name: plugin.needs() for name, plugin in study.plugins.items()}
            cohorts = build_cohorts(config, table, needs, held_out=config.name in study.held_out_sites)
            list_cohorts(config, cohorts, require_all=True)
            self._current = key, RunState(config.state / "runs" / request.run, cohorts)
        return self._current[1]

    def _handover(self, request: Request, item: Item, arrays: Arrays, state: RunState) -> Handover:
        try:
            plugin = request.study.plugins[item.plugin]
            types = {question.__name__: question for question in plugin.questions()}
            question: Any = types[item.question].model_validate(item.fields)
            attachment = arrays[item.attachment] if item.attachment else np.zeros(0)
        except (KeyError, ValidationError) as error:
            raise BadRequest from error
        cases = [case for case in state.cases[item.plugin] if case.split in question.splits]

        def answer(memory: dict[str, Any]) -> Any:
            visit = Visit(
                site=self._config.name,
                seed=request.study.seed,
                plugin=plugin,
                cases=cases,
                min_patients=self._config.policy.min_patients,
                attachment=attachment,
                hardware=lambda: self.hardware,
                memory=memory,
            )
            return question.answer(visit)

        if isinstance(question, SumQuestion) and question.trains:
            return Handover(question, cases, lambda: state.train_once(item.plugin, digest(item), answer))
        return Handover(question, cases, lambda: answer({}))

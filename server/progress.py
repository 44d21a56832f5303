"""How far a run has come, and how long it has left."""

import time
from collections.abc import Mapping
from typing import Any

from common.protocol.plugin import Curves
from common.protocol.readiness import Readiness


class Progress:
    def __init__(self, sites_take_turns: bool) -> None:
        self.tasks: dict[str, dict[str, Any]] = {}
        self._combine = sum if sites_take_turns else max
        self._round_seconds: dict[str, float] = {}
        self._begun: dict[str, int] = {}  # the rounds that were done before this process took over
        self._began = self._advanced = time.monotonic()

    def plan(self, found: Mapping[str, Readiness]) -> None:
        self._round_seconds |= {key: self._combine([0.0, *r.round_seconds.values()]) for key, r in found.items()}
        self.tasks = self.tasks | {
            key: {"done": 0, "rounds": r.rounds, "curves": {}} for key, r in found.items() if r.rounds
        }

    def advance(self, key: str, done: int, curves: Curves) -> None:
        if key in self.tasks:
            self._advanced = time.monotonic()
            if not self._begun:
                self._began = self._advanced
            self._begun.setdefault(key, done)
            self.tasks[key] = {**self.tasks[key], "done": done, "curves": curves}

    def seconds_left(self) -> float:
        """From the timed steps at first, and then corrected by the pace of the rounds so far."""
        left = sum((task["rounds"] - task["done"]) * self._round_seconds[key] for key, task in self.tasks.items())
        due = sum((self.tasks[key]["done"] - begun) * self._round_seconds[key] for key, begun in self._begun.items())
        return float(left * (self._advanced - self._began) / due if due else left)

"""Runs `client` or `server` with one more task installed, whose sites send back what they are sent."""

import os
import pkgutil
import sys
import time

import numpy as np

from common.protocol.encoding import Summand
from common.protocol.plugin import Plugin
from common.protocol.questions import Needs, SumQuestion
from common.protocol.registry import TASKS
from common.protocol.study import Study
from common.settings import Frozen


class SendBack(SumQuestion):
    sends = "What it was sent"
    journalled = False
    size: int

    @property
    def lengths(self):
        return 0, self.size

    def answer(self, visit):
        return Summand(np.zeros(0), visit.attachment)


class Timings(Frozen):
    seconds: list[list[float]]


class Echo(Plugin):
    purpose = "Times rounds."
    rounds: int
    sizes: list[int]

    def needs(self):
        return Needs()

    def questions(self):
        return [SendBack]

    def run(self, run):
        seconds = [[] for _ in self.sizes]
        for size, timings in zip(self.sizes, seconds, strict=True):
            for _ in range(self.rounds):
                weights = np.random.default_rng().random(size, np.float32)
                began = time.perf_counter()
                total = yield from run.sum(SendBack(splits=("train",), size=size), run.study.train_sites, weights)
                timings.append(time.perf_counter() - began)
                assert np.abs(total.update - weights).max(initial=0) < 1e-5
        return Timings(seconds=seconds)


def launch(**tasks):
    TASKS.update(tasks)
    pkgutil.resolve_name(f"{sys.argv.pop(1)}.cli:main")()


if __name__ == "__main__":
    if os.environ.get("ECHO_UNMASKED"):
        Study.masks = lambda study, splits: False  # Only to measure what masks cost; no setting does this.
    launch(echo="__main__:Echo")

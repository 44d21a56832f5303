"""NVIDIA FLARE's side of the round benchmark: a plain executor that echoes, and a controller that adds and times."""

import json
import time
from pathlib import Path

import numpy as np
from nvflare.apis.controller_spec import Task
from nvflare.apis.executor import Executor
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable


class Echo(Executor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        return Shareable({"weights": shareable["weights"]})


class Rounds(Controller):
    def __init__(self, sizes, rounds, sites, result):
        super().__init__(task_check_period=0.01)
        self.sizes, self.rounds, self.sites, self.result = sizes, rounds, sites, result

    def control_flow(self, abort_signal, fl_ctx):
        seconds = [[self.timed_round(size, abort_signal, fl_ctx) for _ in range(self.rounds)] for size in self.sizes]
        Path(self.result).write_text(json.dumps(seconds))

    def timed_round(self, size, abort_signal, fl_ctx):
        weights = np.random.default_rng().random(size, np.float32)
        total = np.zeros_like(weights)

        def add(client_task, fl_ctx):
            np.add(total, client_task.result["weights"], out=total)
            client_task.result = None

        began = time.perf_counter()
        task = Task("echo", Shareable({"weights": weights}), result_received_cb=add)
        self.broadcast_and_wait(task, fl_ctx, min_responses=self.sites, abort_signal=abort_signal)
        seconds = time.perf_counter() - began
        np.testing.assert_allclose(total, weights * self.sites, rtol=1e-5)
        return seconds

    def start_controller(self, fl_ctx):
        pass

    def stop_controller(self, fl_ctx):
        pass

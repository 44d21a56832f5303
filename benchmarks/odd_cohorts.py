"""Every kind of analysis, and the report, on seeded consortia that are tiny, lopsided or full of gaps."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.default_analysis import hospital, run_study
from common.errors import UserError
from server.report.page import write_report

LISTED = """analysis = [
    {kind = "logistic", outcome = "epe", covariates = ["epe_score"], adjust = ["psa", "race"], predict = true},
    {kind = "cox", covariates = ["svi_call"], adjust = ["grade_group"], penalty = [0.01, 1], predict = true},
    {kind = "trees", outcome = "svi", covariates = ["svi_score", "epe_call"], method = "tree"},
    {kind = "roc", outcome = "epe", scores = ["epe_score", "svi_score", "svi_call"]},
    {kind = "readers", outcome = "epe", readers = ["epe_call", "svi_call"]},
]"""


def odd_study(folder, seed):
    random, frames = np.random.default_rng(seed), {}
    for name in "abcde"[: random.integers(1, 6)]:
        frame = hospital(name, int(random.choice([2, 4, 9, 25, 70])), seed, random.choice([0.05, 0.3]))
        for column in frame.columns.drop(["patient", "given_epe", "given_svi"]):
            if not column.startswith(("epe", "svi")) and random.random() < 0.2:
                frame[column] = frame[column].where(random.random(len(frame)) < random.choice([0, 0.5, 0.9]))
        changes = [{}, {}, {"recurrence": 0}, {"recurrence": 1}, {"followup_months": 6}, {"given_epe": 1.0}]
        frames[name] = frame.assign(**changes[random.integers(len(changes))])
    held_out = list(frames)[random.integers(1, len(frames) + 1) :]
    run_study(folder, frames, held_out, LISTED, min_patients=int(random.choice([1, 5])))
    return write_report(folder / "run")


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:] or [100])):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                odd_study(Path(scratch), seed)
            except UserError as error:
                assert "no patient at any site has a value" in str(error), seed

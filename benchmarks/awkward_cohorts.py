"""Every kind of analysis on seeded consortia with rare blanks and levels, tiny sites and analyses added afterwards.

As a module, it looks in each for a few patients who stand out, and writes each report.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks.default_analysis import hospital, run_study
from common.errors import UserError
from server.report.page import write_report

# The sizes of the training sites, and of the held-out ones.
CONSORTIA = [
    ([60, 60, 60], []),
    ([90, 70], []),
    ([70, 60, 50, 1], [45]),
    ([120], [40]),
    ([80, 60, 3], [30, 2]),
    ([60, 50], [50]),
    ([40, 30, 25, 9, 4], [30, 20, 2]),
    ([110], []),
]
BLANKED = ("psa", "age", "treatment", "gleason", "clinical_t", "cores_positive", "race", "recurrence", "margin")
FIRST = [
    '{kind = "cox", name = "plain", covariates = ["age"], subgroups = ["treatment"]}',
    '{kind = "logistic", outcome = "epe", covariates = ["epe_score"], adjust = ["psa", "race"], predict = true}',
    '{kind = "trees", outcome = "svi", covariates = ["age", "epe_call"], method = "tree"}',
    '{kind = "roc", outcome = "epe", scores = ["epe_score", "psa", "svi_call"]}',
    '{kind = "readers", outcome = "epe", readers = ["epe_call", "svi_call"]}',
    '{kind = "nomogram", outcome = "svi", covariates = ["age", "grade_group"]}',
]
ADDED = [
    '{kind = "cox", name = "adjusted", covariates = ["age", "odd"], adjust = ["psa"], subgroups = ["treatment"]}',
    '{kind = "cox", covariates = ["svi_call"], adjust = ["grade_group"], penalty = [0.01, 1], predict = true}',
    '{kind = "logistic", name = "described", outcome = "margin", covariates = ["age", "odd"]}',
    '{kind = "kaplan_meier", by = ["treatment", "grade_group"]}',
    '{kind = "comparison", outcome = "epe", scores = ["logistic_score", "epe_score", "svi_call"]}',
    '{kind = "cohort", name = "again", variables = ["age", "psa", "gleason"], by = ["race", "treatment"]}',
]


def awkward_site(name, patients, seed, random):
    frame = hospital(name, patients, seed, random.choice([0.1, 0.3])).assign(odd=7.5)
    frame.loc[random.random(patients) < 0.01, "odd"] = 12
    frame.loc[random.random(patients) < 0.01, "treatment"] = "surveillance"
    for column in (*BLANKED, "svi_pathology"):
        share = random.choice([0, 0.02, 0.1, 1 if name != "a" and column in BLANKED else 0], p=[0.55, 0.35, 0.07, 0.03])
        frame[column] = frame[column].where(random.random(patients) >= share)
    return frame


def awkward_study(folder, seed):
    """Runs the first analyses beside the default ones, then adds others, and returns the run's folder."""
    random, (training, held_out) = np.random.default_rng(seed), CONSORTIA[seed % len(CONSORTIA)]
    names = "abcdefgh"[: len(training + held_out)]
    frames = {name: awkward_site(name, n, seed, random) for name, n in zip(names, training + held_out, strict=True)}
    rules = "eligibility = {min_followup_days = 600}\n" * (seed % 3 == 2)
    for analyses in (FIRST, FIRST + ADDED):
        run_study(folder, frames, list(names[len(training) :]), f"{rules}analysis = [{', '.join(analyses)}]")
    return folder / "run"


if __name__ == "__main__":
    from tests.disclosure import Watcher

    failed = 0
    for seed in range(*map(int, sys.argv[1:] or [100])):
        with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
            watcher = Watcher(patch, 5)
            try:
                folder = awkward_study(Path(scratch), seed)
            except UserError as refusal:  # as when nobody at a site is eligible
                print(f"Seed {seed}: refused. {str(refusal).splitlines()[0]}")
                continue
            leaks = watcher.leaks(folder)
            write_report(folder)
        print(
            f"Seed {seed}: {len(watcher.exact)} exact figures, {len(leaks)} leaks", *leaks[:5], sep="\n  ", flush=True
        )
        failed += bool(leaks)
    sys.exit(bool(failed))

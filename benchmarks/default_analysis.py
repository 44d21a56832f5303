"""The default analysis on synthetic tables. Stand-ins for the two networks give scores from the table, at no cost.

It times 20 large sites, and a site's bootstrap beside lifelines. Then it shows how well curves, and the results of
small held-out sites, survive the rules on small groups.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.tabular import analyse, by_site, cohort, write_analyses, write_sites
from common.phantom.records import draw_records
from common.protocol.plugin import Plugin
from common.protocol.questions import Done, Keep, Needs
from common.protocol.rows import EVERYONE
from common.stats.bootstrap import DRAWS, draw_counts
from common.stats.classifier_evaluation import QUESTIONS, evaluate_kept
from common.stats.concordance import weighted_concordance
from common.tasks.rounds import Training
from server.messenger import Messenger
from server.report.page import write_report
from server.simulation import simulate


class KeepGiven(Keep):
    def answer(self, visit):
        score = visit.rows[f"given_{visit.plugin.kind}"]
        visit.keep(visit.plugin.kind, {"score": score, "probability": expit(score), "call": score >= 0})
        return Done()


def stand_in(kind):
    from common.protocol.registry import task_type
    from common.tasks.organ.study import ClassifierResult

    class Given(task_type(kind)):
        trains = property(lambda self: False)
        readiness = Plugin.readiness

        def needs(self):
            return Needs(label=kind, variables=(kind, f"given_{kind}"))

        def questions(self):
            return [KeepGiven, *QUESTIONS]

        def run(self, run):
            kept = yield from run.collect(KeepGiven(splits=EVERYONE.splits), run.sites)
            found = yield from evaluate_kept(run, kind, kept)
            return ClassifierResult(**dict(found), **dict(Training()), threshold=0.5, devices={}, notes=())

    return Given


def label(frame, kind):
    return (frame[f"{kind}_pathology"] == "1") | (frame[f"{kind}_mri"] == "1")


def hospital(name, patients, seed, svi_rate=0.1):
    random = np.random.default_rng([seed, *name.encode()])
    frame = pd.DataFrame(record.row for record in draw_records(random, name, patients, 0.4, svi_rate, by_source=True))
    for kind in ("epe", "svi"):
        frame[f"given_{kind}"] = random.normal(label(frame, kind) - 0.6).round(6)
    return frame.assign(vendor=random.choice(["Siemens", "GE"], patients), field_strength_tesla=random.choice([1.5, 3]))


def run_study(folder, frames, held_out=(), extra="", min_patients=5):
    """The results, the number of rounds after the readiness check, and the seconds taken."""
    write_sites(folder, frames, min_patients)
    study = write_analyses(folder, frames, [], held_out, f'{extra}\ntask = [{{kind = "epe"}}, {{kind = "svi"}}]')
    stand_ins, rounds = {kind: stand_in(kind) for kind in ("epe", "svi")}, []
    run_errands = Messenger.run_errands

    def counted(messenger, errands, arrays, survey=False):
        rounds.extend([] if survey else [{errand.ask.plugin for errand in errands}])
        return run_errands(messenger, errands, arrays, survey)

    began = time.perf_counter()
    with (
        mock.patch("common.protocol.study.task_type", stand_ins.get),
        mock.patch.object(Messenger, "run_errands", counted),
    ):
        simulate(study, folder, folder / "run")
    seconds = time.perf_counter() - began
    return (
        json.loads((folder / "run/results.json").read_text()),
        sum(bool(r - stand_ins.keys()) for r in rounds),
        seconds,
    )


def large(folder):
    frames = {f"site{number}": hospital(f"site{number}", 5000, 1) for number in range(20)}
    _, rounds, seconds = run_study(folder, frames, held_out=list(frames)[:3])
    began = time.perf_counter()
    write_report(folder / "run")
    print(
        f"20 sites of 5,000: {rounds} rounds, {seconds:.1f} s, and {time.perf_counter() - began:.1f} s for the report"
    )


def bootstrap(_):
    for patients in (60, 300, 5000):
        frame = cohort([patients], step_days=1)
        score, days, events = frame[["x", "followup_days", "recurrence"]].values.T
        random, began = np.random.default_rng(0), time.perf_counter()
        for counts in draw_counts(patients, random):
            weighted_concordance(score[None], days, events, counts)
        ours, began = time.perf_counter() - began, time.perf_counter()
        for drawn in (random.integers(patients, size=patients) for _ in range(DRAWS)):
            concordance_index(days[drawn], -score[drawn], events[drawn])
        theirs = time.perf_counter() - began
        print(f"Bootstrap of C, {patients} patients: {ours:.3f} s; lifelines {theirs:.1f} s; {theirs / ours:.0f}x")


def survival(folder):
    def found_and_exact(name, frame, by):
        curves = analyse(folder / name, by_site(frame), {"kind": "kaplan_meier", "by": by})["kaplan_meier"]["by"]
        groups = [rows for _, rows in frame.groupby(by)] if by else [frame]
        exact = (KaplanMeierFitter().fit(rows.followup_days, rows.recurrence) for rows in groups)
        return list(zip(next(iter(curves.values()))["groups"].values(), exact, strict=True))

    frame = cohort([400, 300, 250], 1, step_days=1)
    ((curve, exact),) = found_and_exact("large", frame[frame.recurrence.cumsum() <= 500], [])
    errors = [curve["survival"][curve["months"].index(12 * y)] - exact.predict(365.25 * y) for y in (1, 3, 5)]
    print(f"500 recurrences: {len(curve['months'])} steps; errors at 1, 3 and 5 years {np.round(errors, 4)}")
    studies = (found_and_exact(str(seed), cohort([90, 70], seed, 1), ["treatment"]) for seed in range(100, 140))
    errors = np.abs([c["rates"]["5"]["value"] - e.predict(365.25 * 5) for study in studies for c, e in study])
    print(
        f"Two sites: median error {np.median(errors):.3f}, {(errors > 0.03).sum()} over 0.03, most {errors.max():.3f}"
    )


def small_held_out(folder):
    sizes = {"a": 300, "b": 200, "c": 150, "d": 65, "e": 41}
    for held_out in (["e"], ["d"], ["d", "e"]):
        frames = {name: hospital(name, size, 1) for name, size in sizes.items()}
        results, rounds, _ = run_study(folder / "".join(held_out), frames, held_out)
        write_report(folder / "".join(held_out) / "run")
        print(f"Held out: {[sizes[site] for site in held_out]}; {rounds} rounds")
        for kind, task in results["tasks"].items():
            pooled = task["pooled"]["held_out"]
            given = [key for key, found in pooled.items() if isinstance(found, dict) and "reason" not in found]
            own = [site for site in held_out if task["sites"][site]["auc"]["value"]]
            rows = [
                r
                for r in results["analyses"][f"{kind}_subgroups"]["rows"]
                if r["group"] == "held_out" and r["auc"]["value"]
            ]
            print(f"  {kind}: own figures at {own}; {len(rows)} subgroups; pooled {given}")
            if (
                pooled["positives"]
                and sum(sizes[site] for site in held_out) == pooled["positives"] + pooled["negatives"]
            ):
                rows = pd.concat(frames[site] for site in held_out)
                exact = roc_auc_score(label(rows, kind), rows[f"given_{kind}"])
                print(
                    f"    AUC {pooled['auc']['value']:.3f}, within {pooled['auc_error_bound']:.3f}; exact {exact:.3f}"
                )
        own = results["analyses"]["risk_groups"]["scores"]["nccn"]["sites"]
        print("  own C-index at", [site for site in held_out if own[site]["c_index"]["value"]])
        print("  Cox on unseen patients:", results["analyses"]["biomarker_cox"]["patients"])


if __name__ == "__main__":
    for name in sys.argv[1:] or ["large", "bootstrap", "survival", "small_held_out"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))

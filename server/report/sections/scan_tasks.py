"""The tasks on slices, lesions and radiomics."""

from server.report.blocks import (
    Blocks,
    Cell,
    Gap,
    Json,
    Rows,
    Table,
    Text,
    count,
    estimate,
    in_words,
    is_missing,
    listed,
    model_title,
    plain,
)
from server.report.sections import risk
from server.report.sections.classifier import biopsies, evaluation
from server.report.sections.network import learning, mask_origins, participants

CROSS_FITTED = "Each training patient is scored by the model of the two folds that it is not in."


def slices(key: str, task: Json) -> Blocks:
    yield _scored(task, "A patient's probability is the mean over the slices that the selector picks.")
    yield from evaluation(key, model_title(key), task)
    if selector := task.get("selector"):
        rows: Rows = [
            ["With a quarter or more of the gland's largest area, picked", estimate(selector["sensitivity"])],
            ["With no gland, passed over", estimate(selector["specificity"])],
        ]
        note = "Means over the unseen patients who have a prostate mask."
        yield Table(f"{key}_selector", "The slice selector", ["Slices", "Share"], rows, note)
        yield from learning(f"{key}_selector", "Slice selector", selector, "Cross-entropy")
        yield from learning(key, "Slice classifier", task, "Cross-entropy")
    yield participants(key, model_title(key), task, [task] if selector else [])


def lesions(key: str, task: Json) -> Blocks:
    yield _scored(task, f"A patient's score is that of its top lesion, seen with a margin of {task['margin_mm']:g} mm.")
    yield from evaluation(key, model_title(key), task)
    yield from biopsies(key, task)
    if is_missing(retest := task["retest"]):
        yield Gap("Test-retest ICC", retest["reason"])
    else:
        yield Text(f"Between two scans of {retest['patients']:,} patients, its ICC(3,1) is {in_words(retest['icc'])}.")
    if "margins" in task:
        rows: Rows = [[_chosen(row["margin_mm"], task["margin_mm"]), estimate(row["auc"])] for row in task["margins"]]
        yield Table(f"{key}_margins", "The choice of margin", ["Margin, mm", "Out-of-fold AUC"], rows, CROSS_FITTED)
    yield from _folds(key, task, "Weighted cross-entropy")


def epe_radiomics(key: str, task: Json) -> Blocks:
    yield _scored(task, "The features are those of each patient's largest lesion, on T2 and ADC.")
    yield from evaluation(key, model_title(key), task)
    if counts := task.get("counts"):
        note = (
            f"Of {counts['measured']:,} features, {counts['varying']:,} vary among the {task['patients']:,} training "
            f"patients, {counts['stable']:,} of those are stable, and {len(task['features'])} are chosen. Stability is "
            "under masks that were widened and shifted by 1 mm, and not drawn by other readers."
        )
        rows: Rows = [[row["name"], plain(row["r"]), count(row["folds"])] for row in task["features"]]
        yield Table(
            f"{key}_features", "The chosen features", ["Feature", "r with EPE", "Folds that chose it"], rows, note
        )
        best = task["gamma"], task["cost"]
        rows = [
            [
                f"{row['gamma']:g}",
                _chosen(row["cost"], task["cost"] if row["gamma"] == best[0] else None),
                estimate(row["auc"]),
            ]
            for row in task["grid"]
        ]
        columns = ["Gamma", "Cost", "Out-of-fold AUC"]
        yield Table(f"{key}_grid", "The choice of gamma and cost", columns, rows, CROSS_FITTED, labels=2)
    yield participants(key, model_title(key), task, [])


def recurrence_radiomics(key: str, task: Json) -> Blocks:
    yield _scored(task, f"Probabilities are of recurrence by year {task['years']:g}.")
    yield from risk.evaluation(key, model_title(key), task)
    yield from risk.evaluation(f"{key}_ridge", model_title(f"{key}.ridge"), task["ridge"])
    if "screened" in task:
        rows: Rows = [["Network", "", estimate(task["out_of_fold"], 3)]]
        rows += [
            ["Ridge Cox", _chosen(r["penalty"], task["penalty"]), estimate(r["c_index"], 3)] for r in task["penalties"]
        ]
        note = f"{CROSS_FITTED} The folds' screens passed {listed([f'{n:,}' for n in task['screened']])} features."
        columns = ["Model", "Penalty", "Out-of-fold C-index"]
        yield Table(f"{key}_folds", f"On the {task['patients']:,} training patients", columns, rows, note, labels=2)
    yield from _folds(key, task, "Cox loss")


def _scored(task: Json, remark: str) -> Text:
    which = "an existing model" if task["settings"]["start_from"] else "the finished model"
    call = f" A call is positive at a probability of {task['threshold']:.2g} or more." if task["threshold"] else ""
    return Text(f"Patients that the model never saw, scored once by {which}. {remark}{call}")


def _chosen(value: float, chosen: float | None) -> Cell:
    return Cell(f"{value:g}", "chosen" if value == chosen else "")


def _folds(key: str, task: Json, loss: str) -> Blocks:
    for number, fold in enumerate(task.get("folds", ()), 1):
        yield from learning(f"{key}_fold{number}", f"Without fold {number}", fold, loss)
    yield participants(key, model_title(key), task, task.get("folds", ()))
    yield from mask_origins(key, model_title(key), task)

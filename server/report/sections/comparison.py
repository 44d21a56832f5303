"""Models and readers in one table."""

from functools import partial

from server.report.blocks import (
    SAMPLE_NAMES,
    Blocks,
    Cell,
    Figure,
    Headline,
    Json,
    Rows,
    Table,
    Text,
    difference,
    estimate,
    in_words,
    is_missing,
    missing,
    p_value,
    sentence,
    title,
)
from server.report.figures.classifier import decision_curves
from server.report.figures.forest import forest
from server.report.sections.flow import left_out_in_words, missing_values

CALLS = {"sensitivity": "Sensitivity", "specificity": "Specificity", "accuracy": "Accuracy"}


def _method(score: str) -> str:
    return "3D network" if score in ("epe_score", "svi_score") else title(score).removesuffix(" score")


def comparison(key: str, result: Json) -> Blocks:
    outcome, sample = title(result["settings"]["outcome"]), SAMPLE_NAMES[result["sample"]]
    entries = {_method(score): entry for score, entry in result["scores"].items()}
    first, counted = next(iter(entries)), [e["calls"] for e in entries.values() if not is_missing(e["calls"])]
    left_out = left_out_in_words(result)
    said = f"On the same {result['patients']:,} {sample}, with {left_out} more left out for a missing value."
    if counted and counted[0]["positives"] and counted[0]["negatives"]:
        positives, negatives = counted[0]["positives"], counted[0]["negatives"]
        rate = max(positives, negatives) / (positives + negatives)
        said += " About" * counted[0].get("rounded", False)
        said += f" {positives:,} are positive, so always calling the commoner class would be right for {rate:.0%}."
    yield Text(said)
    rows: Rows = [
        [
            name,
            estimate(entry["auc"]),
            *(difference(entry["difference"], 2) if entry["difference"] else (Cell(), Cell())),
            *(missing(entry["calls"]) if is_missing(entry["calls"]) else estimate(entry["calls"][k]) for k in CALLS),
            missing(entry["mcnemar"]) if is_missing(entry["mcnemar"]) else p_value(entry["mcnemar"]["test"]),
        ]
        for name, entry in entries.items()
    ]
    note = (
        f"Differences and tests are paired, against {first}. AUCs are on pairs of patients that share a site. That of "
        "a yes or no is its balanced accuracy, so compare readers by their calls."
    )
    columns = ["Method", "AUC", "Difference", "DeLong p", *CALLS.values(), "McNemar p"]
    yield Table(key, f"{outcome}: every method on the same patients", columns, rows, note)
    aucs = [(name, entry["auc"]) for name, entry in entries.items() if not is_missing(entry["auc"])]
    yield from missing_values(key, result)
    if not aucs:
        return
    draw = partial(forest, aucs, f"{outcome}: {sample}", "AUC within sites", ratios=False)
    yield Figure(key, "The AUC of each method, with its 95% interval.", draw, wide=True)
    if curves := {name: e["calibration"] for name, e in entries.items() if not is_missing(e["calibration"])}:
        draw = partial(decision_curves, curves, f"{outcome}: decision curves")
        yield Figure(f"{key}_decision", "Decision curves. They are exact at the dots.", draw)
    ranked = sorted(aucs, key=lambda pair: -pair[1]["value"])
    ends = " to ".join(f"{in_words(auc)} for {name}" for name, auc in (ranked[-1], ranked[0]))
    yield Headline(
        2, sentence(f"{outcome}, {len(aucs)} methods on the same {result['patients']:,} patients: AUC from {ends}.")
    )

"""The reader comparison."""

from functools import partial

from server.report.blocks import (
    GROUP_NAMES,
    Blocks,
    Cell,
    Figure,
    Gap,
    Json,
    Rows,
    Table,
    Text,
    count,
    estimate,
    is_missing,
    missing,
    p_value,
    plain,
    title,
)
from server.report.figures.agreement import clustered_distances


def readers(key: str, result: Json) -> Blocks:
    truth = title(result["settings"]["outcome"])
    for group, panel in result["groups"].items():
        if is_missing(panel):
            yield Gap(GROUP_NAMES[group].capitalize(), panel["reason"])
            continue
        yield Text(_about(GROUP_NAMES[group], panel))
        rows: Rows = [[title(name), *_against_truth(found, panel, name)] for name, found in panel["readers"].items()]
        columns = ["Reader", "TP", "FP", "FN", "TN", "Accuracy", "p", "Kappa", "Jaccard distance", "MCC"]
        note = "Beside counts, the interval of accuracy is exact. Its p is one-sided, against the no-information rate."
        yield Table(f"{key}_{group}", f"Against {truth}", columns, rows, note)
        rows = [
            [title(p["first"]), title(p["second"]), *_agreement(p["agreement"]), *_mcnemar(p["mcnemar"])]
            for p in panel["pairs"]
        ]
        if rows:
            columns = [
                "First",
                "Second",
                "Kappa",
                "Jaccard distance",
                "Only first right",
                "Only second right",
                "McNemar p",
            ]
            yield Table(f"{key}_{group}_pairs", "Against each other", columns, rows, labels=2)
        compared = [*panel["readers"].values(), *(pair["agreement"] for pair in panel["pairs"])]
        if panel["pairs"] and None not in (distances := [found.get("jaccard_distance") for found in compared]):
            draw = partial(clustered_distances, [truth, *map(title, panel["readers"])], distances, "Jaccard distance")
            yield Figure(f"{key}_{group}", "Distances between the sets of positive calls, by average linkage.", draw)


def _about(patients: str, panel: Json) -> str:
    said = f"On those of the {patients} whom every reader called."
    if first := next((found for found in panel["readers"].values() if not is_missing(found)), None):
        said += (
            f" They are {sum(first['counts']):,}, and always calling the commoner class would be right for "
            f"{first['no_information_rate']:.0%}."
        )
    if panel["fleiss_kappa"] is not None:
        said += f" Fleiss's kappa among the readers is {panel['fleiss_kappa']:.2f}."
    return said


def _against_truth(found: Json, panel: Json, reader: str) -> list[Cell]:
    if is_missing(found):
        return [missing(found), *[Cell()] * 3, estimate(panel["calls"][reader]["accuracy"]), *[Cell()] * 4]
    figures = estimate(found["accuracy"]), p_value(found), *_agreement(found), plain(found["mcc"])
    return [*map(count, found["counts"]), *figures]


def _agreement(found: Json) -> list[Cell]:
    return (
        [missing(found), Cell()] if is_missing(found) else [estimate(found["kappa"]), plain(found["jaccard_distance"])]
    )


def _mcnemar(found: Json) -> list[Cell]:
    if is_missing(found):
        return [missing(found), Cell(), Cell()]
    return [count(found["only_first_right"]), count(found["only_second_right"]), p_value(found["test"])]

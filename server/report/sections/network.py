"""A task that trains a network."""

import json
from collections.abc import Sequence
from functools import partial

from common.stats.site_counts import Headcount
from server.report.blocks import (
    Blocks,
    Cell,
    Figure,
    Json,
    Rows,
    Table,
    Text,
    count,
    headcount,
    missing,
    p_value,
    plain,
)
from server.report.figures.classifier import learning_curves
from server.report.sections.baselines import baselines
from server.report.sections.classifier import evaluation


def classifier(key: str, task: Json) -> Blocks:
    which = (
        f"the model of round {task['chosen_round']} of {len(task['history'])}"
        if task["history"]
        else "an existing model"
    )
    yield Text(
        f"Patients that the model never saw, scored once by {which}. "
        f"A call is positive at a probability of {task['threshold']:.2g} or more."
    )
    yield from evaluation(key, key.upper(), task)
    if task.get("baselines"):
        yield from baselines(key, key.upper(), task["baselines"])
    yield from learning(key, key.upper(), task, "Binary cross-entropy")
    yield participants(key, key.upper(), task, [task])
    yield from mask_origins(key, key.upper(), task)
    if clusters := task.get("clusters"):
        note = "Each site clusters the network's features, and tests two clusters against the label on unseen patients."
        tests: Rows = [[site, p_value(test)] for site, test in clusters.items()]
        yield Table(f"{key}_clusters", f"{key.upper()}: do its features cluster by label?", ["Site", "p"], tests, note)


def mask_origins(key: str, name: str, task: Json) -> Blocks:
    if masks := task.get("masks"):
        origins = {"supplied": "Supplied", "reviewed": "Predicted and reviewed", "unreviewed": "Predicted, unreviewed"}
        origins |= {"predicted": "Predicted, some reviewed"} if any("predicted" in m for m in masks.values()) else {}
        least = task["min_patients"]
        rows: Rows = [
            [
                site,
                *(
                    missing({"reason": found}) if isinstance(found, str) else _masks(found, o, least[site])
                    for o in origins
                ),
            ]
            for site, found in masks.items()
        ]
        yield Table(f"{key}_masks", f"{name}: where its masks came from", ["Site", *origins.values()], rows)


def _masks(counts: Json, origin: str, least: int) -> Cell:
    return headcount(dict(Headcount.of(counts[origin], least))) if origin in counts else count(0)


def learning(key: str, name: str, task: Json, loss: str) -> Blocks:
    if task["history"]:
        caption = (
            "Training loss is that during a round, with augmentation and dropout, and stays at the sites under "
            "differential privacy. Validation loss is that of the joint model after it."
        )
        yield Figure(f"{key}_learning", caption, partial(learning_curves, task, f"{name}: learning curves", loss))
        rows: Rows = [
            [
                count(done["round"]),
                *(plain(done[column], 4) for column in ("learning_rate", "training_loss", "validation_loss")),
                *(" ".join(done[column]) for column in ("sites", "validation_sites")),
            ]
            for done in task["history"]
        ]
        columns = ["Round", "Learning rate", "Training loss", "Validation loss", "Sites", "Validation sites"]
        yield Table(f"{key}_rounds", "", columns, rows)


def participants(key: str, name: str, task: Json, networks: Sequence[Json]) -> Table:
    """Several `networks` are those of the folds."""
    trained = ["Training patients"] if len(networks) == 1 else [f"Without fold {n + 1}" for n in range(len(networks))]
    rows: Rows = [
        [
            site,
            *(count(network["training_patients"].get(site)) for network in networks),
            *(count(network["validation_patients"].get(site)) for network in networks[:1]),
            device,
        ]
        for site, device in task["devices"].items()
    ]
    return Table(
        f"{key}_sites",
        f"{name}: who trained, and on what",
        ["Site", *trained, *["Validation patients"] * bool(networks), "Device"],
        rows,
        "Settings: " + "; ".join(f"{k} = {json.dumps(v)}" for k, v in task["settings"].items() if v is not None),
    )

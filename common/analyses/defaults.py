"""The analyses of Hossain et al. (2025), which a study of both EPE and SVI gets without listing them."""

from collections.abc import Sequence
from typing import Any

from common.protocol.plugin import Plugin

CALLS = ["epe_call", "svi_call"]
CLINICAL = ["age", "log_psa", "grade_group", "clinical_t", "percent_cores"]
SUBGROUPS = ["age_group", "race", "psa_group", "gleason", "clinical_t", "treatment", "vendor", "field_strength"]


def default_analyses(tasks: Sequence[Plugin]) -> list[dict[str, Any]]:
    labels = {task.kind: task.needs().label_variable for task in tasks if task.kind in ("epe", "svi")}
    if len(labels) < 2:
        return []
    cox = {"kind": "cox", "adjust": CLINICAL, "strata": ["treatment"], "subgroups": ["treatment"]}
    return [
        {"kind": "cohort"},
        *(
            {"kind": "subgroups", "name": f"{kind}_subgroups", "outcome": label, "score": f"{kind}_score"}
            | {"by": [*SUBGROUPS, f"{kind}_source"]}
            for kind, label in labels.items()
        ),
        {
            "kind": "kaplan_meier",
            "name": "biomarker_survival",
            "by": [*CALLS, "biomarkers"],
            "subgroups": ["treatment", "gleason", "pathology"],
        },
        {**cox, "name": "biomarker_cox", "covariates": CALLS},
        {**cox, "name": "label_cox", "covariates": list(labels.values())},
        {
            "kind": "risk_groups",
            "compare": [["nccn", "nccn_imaging"], ["capra", "capra_imaging"]],
        },
        {
            "kind": "kaplan_meier",
            "name": "risk_survival",
            "by": ["nccn", "nccn_imaging_group", "capra_group", "capra_imaging_group"],
        },
    ]

"""The report's sections, in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from server.report.blocks import Block, Blocks, Gap, Json, Text, is_missing, listed, model_title, parts_of, title
from server.report.methods import methods
from server.report.sections import (
    classifier,
    cohort,
    comparison,
    flow,
    network,
    nomogram,
    readers,
    regression,
    risk,
    scan_tasks,
    segmentation,
    survival,
)

TASKS: dict[str, tuple[str, Callable[[str, Json], Blocks]]] = {
    "epe": ("Extraprostatic extension (EPE)", network.classifier),
    "svi": ("Seminal vesicle invasion (SVI)", network.classifier),
    "segmentation": ("Segmentation", segmentation.segmentation),
    "epe_slices": ("EPE from 2D slices", scan_tasks.slices),
    "lesion_cspca": ("Significant cancer from lesion patches", scan_tasks.lesions),
    "epe_radiomics": ("EPE from radiomics", scan_tasks.epe_radiomics),
    "recurrence_radiomics": ("Recurrence from radiomics", scan_tasks.recurrence_radiomics),
}
WHOLE: dict[str, Callable[[str, Json], Blocks]] = {
    "comparison": comparison.comparison,
    "roc": classifier.roc,
    "subgroups": classifier.subgroups,
    "trees": classifier.trees,
    "readers": readers.readers,
}
PARTED: dict[str, Callable[[str, Json, Sequence[Json]], Blocks]] = {
    "cox": regression.regression,
    "logistic": regression.regression,
    "nomogram": nomogram.nomogram,
    "kaplan_meier": survival.kaplan_meier,
    "risk_groups": risk.risk_groups,
}
TITLES = {
    "cohort": "The patients",
    "epe_subgroups": "EPE by subgroup",
    "svi_subgroups": "SVI by subgroup",
    "biomarker_survival": "Survival by imaging biomarker",
    "biomarker_cox": "Do the biomarkers predict recurrence?",
    "label_cox": "Do the true labels predict recurrence?",
    "risk_groups": "Risk scores",
    "risk_survival": "Survival by risk group",
    "epe_comparison": "EPE: all methods compared",
    **{
        f"epe_{method}": f"EPE by {words}"
        for method, words in (
            ("tree", "a decision tree"),
            ("forest", "a random forest"),
            ("boosted", "boosted trees"),
            ("clinical", "clinical values alone"),
        )
    },
    **{name: f"The {model_title(name)} nomogram" for name in ("clad", "din", "pin")},
    "cspca_comparison": "Significant cancer: all methods compared",
    "lesion_survival": "Survival by the lesion network's call",
    "nomogram_survival": "Survival by the nomograms' calls",
    "clad_cox": "Does ClaD's call predict recurrence?",
    "recurrence_combined": "Recurrence by the network and clinical values",
    "recurrence_clinical": "Recurrence by clinical values alone",
    "radiomics_risk": "The survival network against risk scores",
    "radiomics_survival": "Survival by the survival network's call",
    "readers": "Readers",
}
IN_SAMPLE = "The models were trained or chosen on these patients, so the figures are optimistic."


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    blocks: Sequence[Block]


def outline(results: Json) -> list[Section]:
    """Comparisons of methods come first, and in-sample results last."""
    settings = {task["kind"]: task for task in results["study"]["task"]}
    tasks = [
        Section(
            key,
            TASKS[key][0],
            [
                *TASKS[key][1](key, {"settings": settings[key], "min_patients": results["min_patients"], **task}),
                *map(Text, task["notes"]),
            ],
        )
        for key, task in results["tasks"].items()
        if key in TASKS
    ]
    analyses = [section for key, result in results["analyses"].items() for section in _analysis(key, result, results)]
    later = [section for section in analyses if section.key.endswith("_in_sample")]
    compared = {key for key, result in results["analyses"].items() if result["settings"]["kind"] == "comparison"}
    first = [section for section in analyses if section.key in compared]
    others = [section for section in analyses if section not in first + later]
    patients = [Section("flow", "Patient flow", list(flow.study_flow(results)))] if results["flow"] else []
    return [*first, *tasks, *patients, *others, Section("methods", "Methods", list(methods(results))), *later]


def _after_surgery(result: Json) -> Blocks:
    if names := [title(name) for name in result.get("after_surgery", ())]:
        yield Text(
            f"Known only after surgery, for all or some patients: {listed(names)}. A figure that uses these says "
            "nothing of what can be predicted before treatment."
        )


def _analysis(key: str, result: Json, results: Json) -> Iterator[Section]:
    kind, notes = result["settings"]["kind"], [*_after_surgery(result), *map(Text, result["notes"])]
    heading = TITLES.get(key, f"Analysis {key}") + " (post hoc)" * result["post_hoc"]
    if is_missing(result) and "parts" not in result:
        yield Section(key, heading, [Gap("The whole analysis", result["reason"]), *notes])
    elif kind in PARTED:
        leading = [part for part in parts_of(result) if part["sample"] == result["sample"]]
        yield Section(key, heading, [*PARTED[kind](key, result, leading), *notes])
        if others := [part for part in parts_of(result) if part["sample"] != result["sample"]]:
            blocks = [Text(IN_SAMPLE), *PARTED[kind](f"{key}_in_sample", result, others)]
            yield Section(f"{key}_in_sample", f"In-sample: {heading}", blocks)
    else:
        found = cohort.cohort(key, result, results) if kind == "cohort" else WHOLE[kind](key, result)
        yield Section(key, heading, [*found, *notes])

"""A model's card, in Markdown: what it is for, what it learnt from, how it did, and its limits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from common.clinical.patient import label_columns
from common.clinical.variables import is_known_after_surgery
from common.imaging.sources import IMAGE_NAMES
from common.protocol.plugin import Run
from common.stats.estimate import Bounded, Interval, Unavailable
from common.tasks.model_files import ModelInfo

FIGURES = {
    **{"auc": "AUC within sites", "sensitivity": "Sensitivity", "specificity": "Specificity", "c_index": "C-index"},
    **{"prostate_dice": "Gland Dice", "prostate_hd95_mm": "Gland HD95, mm", "seminal_vesicle_dice": "Vesicle Dice"},
}
GROUPS = {"held_out": "Held-out sites", "test": "Test patients"}


def model_card(run: Run, info: ModelInfo, result: Mapping[str, Any]) -> str:
    study, plugin = run.study, run.study.plugins[run.key]
    needs, patients = plugin.needs(), result.get("training_patients", {})
    inputs = ["an axial T2 scan", *(IMAGE_NAMES[key] for key in needs.recipe.images)] if needs.recipe else []
    inputs += [name for name in needs.variables if not (needs.label and name == needs.label_variable)]
    labels = (
        f" The label came from {' or '.join(label_columns(needs.label, needs.label_source))}." if needs.label else ""
    )
    sites = ", ".join(f"{site} ({patients[site]:,})" if site in patients else site for site in info.training_sites)
    made_up = "**Some or all of its patients were synthetic. Its figures are no evidence of clinical accuracy.**"
    rules = study.eligibility.model_dump(mode="json", exclude_defaults=True) if study.eligibility else {}
    parts = [
        f"# Model {info.name}, of the study {study.name}",
        *[made_up] * info.synthetic,
        f"The study's task: {plugin.purpose}",
        "## Intended use",
        "Research on men who have had no treatment of the prostate, with `client predict`. It is not a medical device, "
        "and must not guide anyone's care.",
        "## Data",
        f"It was made from: {', '.join(inputs)}.{labels}",
        f"Sites that trained or chose it, with this study's training patients: {sites}.",
        *(f"Eligibility: `{rule} = {value}`." for rule, value in rules.items()),
        "## Figures",
        "On patients that it never saw, with 95% intervals.",
        "\n".join(_table(result)),
        "## Limits",
        "- It has been tested only at these sites. Other scanners, protocols and populations may give worse results.\n"
        "- Its probabilities reflect how common the outcome was in training, after any oversampling.\n"
        + "".join(
            f"- {caveat}\n"
            for caveat in _caveats([name for name in inputs if name != getattr(plugin, "outcome", None)], result)
        )
        + (
            f"- It was trained with differential privacy, at epsilon {study.privacy.epsilon:g} for the whole study."
            if study.privacy and plugin.trains
            else "- This study gave it no differential privacy, so it can reveal things about its training patients."
        ),
    ]
    return "\n\n".join(parts) + "\n"


def _caveats(inputs: Sequence[str], result: Mapping[str, Any]) -> Iterator[str]:
    if any(getattr(found, "label_sources", None) for found in result["pooled"].values()):
        yield "Some or all labels were read from the MRI. Against those, its figures show agreement with the reader."
    if late := [name for name in inputs if is_known_after_surgery(name)]:
        yield f"It uses {' and '.join(late)}, known only after surgery, so it cannot predict before treatment."


def _table(result: Mapping[str, Any]) -> Iterator[str]:
    rows = {GROUPS[group]: dict(found) for group, found in result["pooled"].items()}
    rows |= {site: dict(found) for site, found in result["sites"].items()}
    for row in rows.values():
        if "auc" in row:  # Across sites it would also reward a model for telling the sites apart.
            row["auc"] = row.pop("auc_within_sites", row["auc"])
    columns = [key for key in FIGURES if any(key in row for row in rows.values())]

    def cell(found: Interval | Unavailable | None) -> str:
        if isinstance(found, Interval):
            return f"{found.value:.2f} ({found.low:.2f} to {found.high:.2f})"
        if isinstance(found, Bounded):
            return f"between {found.at_least:.2f} and {found.at_most:.2f}"
        return found.reason.partition(":")[0] if found else ""

    yield f"| Patients | {' | '.join(FIGURES[key] for key in columns)} |"
    yield "|---" * (1 + len(columns)) + "|"
    yield from (f"| {name} | {' | '.join(cell(row.get(key)) for key in columns)} |" for name, row in rows.items())

"""Opens the runs that the first release wrote."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from common.protocol.study import Study

# The defaults that have changed since, by kind. A run keeps those that it began with.
FIRST_DEFAULTS: Mapping[str, Mapping[str, str]] = {
    **{kind: {"threshold": "half"} for kind in ("epe", "svi", "epe_slices", "trees")},
    "logistic": {"threshold": "half", "intercept": "shared"},
    "nomogram": {"intercept": "shared"},
    "risk_groups": {"imaging": "points"},
}


def is_first_release(record: Mapping[str, Any]) -> bool:
    """`record` is the content of run.json."""
    return "has_register" not in record


def as_begun(study: Study, saved: Mapping[str, Any], analyses: Sequence[str] | None) -> tuple[Study, dict[str, Any]]:
    """The study with the first release's defaults for what the run began with, and the `saved` settings in full.

    `analyses` are those that it had then, or None if none has been added since.
    """
    analyses = [table["name"] for table in saved["analysis"]] if analyses is None else analyses
    begun = {*analyses, *(table["kind"] for table in saved["task"])}
    now, before = study.model_dump(mode="json"), dict(saved)
    for part in ("task", "analysis"):
        before[part] = [{**FIRST_DEFAULTS.get(table["kind"], {}), **table} for table in saved[part]]
        for plugin, table in zip(getattr(study, part), now[part], strict=True):
            defaults = FIRST_DEFAULTS.get(plugin.kind, {}) if plugin.key in begun else {}
            table |= {key: value for key, value in defaults.items() if key not in plugin.model_fields_set}
    return Study.model_validate(now), before


def keep_first_results(folder: Path) -> None:
    """Running it again computes every figure by today's rules, so those of the first release are put aside."""
    results, kept = folder / "results.json", folder / "results-first-release.json"
    if results.exists() and not kept.exists():
        shutil.copy(results, kept)


def current_results(results: dict[str, Any]) -> dict[str, Any]:
    """With all that the report reads."""
    if "flow" in results:
        return results
    for task in results["tasks"].values():
        if excluded := task.get("ineligible"):
            task["notes"] = [*task["notes"], "Not eligible: " + "; ".join(map(_excluded, excluded.items())) + "."]
    return {**results, "flow": None}


def _excluded(entry: tuple[str, Any]) -> str:
    site, counts = entry
    said = counts if isinstance(counts, str) else ", ".join(f"{count} by {rule}" for rule, count in counts.items())
    return f"{site}: {said}"

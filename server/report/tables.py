"""The report's tables, as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any

from common.stats.classification import METRICS


def performance_csv(task: Mapping[str, Any]) -> str:
    rows = (
        {"site": name, "group": site["group"], "metric": metric, **site[metric]}
        for name, site in task["sites"].items()
        for metric in METRICS
    )
    return _csv(("site", "group", "metric", "value", "low", "high", "reason"), rows)


def rounds_csv(task: Mapping[str, Any]) -> str:
    rows = (
        {**row, "sites": " ".join(row["sites"]), "validation_sites": " ".join(row["validation_sites"])}
        for row in task["history"]
    )
    return _csv(tuple(task["history"][0]), rows)


def _csv(columns: tuple[str, ...], rows: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()

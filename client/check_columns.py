"""Each mapped column at a glance: its source, its values and its gaps. A wrong mapping shows here."""

import datetime
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from common.clinical.columns import NUMBERS
from common.clinical.patient import Gleason
from common.clinical.table import Table

IDENTIFIERS = ("patient", "exam_id", "repeat_of")
MAX_COUNTED_NUMBERS = 6  # A covariate with more distinct values is shown as a range.
MAX_LEVELS_SHOWN = 8


def describe_columns(table: Table) -> dict[str, dict[str, Any]]:
    """By our name, over the patients who are kept. A constant has no `header`."""
    rows = [{**table.values[patient.id], "patient": patient.id} for patient in table.patients]
    described = {}
    for name in dict.fromkeys([*table.headers, *table.columns]):
        values = [row[name] for row in rows if name in row]
        missing = len(rows) - len(values)
        described[name] = {
            "header": table.headers.get(name),
            "missing": missing,
            "share_missing": missing / len(rows) if rows else 0,
            "distribution": _distribution(name, values),
        }
    return described


def column_rows(columns: Mapping[str, Mapping[str, Any]]) -> list[dict[str, str]]:
    """In words, for the terminal and the page."""
    return [
        {
            "Column": name,
            "Header": "(a constant)" if column["header"] is None else " ".join(column["header"].split()),
            "Missing": _percent(column["share_missing"]),
            "Values": _in_words(column["distribution"]),
        }
        for name, column in columns.items()
    ]


def _distribution(name: str, values: Sequence[Any]) -> dict[str, Any]:
    if not values:
        return {"counts": {}}
    if name in IDENTIFIERS:
        return {"distinct": len(set(values)), "example": values[0]}
    if isinstance(values[0], datetime.date):
        return {"min": str(min(values)), "median": str(statistics.median_low(values)), "max": str(max(values))}
    if name in NUMBERS or (isinstance(values[0], float) and len(set(values)) > MAX_COUNTED_NUMBERS):
        return {"min": min(values), "median": statistics.median(values), "max": max(values)}
    counts = Counter(values)
    in_order = sorted(counts, key=lambda value: (value.group, _word(value)) if isinstance(value, Gleason) else value)
    return {"counts": {_word(value): counts[value] for value in in_order}}


def _word(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Gleason):
        return f"group {value.group}" if value.primary is None else f"{value.primary}+{value.secondary}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _in_words(distribution: Mapping[str, Any]) -> str:
    if "distinct" in distribution:
        return f"{distribution['distinct']} different, such as {distribution['example']}"
    if "median" in distribution:
        return "{min} to {max}, median {median}".format_map({key: _word(v) for key, v in distribution.items()})
    counts = distribution["counts"]
    commonest = dict(Counter(counts).most_common(MAX_LEVELS_SHOWN))
    shown = [f"{level} ({count})" for level, count in counts.items() if level in commonest]
    others = sum(counts.values()) - sum(commonest.values())
    return ", ".join([*shown, f"others ({others})"] if others else shown) or "none"


def _percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"

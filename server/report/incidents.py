"""The report's table of who missed what."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from server.troubles import in_the_past

OUTCOMES = {
    "missed": "Went on without it",
    "rejected": "Asked again",
    "noted": "Noted",
    "left_out": "Left out of the analyses",
}


def incident_rows(incidents: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """One for each site, cause and outcome. A rejected reply that was then gone on without is listed once."""
    grouped: dict[tuple[str, Any, str], list[Mapping[str, Any]]] = defaultdict(list)
    for incident in incidents:
        if incident["outcome"] != "rejected" or {**incident, "outcome": "missed"} not in incidents:
            grouped[incident["site"], incident["cause"], incident["outcome"]].append(incident)
    return [
        {"site": site, "what": f"It {in_the_past(cause)}", "when": _when(group), "outcome": OUTCOMES[outcome]}
        for (site, cause, outcome), group in sorted(grouped.items())
    ]


def _when(incidents: Sequence[Mapping[str, Any]]) -> str:
    parts = []
    for task in dict.fromkeys(incident["task"] for incident in incidents if incident["task"]):
        mine = [incident for incident in incidents if incident["task"] == task]
        rounds = sorted({incident["round"] for incident in mine if incident["round"]})
        others = dict.fromkeys(incident["question"] for incident in mine if not incident["round"])
        said = [f"round{'s' if rounds[1:] else ''} {', '.join(_spans(rounds))}"] if rounds else []
        parts.append(f"{task}: {', '.join([*said, *others])}")
    return "; ".join(parts)


def _spans(numbers: Sequence[int]) -> Iterable[str]:
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        yield f"{first} to {rest[-1]}" if rest else str(first)

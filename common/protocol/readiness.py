"""What a plug-in finds out about the sites before a study runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Readiness:
    problems: Sequence[str] = ()  # each stops the study
    notes: Sequence[str] = ()  # what will be withheld or coarsened
    sites: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # a row of a table for each site
    rounds: int = 0
    round_seconds: Mapping[str, float] = field(default_factory=dict)  # estimated, by site

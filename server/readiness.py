"""Print what the readiness round found."""

from collections.abc import Mapping, Sequence

from common.console import as_table, duration, say
from common.protocol.readiness import Readiness
from common.protocol.study import Study


def announce(study: Study, found: Mapping[str, Readiness], absences: Sequence[str], seconds: float) -> None:
    for key, readiness in found.items():
        paces = {site: duration(pace) for site, pace in readiness.round_seconds.items()}
        rows = [{key: site, **row, "a round": paces.get(site, "")} for site, row in readiness.sites.items()]
        if lines := [*(as_table(rows) if rows else ()), *(f"  - {note}" for note in readiness.notes)]:
            say("\n".join(["", *lines]))
    for absence in absences:
        say(f"The quorum goes on without a site: {absence}")
    if seconds:
        masks = (
            "are masked" if study.masks_updates else "are not masked, since there are fewer than three training sites"
        )
        say(f"\nUpdates {masks}. Computing all rounds should take about {duration(seconds)}.")

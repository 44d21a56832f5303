"""`client review`: accept or reject the masks that a model made for this site."""

import getpass
from collections import Counter
from collections.abc import Sequence

import typer

from client.audit_log import AuditLog
from client.config import SiteConfig
from client.predicted_masks import PredictedMasks, Verdict
from common.clinical.table import matcher
from common.errors import UserError
from common.imaging.grid import OrganName

MAX_PRINTED = 20


def review(
    config: SiteConfig, accept: Sequence[str], reject: Sequence[str], accept_rest: bool, organ: str | None
) -> None:
    """It takes no lock, since a study may be waiting for it."""
    masks = PredictedMasks.latest(config.state)
    if masks is None or not masks.listed():
        raise UserError(f"{config.name} has no predicted masks. A study with a segmentation task makes them.")
    listed = [pair for pair in masks.listed() if organ in (None, pair[1])]
    match = matcher(patient for patient, _ in listed)
    if unknown := [patient for patient in (*accept, *reject) if match(patient) is None]:
        raise UserError(f"{unknown[0]!r} has no such predicted mask; nothing was changed.")
    named: dict[Verdict, set[str | None]] = {"accepted": set(map(match, accept)), "rejected": set(map(match, reject))}
    if both := named["accepted"] & named["rejected"]:
        raise UserError(f"{both.pop()!r} is both accepted and rejected; nothing was changed.")
    verdicts: dict[tuple[str, OrganName], Verdict] = {
        pair: "accepted" for pair in listed if accept_rest and masks.origin(*pair) == "unreviewed"
    }
    verdicts |= {pair: verdict for verdict, patients in named.items() for pair in listed if pair[0] in patients}
    if verdicts:
        masks.judge(verdicts)
        AuditLog(config.state).append("reviewed", {"by": getpass.getuser(), **Counter(verdicts.values())})
    origins = {pair: masks.origin(*pair) for pair in listed}
    counts = ", ".join(f"{number} {origin}" for origin, number in sorted(Counter(origins.values()).items()))
    typer.echo(f"Predicted masks: {counts}. They are in {masks.folder}.")
    if waiting := list(dict.fromkeys(patient for (patient, _), origin in origins.items() if origin == "unreviewed")):
        more = f" and {len(waiting) - MAX_PRINTED} more" if waiting[MAX_PRINTED:] else ""
        typer.echo(f"To review: {', '.join(waiting[:MAX_PRINTED])}{more}. client check shows their pictures.")

"""Why a site has not answered, in words for the coordinator."""

from typing import Literal, get_args

from common.protocol.messages import Failure

Absence = Literal["offline", "late", "not_joined", "expired", "revoked", "other_version", "clock"]
Rejection = Literal["unsigned", "malformed", "wrong_shape", "withdrew", "log_rewritten"]
Trouble = Failure | Absence | Rejection
ABSENCES: tuple[Absence, ...] = get_args(Absence)

# What follows the site's name, and the remedy.
TROUBLES: dict[Trouble, tuple[str, str]] = {
    "offline": ("is offline", "Its admin must run client start."),
    "late": ("is past its deadline", "It is online and still working."),
    "not_joined": ("has not used its invite", "Its admin must run client start with it."),
    "expired": ("has let its invite expire", "Invite it again."),
    "revoked": ("is revoked", "Invite it again, or take it out of the study."),
    "other_version": ("runs a version with another protocol", "Install the same version of ProstaFed on both sides."),
    "clock": ("has a clock that differs from ours by minutes", "Set both right."),
    "not_approved": ("has yet to approve the study", "Its admin must run client approve."),
    "declined": ("has declined the study", "Ask its admin why, or take it out of the study."),
    "not_allowed": (
        "does not allow one of the study's tasks or analyses",
        "Ask its admin which its policy allows; default_analyses = false leaves out those that are not listed.",
    ),
    "needs_privacy": ("trains only with differential privacy", "Add [privacy] to the study."),
    "budget_spent": ("has too little privacy budget left", "Lower epsilon, or take it out of the study."),
    "peer_key_changed": ("has not accepted another site's new key", "Its admin must run client approve."),
    "unsafe_sum": ("refused a sum that could have unmasked a site", "Begin again with another --out."),
    "bad_request": ("did not understand the request", "Its own log says why; check that both sides run one version."),
    "data_changed": (
        "has other patients, values or scans than when this run began",
        "Put them back to resume it, or choose another --out for a new run.",
    ),
    "state_lost": ("has lost or purged its record of this run", "Choose another --out for a new run."),
    "unreviewed": ("has predicted masks to review", "Its admin must run client review."),
    "out_of_range": (
        "got values that are not finite or far too large",
        "If training diverged, lower learning_rate and choose another --out.",
    ),
    "out_of_memory": ("ran out of memory", "Its admin can free some; a smaller batch_size needs less."),
    "out_of_disk": ("ran out of disk", "Its admin must free some."),
    "needs_admin": ("has a problem with its data or its machine", "Its admin can see what."),
    "crashed": ("met an unexpected error", "Its admin can see what."),
    "unsigned": ("sent a reply that its key did not sign", "It was rejected."),
    "malformed": ("sent a reply that does not fit the request", "It was rejected."),
    "wrong_shape": ("sent an update of the wrong shape", "It was rejected."),
    "withdrew": ("withheld what it had agreed to send", "Its admin has changed min_patients."),
    "log_rewritten": ("has an audit log that no longer follows from its earlier replies", "Ask its admin why."),
}
# No run can go on after these, whatever its quorum.
FATAL: tuple[Trouble, ...] = ("data_changed", "state_lost")
# These end when someone at the site gets round to it, so even a run's first request waits for them.
AWAITED: tuple[Trouble, ...] = ("offline", "late", "not_joined", "not_approved", "peer_key_changed", "unreviewed")


class Rejected(Exception):
    def __init__(self, trouble: Trouble) -> None:
        self.trouble = trouble


def in_words(site: str, trouble: Trouble) -> str:
    return "{} {}. {}".format(site, *TROUBLES[trouble])


def as_reason(trouble: Trouble) -> str:
    """For a result that the site missed."""
    return f"missed: the site {in_the_past(trouble)}"


def in_the_past(trouble: Trouble) -> str:
    verb, _, rest = TROUBLES[trouble][0].partition(" ")
    past = {"is": "was", "has": "had", "does": "did", "runs": "ran", "trains": "trained"}
    return f"{past.get(verb, verb)} {rest}"

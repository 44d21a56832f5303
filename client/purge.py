"""`client purge`: delete all that derives from patients."""

import getpass
import shutil

from client.audit_log import AuditLog
from client.config import SiteConfig
from common.console import say
from common.locks import holding

# By name, in case the state folder is one that also holds other things.
DERIVED = (
    *(f"cache/{part}" for part in ("files", "headers", "checks", "bias", "organs")),
    "runs/" + "[0-9a-f]" * 32,
    "studies/*-" + "[0-9a-f]" * 8,
    "masks/" + "[0-9a-f]" * 16,
    "masks/latest.json",
    "problems.txt",
    "check.html",
)


def purge(config: SiteConfig) -> None:
    with holding(config.state, private=True, busy=f"A client is using {config.state}; stop it first."):
        for path in [path for pattern in DERIVED for path in config.state.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        AuditLog(config.state).append("purged", {"by": getpass.getuser()})
    say(
        f"Deleted {config.name}'s preprocessed scans, index, run files, models, predicted masks and pages. Its keys, "
        "approvals, audit log, privacy ledger and hashed history stay. An unfinished run cannot be resumed."
    )

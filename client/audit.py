"""`client audit`: verify the audit log, and say what has left the site."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import typer

from client.audit_log import AuditLog
from client.config import SiteConfig
from client.ledger import Ledger
from common.console import say
from common.errors import UserError
from common.pages import as_csv_text
from common.storage import make_private

Entry = Mapping[str, Any]
COLUMNS = (
    *("number", "time", "event", "study", "run", "action", "task", "question", "round", "kind"),
    *("patients", "masked", "failure", "by", "bytes", "digest", "hash"),
)
HOW = {
    "withheld": "withheld",
    "counted": "only the number of patients",
    "unmasked": "the seed of a self-mask",
    "present": "only that it has such patients",
}
MIN_HEAD_DIGITS = 12


def audit(config: SiteConfig, as_csv: bool, head: str | None) -> None:
    """`head` is the start of an entry's hash, as the coordinator holds it."""
    make_private(config.state)
    log = AuditLog(config.state)
    entries = list(log.verified_entries())
    if head is not None and len(head) < MIN_HEAD_DIGITS:
        raise UserError(f"--head needs at least {MIN_HEAD_DIGITS} digits of the hash.")
    if head and not any(entry["hash"].startswith(head.lower()) for entry in entries):
        raise UserError(f"No entry of {log.path} has the hash {head}: the log was rewritten or cut short since.")
    if as_csv:
        sys.stdout.write(as_csv_text([COLUMNS, *([row.get(key) for key in COLUMNS] for row in _rows(entries))]))
    else:
        typer.echo("\n".join([*_events(entries), *_runs(entries), *_budget(config)]))
    say(f"The log is intact: {len(entries):,} entries" + (f", ending in {entries[-1]['hash']}." if entries else "."))


def _rows(entries: Sequence[Entry]) -> Iterator[Entry]:
    """One for each item of a reply. Size and digest are those of the whole reply."""
    for entry in entries:
        for item in entry.get("items") or [{}]:
            yield {**item, **entry, "failure": entry.get("reply", {}).get("failure")}


def _events(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        by = f" by {entry['by']}" if entry.get("by") else ""
        match entry["event"]:
            case "enrolled":
                yield f"{entry['time']}  Joined {entry['link']} with the key {entry['key']}"
            case "approved" | "declined":
                yield f"{entry['time']}  The study {entry['study']} was {entry['event']}{by}"
            case "pinned":
                yield from (f"{entry['time']}  Pinned {site}'s key {key}" for site, key in entry["keys"].items())
            case "reviewed":
                counts = f"{entry.get('accepted', 0)} accepted and {entry.get('rejected', 0)} rejected"
                yield f"{entry['time']}  Predicted masks: {counts}{by}"
            case "purged":
                yield f"{entry['time']}  Purged{by}"


def _runs(entries: Sequence[Entry]) -> Iterator[str]:
    runs = defaultdict(list)
    for entry in entries:
        if "reply" in entry:
            runs[entry["study"], entry["run"]].append(entry)
    for (study, run), replies in runs.items():
        yield f"\nStudy {study}, run {run[:8]}" if run else "\nRequests that were not understood"
        size = sum(reply["bytes"] for reply in replies)
        yield f"  {len(replies):,} replies, {size:,} bytes, from {replies[0]['time']} to {replies[-1]['time']}"
        covered = defaultdict(list)
        for row in _rows(replies):
            if row["failure"]:
                why = f", since {row['why']}" if row.get("why") else ""
                covered[f"refused: {row['failure'].replace('_', ' ')}{why}"].append(0)
            elif "question" in row:
                how = HOW.get(row["kind"], "masked" if row["masked"] else "in the clear")
                covered[f"{row['task']} {row['question']}: {how}"].append(row["patients"])
        for what, counts in sorted(covered.items()):
            span = " to ".join(map(str, sorted({min(counts), max(counts)})))
            yield f"  {len(counts):6,} x {what}" + (f" ({span} patients)" if max(counts) else "")


def _budget(config: SiteConfig) -> Iterator[str]:
    ledger, policy = Ledger(config.state, config.policy), config.policy
    if ledger.accounts() or policy.max_epsilon is not None:
        budget = "" if policy.max_epsilon is None else f" of {policy.max_epsilon:g}"
        yield f"\nEpsilon spent: {ledger.spent('', policy.delta).total:.2f}{budget}, at delta {policy.delta:g}"

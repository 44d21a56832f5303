"""The federation as it is now, for `server status`, the dashboard and a run that waits."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from common.console import as_table, duration
from common.locks import is_held
from common.storage import read_json
from server.home import Home
from server.members import Member, Members
from server.troubles import TROUBLES

STATES = {
    "not_joined": "invited",
    "expired": "invite expired",
    "other_version": "refused: other version",
    "clock": "refused: wrong clock",
}
LISTED_RUNS = 10
HEAD_DIGITS = 16


def link_status(home: Home) -> dict[str, Any] | None:
    return read_json(home.presence) if is_held(home.link) and home.presence.exists() else None


def site_states(members: Members, link: dict[str, Any] | None) -> dict[str, str]:
    def state(name: str, member: Member) -> str:
        if member.keys and not member.revoked:
            return str(link["sites"].get(name, {}).get("state", "connecting")) if link else "offline"
        if member.expires:
            return "not_joined" if member.expires > datetime.now(UTC) else "expired"
        return "revoked"

    return {name: state(name, member) for name, member in members.all().items()}


def federation_status(home: Home) -> dict[str, Any]:
    members, link = Members(home), link_status(home)
    heads = read_json(home.log_heads)["sites"] if home.log_heads.exists() else {}
    runs = sorted(map(read_json, home.runs.glob("*.json")), key=lambda run: run["started"], reverse=True)
    for index, run in enumerate(runs):
        if run["state"] == "running" and (index or not is_held(home.run)):
            run["state"] = "interrupted"
    sites = {
        name: {
            "state": state,
            "version": link and link["sites"].get(name, {}).get("version"),
            "key": (keys := members.all()[name].keys) and keys.fingerprint,
            "log_head": heads.get(name, {}).get("hash"),
        }
        for name, state in site_states(members, link).items()
    }
    return {
        "address": str(home.address),
        "link_running": link is not None,
        "dashboard": link and link["dashboard"],
        "sites": sites,
        "runs": runs,
    }


def waiting_in_words(run: dict[str, Any]) -> list[str]:
    return [f"{site} {TROUBLES[why][0]}" if why else f"{site} is at work" for site, why in run["waiting"].items()]


def site_lines(sites: dict[str, Any]) -> list[str]:
    rows = [
        {
            "Site": name,
            "State": STATES.get(site["state"], site["state"]),
            "Version": site["version"] or "",
            "Key": site["key"] or "",
            "Audit log head": (site["log_head"] or "")[:HEAD_DIGITS],
        }
        for name, site in sites.items()
    ]
    return as_table(rows)


def status_lines(status: dict[str, Any]) -> Iterator[str]:
    running = f"running; dashboard at {status['dashboard']}" if status["link_running"] else "not running"
    yield f"The link for {status['address']} is {running}\n"
    yield from site_lines(status["sites"]) or ["No site has been invited."]
    for run in status["runs"][:LISTED_RUNS]:
        done = ", ".join(f"{key} {task['done']}/{task['rounds']}" for key, task in run["tasks"].items())
        yield f"\n{run['study']}: {run['state']}" + (f", rounds {done}" if done else "") + f", in {run['folder']}"
        if run["state"] == "running":
            if run["seconds_left"]:
                yield f"  about {duration(run['seconds_left'])} left"
            yield from (f"  {line}" for line in waiting_in_words(run))
        elif run["error"]:
            yield f"  {run['error']}"

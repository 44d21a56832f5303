"""`server invite`."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import typer

from common.console import say
from common.settings import require_site_name
from common.storage import SECRET, write_json
from server.home import Home
from server.members import Members


def invite(home: Home, names: Sequence[str], days: float, folder: Path) -> None:
    for name in names:
        require_site_name(name)
    for name in dict.fromkeys(names):
        made = Members(home).invite(name, timedelta(days=days))
        write_json(folder / f"{name}.invite", made.model_dump(mode="json"), SECRET)
        typer.echo(folder / f"{name}.invite")
    say(
        f"Each invite works once, until {made.expires:%Y-%m-%d %H:%M} UTC. Send it as you would a password. "
        "The site runs: client start --site NAME --invite NAME.invite"
    )

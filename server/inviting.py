"""`server invite`."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import typer
from pydantic import TypeAdapter, ValidationError

from common.console import say
from common.errors import UserError
from common.settings import Name
from common.storage import SECRET, write_json
from server.home import Home
from server.members import Members


def invite(home: Home, names: Sequence[str], days: float, folder: Path) -> None:
    for name in names:
        try:
            TypeAdapter(Name).validate_python(name)
        except ValidationError:
            raise UserError(f"{name!r} cannot be a site's name; use up to 64 letters, digits, '-' and '_'.") from None
    for name in dict.fromkeys(names):
        made = Members(home).invite(name, timedelta(days=days))
        write_json(folder / f"{name}.invite", made.model_dump(mode="json"), SECRET)
        typer.echo(folder / f"{name}.invite")
    say(
        f"Each invite works once, until {made.expires:%Y-%m-%d %H:%M} UTC. Send it as you would a password. "
        "The site runs: client start --site NAME --invite NAME.invite"
    )

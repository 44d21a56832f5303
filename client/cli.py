"""The `client` command. Imports wait until a command needs them, so that help comes at once."""

from pathlib import Path
from typing import Annotated

import typer

from common.console import run_command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
SiteOption = Annotated[str, typer.Option(help="A name (site_configs/NAME.toml) or the path of a site config.")]


@app.callback()
def client() -> None:
    """A hospital's side of ProstaFed."""


@app.command()
def prepare(
    site: SiteOption,
    study: Annotated[Path | None, typer.Option(help="Prepare for this study's tasks and grids.")] = None,
) -> None:
    """Fill the preprocessing cache, and list the patients that cannot be used."""
    from client.config import config_path, read_config

    config = read_config(config_path(site))
    from client.prepare import prepare

    prepare(config, study)


def main() -> None:
    run_command(app)

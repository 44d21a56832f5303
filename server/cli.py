"""The `server` command. Imports wait until a command needs them, so that help comes at once."""

from pathlib import Path
from typing import Annotated

import typer

from common.console import run_command
from common.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def server() -> None:
    """The coordinator's side of ProstaFed."""


@app.command()
def simulate(
    study: Annotated[Path | None, typer.Argument(help="The study file.", metavar="[STUDY.toml]")] = None,
    sites: Annotated[Path | None, typer.Option(help="The folder that holds NAME.toml for each site.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder.  [default: runs/STUDY-NAME]")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Make synthetic hospitals and run the demo study.")] = False,
) -> None:
    """Run or resume a study, with all of its sites on this machine."""
    if demo:
        if study or sites:
            raise UserError("--demo makes its own study and sites; leave out STUDY.toml and --sites.")
        from common.phantom.demo import write_demo

        out = out or Path("runs", "demo")
        sites = out / "hospitals"
        study = write_demo(sites)
    if study is None or sites is None:
        raise UserError("Give a study and its sites (server simulate STUDY.toml --sites DIR), or --demo.")
    from server.simulation import simulate

    report(simulate(study, sites, out))


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A finished run's folder.", metavar="DIR")]) -> None:
    """Write a run's report again from its results.json."""
    from server.report.page import write_report

    typer.echo(write_report(folder))


def main() -> None:
    run_command(app)

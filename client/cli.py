"""The `client` command. Imports wait until a command needs them, so that help comes at once."""

import gc
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.console import run_command, until_stopped
from common.errors import UserError

if TYPE_CHECKING:
    from client.config import SiteConfig

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
SiteOption = Annotated[str, typer.Option(help="A name (site_configs/NAME.toml) or the path of a site config.")]
InviteOption = Annotated[Path | None, typer.Option(help="The file from the coordinator. It is needed once.")]
Text = Annotated[str | None, typer.Option(help="As in the clinical table.")]
Image = Annotated[Path | None, typer.Option(help="An image file or a DICOM folder.", metavar="PATH")]


class Organ(StrEnum):
    PROSTATE = "prostate"
    SEMINAL_VESICLE = "seminal_vesicle"


@app.callback()
def client() -> None:
    """A hospital's side of ProstaFed."""
    os.umask(0o077)  # All that it writes is for its owner only.


@app.command()
def init(
    site: SiteOption,
    table: Annotated[Path, typer.Option(help="The clinical table: CSV, TSV or xlsx.")],
    images: Annotated[list[Path] | None, typer.Option(help="A folder of DICOM or image files. Repeatable.")] = None,
    masks: Annotated[list[Path] | None, typer.Option(help="A folder of masks, if not with those. Repeatable.")] = None,
    ask: Annotated[bool, typer.Option(help="On a terminal, ask about what the files leave open.")] = True,
) -> None:
    """Write a site config from what is there."""
    from client.config import config_path
    from client.init.draft import write_config
    from client.init.questions import ask_nobody, ask_on_terminal

    is_watched = ask and sys.stdin.isatty() and sys.stderr.isatty()
    write_config(config_path(site), table, images, masks, ask_on_terminal if is_watched else ask_nobody)


@app.command()
def check(
    site: SiteOption,
    study: Annotated[Path | None, typer.Option(help="Check for this study's tasks and eligibility rules.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what is usable, what is not, and why. It trains nothing."""
    config = _config(site)
    from client.check_report import run_check

    gc.freeze()  # The collector would otherwise search every loaded module again, while it runs and at exit.
    run_check(config, study, as_json)


@app.command()
def prepare(
    site: SiteOption,
    study: Annotated[Path | None, typer.Option(help="Prepare for this study's tasks and grids.")] = None,
) -> None:
    """Fill the preprocessing cache, and list the patients that cannot be used."""
    config = _config(site)
    from client.prepare import prepare

    prepare(config, study)


@app.command()
def ping(site: SiteOption, invite: InviteOption = None) -> None:
    """Test the name, proxy, TLS and clock, without spending the invite."""
    config = _config(site)
    from client.ping import ping

    ping(config, invite)


@app.command()
def start(site: SiteOption, invite: InviteOption = None) -> None:
    """Join the federation and serve its requests."""
    config = _config(site)
    with until_stopped():
        from client.serve import serve

        serve(config, site, invite)


@app.command()
def approve(
    site: SiteOption,
    study: Annotated[
        Path | None, typer.Argument(help="A study file; else the waiting one.", metavar="[STUDY.toml]")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Approve without a prompt.")] = False,
    decline: Annotated[bool, typer.Option("--decline", help="Refuse the study, or withdraw from it.")] = False,
    by: Annotated[str | None, typer.Option(help="Who decided, for the audit log; the login is always kept.")] = None,
) -> None:
    """Read what a study would use and send, and approve it."""
    if yes and decline:
        raise UserError("Give --yes or --decline, not both.")
    config = _config(site)
    from client.approve import approve

    approve(config, study, "approved" if yes else "declined" if decline else None, by)


@app.command()
def review(
    site: SiteOption,
    accept: Annotated[list[str] | None, typer.Option(help="A patient whose masks are right.", metavar="ID")] = None,
    reject: Annotated[list[str] | None, typer.Option(help="A patient whose masks are wrong.", metavar="ID")] = None,
    accept_rest: Annotated[bool, typer.Option("--accept-rest", help="Accept all that are still unreviewed.")] = False,
    organ: Annotated[Organ | None, typer.Option(help="Only this organ's masks.")] = None,
) -> None:
    """Accept or reject the masks that a model made for this site."""
    config = _config(site)
    from client.review import review

    review(config, accept or (), reject or (), accept_rest, organ)


@app.command()
def audit(
    site: SiteOption,
    csv: Annotated[bool, typer.Option("--csv", help="Print every entry as CSV.")] = False,
    head: Annotated[str | None, typer.Option(help="A hash from `server status` that the log must hold.")] = None,
) -> None:
    """Verify the audit log, and show what has left this site."""
    config = _config(site)
    from client.audit import audit

    audit(config, csv, head)


@app.command()
def purge(site: SiteOption) -> None:
    """Delete what derives from patients; keep the audit log, the privacy ledger and the hashed history."""
    config = _config(site)
    from client.purge import purge

    purge(config)


@app.command()
def predict(
    model: Annotated[Path, typer.Option(help="A run's folder, or one model's.", metavar="DIR")],
    scan: Annotated[
        Path | None, typer.Argument(help="One patient's DICOM folder or T2 file.", metavar="[SCAN]")
    ] = None,
    site: Annotated[str | None, typer.Option(help="Score this site's whole cohort instead.")] = None,
    name: Annotated[str | None, typer.Option("--id", help="The patient's ID. The default is SCAN's name.")] = None,
    prostate_mask: Image = None,
    seminal_vesicle_mask: Image = None,
    lesion_mask: Image = None,
    adc: Image = None,
    age: Text = None,
    psa: Text = None,
    gleason: Text = None,
    clinical_t: Text = None,
    cores_positive: Text = None,
    cores_total: Text = None,
    value: Annotated[list[str] | None, typer.Option(help="Any other column.", metavar="NAME=CELL")] = None,
    out: Annotated[Path, typer.Option(help="The folder for tables, pages, masks and heat maps.")] = Path("predictions"),
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score one patient or a cohort with a trained model, offline."""
    paths = {
        "prostate_mask": prostate_mask,
        "seminal_vesicle_mask": seminal_vesicle_mask,
        "lesion_mask": lesion_mask,
        "adc": adc,
    }
    cells = {"age": age, "psa": psa, "gleason": gleason, "clinical_t": clinical_t}
    cells |= {"cores_positive": cores_positive, "cores_total": cores_total}
    if any("=" not in pair for pair in value or ()):
        raise UserError("--value takes NAME=CELL, such as pirads=4.")
    clinical = {name: cell for name, cell in cells.items() if cell} | dict(pair.split("=", 1) for pair in value or ())
    if (scan is None) == (site is None) or (site and (name or clinical or any(paths.values()))):
        raise UserError("Give one SCAN, with any masks and clinical values, or else only --site.")
    from client.predict import command

    if scan:
        command.predict_one(model, scan, paths, clinical, out, as_json, name)
    else:
        command.predict_site(model, str(site), out, as_json)


def _config(site: str) -> "SiteConfig":
    from client.config import config_path, read_config

    return read_config(config_path(site))


def main() -> None:
    run_command(app)

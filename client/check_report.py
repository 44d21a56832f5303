"""Show the result of a check: in the terminal, as JSON, and as a page that stays at the site."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from client.check import check
from client.config import SiteConfig
from common.errors import UserError
from common.pages import page_template
from common.protocol.study import Study
from common.settings import read_settings
from common.storage import make_private, write_text

MAX_PRINTED = 15
TYPICAL_GLAND_ML = 45


def run_check(config: SiteConfig, study_file: Path | None, as_json: bool) -> None:
    """It takes no lock, so that it can run beside `client start`."""
    make_private(config.state)
    result, thumbnails = check(config, read_settings(study_file, Study) if study_file else None)
    worst_first = sorted(result["patients"], key=_badness, reverse=True)
    page = page_template("client", "check.html.j2").render(
        {**result, "patients": worst_first}, thumbnails=thumbnails, summary=list(_task_lines(result))
    )
    write_text(path := config.state / "check.html", page)
    if as_json:
        typer.echo(json.dumps({**result, "page": str(path)}))
    else:
        lines = [
            *_task_lines(result),
            *result["remarks"],
            *_patient_lines(worst_first),
            f"Every patient, with pictures: {path}",
        ]
        typer.echo("\n".join("".join(filter(str.isprintable, line)) for line in lines))
    if not result["usable"]:
        raise UserError(f"{config.name} has no usable patient.")


def _badness(row: Mapping[str, Any]) -> tuple[float, ...]:
    ratio = (row["prostate_ml"] or TYPICAL_GLAND_ML) / TYPICAL_GLAND_ML
    return (
        sum(not usable for usable in row["usable"].values()),
        len(row["problems"]),
        len(row["notes"]),
        max(ratio, 1 / ratio),
    )


def _task_lines(result: Mapping[str, Any]) -> Iterator[str]:
    count = len(result["patients"])
    for key, task in result["tasks"].items():
        if "lacks" in task:
            yield f"{key}: not set up. It needs {task['lacks']}."
            continue
        splits = ", ".join(f"{number} {split.replace('_', ' ')}" for split, number in task["splits"].items())
        yield f"{key}: {task['usable']} of {count} patients usable" + (
            f" ({splits}; {task['positive']} positive)" if splits else ""
        )
    for rule, number in next(
        (task["ineligible"] for task in result["tasks"].values() if "ineligible" in task), {}
    ).items():
        yield f"Not eligible by {rule}: {number}"
    followed = [row for row in result["patients"] if row["recurrence"] is not None and row["followup_days"] is not None]
    events = sum(row["recurrence"] for row in followed)
    yield f"Follow-up: {len(followed)} of {count} patients, {events} with recurrence"


def _patient_lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    for kind, heading in (("problems", "Problems"), ("notes", "To confirm")):
        if lines := [f"  {row['id']}: {text}" for row in rows for text in row[kind]]:
            yield from ("", f"{heading}:", *lines[:MAX_PRINTED])
            if lines[MAX_PRINTED:]:
                yield f"  and {len(lines) - MAX_PRINTED} more"
    yield ""

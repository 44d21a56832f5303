"""Show the result of a check: in the terminal, as JSON, and as a page that stays at the site."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from client.check import check
from client.check_columns import column_rows
from client.config import SiteConfig
from common.clinical.variables import NCCN_GROUPS
from common.console import as_table
from common.errors import UserError
from common.pages import page_template
from common.protocol.study import Study
from common.settings import read_settings
from common.storage import make_private, write_text

MAX_PRINTED = 15
MAX_NAMED = 10
TYPICAL_GLAND_ML = 45


def run_check(config: SiteConfig, study_file: Path | None, as_json: bool) -> None:
    """It takes no lock, so that it can run beside `client start`."""
    make_private(config.state)
    result, thumbnails = check(config, read_settings(study_file, Study) if study_file else None)
    # A study's dozen analyses would crowd out its tasks, in a patient's tags and in the order of patients.
    tagged = [key for key, task in result["tasks"].items() if "lacking" not in task] or list(result["tasks"])
    worst_first = sorted(result["patients"], key=lambda row: _badness(row, tagged), reverse=True)
    columns = column_rows(result["columns"])
    page = page_template("client", "check.html.j2", nccn_groups=NCCN_GROUPS).render(
        {**result, "patients": worst_first, "columns": columns, "tagged": tagged},
        thumbnails=thumbnails,
        summary=list(_task_lines(result)),
    )
    write_text(path := config.state / "check.html", page)
    if as_json:
        typer.echo(json.dumps({**result, "page": str(path)}))
    else:
        lines = [
            *as_table(columns),
            *_unread_line(result["unread_columns"]),
            "",
            *_task_lines(result),
            *result["remarks"],
            *_patient_lines(worst_first),
            f"Every patient, with pictures: {path}",
        ]
        typer.echo("\n".join("".join(filter(str.isprintable, line)) for line in lines))
    if not result["usable"]:
        raise UserError(f"{config.name} has no usable patient.")


def _badness(row: Mapping[str, Any], tasks: list[str]) -> tuple[float, ...]:
    ratio = (row["prostate_ml"] or TYPICAL_GLAND_ML) / TYPICAL_GLAND_ML
    return (
        sum(row["usable"].get(key) is False for key in tasks),
        len(row["problems"]),
        len(row["notes"]),
        max(ratio, 1 / ratio),
    )


def _unread_line(headers: list[str]) -> Iterator[str]:
    if headers:
        more = f", and {len(headers) - MAX_PRINTED} more" if headers[MAX_PRINTED:] else ""
        yield f"Not read: {', '.join(' '.join(header.split()) for header in headers[:MAX_PRINTED])}{more}"


def _task_lines(result: Mapping[str, Any]) -> Iterator[str]:
    count = len(result["patients"])
    for key, task in result["tasks"].items():
        if "lacks" in task:
            yield f"{key}: not set up. It needs {task['lacks']}."
            continue
        splits = ", ".join(f"{number} {split.replace('_', ' ')}" for split, number in task["splits"].items())
        positive = f"; {task['positive']} positive" if "positive" in task else ""
        gaps = ", ".join(f"{name} for {number}" for name, number in task.get("lacking", {}).items())
        line = f"{key}: {task['usable']} of {count} patients usable"
        line += f" ({splits}{positive})" if splits else ""
        yield f"{line}. Missing: {gaps}" if gaps else line
    for rule, number in next(
        (task["ineligible"] for task in result["tasks"].values() if "ineligible" in task), {}
    ).items():
        yield f"Not eligible by {rule}: {number}"
    followed = [row for row in result["patients"] if row["recurrence"] is not None and row["followup_days"] is not None]
    events = sum(row["recurrence"] for row in followed)
    yield f"Follow-up: {len(followed)} of {count} patients, {events} with recurrence"


def _some(identifiers: list[str]) -> str:
    more = f" and {len(identifiers) - MAX_NAMED} more" if identifiers[MAX_NAMED:] else ""
    return ", ".join(identifiers[:MAX_NAMED]) + more


def _patient_lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Patients with the same finding share a line, so that a common one does not hide a rare one."""
    for kind, heading in (("problems", "Problems"), ("notes", "To confirm")):
        patients = defaultdict(list)
        for row in rows:
            for text in row[kind]:
                patients[text].append(row["id"])
        if lines := [f"  {_some(identifiers)}: {text}" for text, identifiers in patients.items()]:
            yield from ("", f"{heading}:", *lines[:MAX_PRINTED])
            if lines[MAX_PRINTED:]:
                yield f"  and {len(lines) - MAX_PRINTED} more"
    yield ""

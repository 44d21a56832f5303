"""The cohort tables and the patient flow."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from common.tasks.exclusions import exclusions_in_words
from server.report.blocks import (
    Blocks,
    Cell,
    Figure,
    Gap,
    Json,
    Table,
    Text,
    count,
    is_missing,
    listed,
    missing,
    number,
    p_value,
    sentence,
    title,
)
from server.report.figures.flow import patient_flow

MAX_COLUMNS = 7
SCORED_AS = {"test": "test", "held out": "held_out"}


def cohort(key: str, result: Json, results: Json) -> Blocks:
    if not is_missing(by_split := result["tables"].get("split")):
        yield _flow(key, result, by_split, results["tasks"])
    for by, table in result["tables"].items():
        if is_missing(table):
            yield Gap(f"The table by {title(by).lower()}", table["reason"])
            continue
        columns = list(table["patients"])
        for start in range(0, len(columns), MAX_COLUMNS):
            page = f"_{start // MAX_COLUMNS + 1}" if len(columns) > MAX_COLUMNS else ""
            yield _table(
                f"{key}_by_{by}{page}", by, table, columns[start : start + MAX_COLUMNS], results["min_patients"]
            )
    if result["unknown"]:
        yield Text(f"No site has, or too few patients have: {'; '.join(map(title, result['unknown']))}.")
    if ready := [site for site, source in result["outcome_sources"].items() if source != "psa_history"]:
        yield Text(
            f"{listed(ready)} supplied ready-made outcomes, for some or all patients. These follow the site's own "
            "definition of recurrence, which may not be the study's."
        )


def _table(name: str, by: str, table: Json, columns: list[str], least: Json) -> Table:
    sizes, tested = [table["patients"][column] for column in columns], by != "site"
    rows: list[list[Cell | str]] = [["Patients", "", *(count(n) if isinstance(n, int) else missing(n) for n in sizes)]]
    for variable, line in table["lines"].items():
        if is_missing(line):
            rows.append([title(variable), "", missing(line)])
            continue
        lines = [[title(variable), *row] for row in _rows(line, columns, sizes, least)]
        if tested and line["test"]:
            lines[0].append(Cell(p_value(line["test"]).text, line["test"]["name"], {"": line["test"]["p"]}))
        rows += lines
    header = ["Variable", "", *(sentence(column) if tested else column for column in columns), *["p"] * tested]
    rounded = any(cell.get("rounded") for line in table["lines"].values() for cell in line.get("cells", {}).values())
    note = "Percentages are of the patients who have a value. Rare levels are merged."
    note += " A count after ~ is rounded, so that no site's small count can be worked out." * rounded
    caption = f"Patients by {title(by).lower()}"
    return Table(name, caption, header, [[*row, *[""] * (len(header) - len(row))] for row in rows], note, labels=2)


def _rows(line: Json, columns: list[str], sizes: list[object], least: Json) -> Iterator[list[Cell | str]]:
    cells = [line["cells"].get(column) for column in columns]
    tables = [cell["counts"] for cell in line["cells"].values() if cell.get("counts")]
    levels = [level for level in tables[0] if any(table[level] for table in tables)] if tables else []

    def shown(cell: Json | None, column: str, level: str | None) -> Cell:
        if cell is None or is_missing(cell):
            return missing(cell)
        if level is None:
            digits = 1 if abs(cell["mean"]) >= 1 else 3
            return Cell(
                number(cell["mean"], digits), f"({number(cell['sd'], digits)})", {"": cell["mean"], " SD": cell["sd"]}
            )
        value = cell["counts"][level]
        if cell["rounded"]:
            return Cell(f"~{value:,}" if value else f"<{least[column]}")
        return Cell(f"{value:,}", f"({100 * value / cell['known']:.0f}%)", {"": value})

    for level in levels if tables else [None]:
        yield [level or "mean (SD)", *(shown(cell, column, level) for cell, column in zip(cells, columns, strict=True))]
    known = [cell and cell.get("known") for cell in cells]
    lacking = [size - have if isinstance(size, int) and have else None for size, have in zip(sizes, known, strict=True)]
    if any(lacking):
        yield ["missing", *map(count, lacking)]


def _flow(key: str, result: Json, by_split: Json, tasks: Json) -> Figure:
    counted = [found for found in result["ineligible"].values() if not isinstance(found, str)]
    hidden = sum(isinstance(found, str) and found.startswith("withheld") for found in result["ineligible"].values())
    reasons = sum(map(Counter, counted), Counter[str]())
    excluded = [exclusions_in_words({rule: number}) for rule, number in reasons.items()]  # type: ignore[dict-item]
    excluded += [f"a few more at {hidden} site{'s' * (hidden > 1)}"] * bool(hidden)
    arms = {}
    for split, patients in by_split["patients"].items():
        lines = [
            f"{name.upper() if len(name) == 3 else name}: {n:,}"
            for name, task in tasks.items()
            if (n := _usable(task, split))
        ]
        for name, words in (("recurrence", "With follow-up"), ("nccn", "With an NCCN group")):
            if known := by_split["lines"].get(name, {}).get("cells", {}).get(split, {}).get("known"):
                lines.append(f"{words}: {known:,}")
        arms[f"{sentence(split)}: {patients:,}"] = lines
    total = sum(by_split["patients"].values())
    eligible = f"Eligible patients: {total:,}"
    everyone = f"Patients in the sites' tables: {'over ' * bool(hidden)}{total + reasons.total():,}"
    draw = partial(patient_flow, everyone, ["Not eligible:", *excluded] if excluded else [], eligible, arms)
    caption = "Patient flow. A task's number is of the patients who had its label and usable images."
    return Figure(f"{key}_flow", caption, draw, wide=True)


def _usable(task: Json, split: str) -> int:
    if split not in SCORED_AS:
        return int(sum(task.get("training_patients", {}).values()) + sum(task.get("validation_patients", {}).values()))
    found = task.get("pooled", {}).get(SCORED_AS[split], {})
    return int(found.get("patients") or (found.get("positives") or 0) + (found.get("negatives") or 0))

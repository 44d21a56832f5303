"""The cohort tables."""

from collections.abc import Iterator

from common.analyses.cohort import MISSING
from server.report.blocks import (
    Blocks,
    Cell,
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

MAX_COLUMNS = 7


def cohort(key: str, result: Json, results: Json) -> Blocks:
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
    rows: list[list[Cell | str]] = [
        ["Patients", "", *(count(n, table.get("rounded", False)) if isinstance(n, int) else missing(n) for n in sizes)]
    ]
    for variable, line in table["lines"].items():
        if is_missing(line):
            rows.append([title(variable), "", missing(line)])
            continue
        lines = [[title(variable), *row] for row in _rows(line, columns, least)]
        if tested and line["test"]:
            lines[0].append(Cell(p_value(line["test"]).text, line["test"]["name"], {"": line["test"]["p"]}))
        rows += lines
    header = ["Variable", "", *(sentence(column) if tested else column for column in columns), *["p"] * tested]
    rounded = any(cell.get("rounded") for line in table["lines"].values() for cell in line.get("cells", {}).values())
    note = "Percentages are of the patients who have a value. Rare levels are merged."
    note += " A count after ~ is rounded, so that no small count can be worked out." * rounded
    note += " A site's own mean has two or three digits." * (rounded and not tested)
    caption = f"Patients by {title(by).lower()}"
    return Table(name, caption, header, [[*row, *[""] * (len(header) - len(row))] for row in rows], note, labels=2)


def _rows(line: Json, columns: list[str], least: Json) -> Iterator[list[Cell | str]]:
    cells = [line["cells"].get(column) for column in columns]
    tables = [cell["counts"] for cell in line["cells"].values() if cell.get("counts")]
    is_rounded = any(cell.get("rounded") for cell in line["cells"].values())
    levels = [level for level in tables[0] if is_rounded or any(table[level] for table in tables)] if tables else []

    def shown(cell: Json | None, column: str, level: str | None) -> Cell:
        if cell is None or is_missing(cell):
            return missing(cell)
        if level is None:
            digits = 1 if abs(cell["mean"]) >= 1 else 3
            mean, sd = (f"{cell[key]:g}" if cell["rounded"] else number(cell[key], digits) for key in ("mean", "sd"))
            return Cell(mean, f"({sd})", {"": cell["mean"], " SD": cell["sd"]})
        value = cell["counts"][level]
        if cell["rounded"]:
            return Cell(f"~{value:,}" if value else f"<{cell.get('under') or least[column]}")
        if level == MISSING or not cell["known"]:
            return count(value)
        return Cell(f"{value:,}", f"({100 * value / cell['known']:.0f}%)", {"": value})

    for level in levels if tables else [None]:
        yield [level or "mean (SD)", *(shown(cell, column, level) for cell, column in zip(cells, columns, strict=True))]
    if not tables:
        yield [
            "with a value",
            *(count(cell.get("known"), cell.get("rounded", False)) if cell else "" for cell in cells),
        ]

"""Write `report.html`, `figures/` and `tables/`."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from common.errors import UserError
from common.pages import as_csv_text, page_template
from common.storage import read_json, write_text
from server.first_release import current_results
from server.report.blocks import Cell, Figure, Gap, Headline, Table
from server.report.figures.drawing import as_svg
from server.report.incidents import incident_rows
from server.report.outline import Section, outline

MAX_NAMED = 6
MAX_HEADLINES = 20


def write_report(folder: Path) -> Path:
    if not (folder / "results.json").is_file():
        raise UserError(f"{folder} has no results.json; give the folder of a finished run.")
    results = current_results(read_json(folder / "results.json"))
    sections = outline(results)
    blocks = [block for section in sections for block in section.blocks]
    images = {}
    for block in blocks:
        if isinstance(block, Figure):
            svg = as_svg(block.draw, bool(results["synthetic_sites"]))
            write_text(_inside(folder / "figures", f"{block.name}.svg"), svg)
            images[block.name] = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
        elif isinstance(block, Table):
            write_text(_inside(folder / "tables", f"{block.name}.csv"), _as_csv(block))
    helpers = {"kind": lambda block: type(block).__name__}
    page = page_template("server.report", "report.html.j2", **helpers).render(
        **results,
        sections=sections,
        headlines=_summary([block for block in blocks if isinstance(block, Headline)]),
        trained=any(task.get("rounds", not task.get("start_from")) for task in results["study"]["task"]),
        images=images,
        gaps=_gaps(sections),
        missed=incident_rows(results["incidents"]),
    )
    write_text(folder / "report.html", page)
    return (folder / "report.html").absolute()


def _summary(lines: Sequence[Headline]) -> list[Headline]:
    """A long one gives way first with test patients, if there are held-out sites, and then from its end."""
    brief = len(lines) > MAX_HEADLINES and any(line.rank == 0 for line in lines)
    return sorted((line for line in lines if not (brief and line.rank == 1)), key=lambda line: line.rank)[
        :MAX_HEADLINES
    ]


def _inside(folder: Path, name: str) -> Path:
    if Path(name).name != name:
        raise UserError(f"results.json is damaged: {name!r} cannot be the name of a file.")
    return folder / name


def _as_csv(table: Table) -> str:
    """A column of estimates becomes several, at full precision. A missing figure gives its reason."""
    rows = table.cells
    endings = [dict.fromkeys(["", *(end for row in rows for end in row[i].numbers)]) for i in range(len(table.columns))]
    header = [f"{column}{ending}" for column, ends in zip(table.columns, endings, strict=True) for ending in ends]
    body = (
        [
            cell.numbers.get(end, "" if end else _as_text(cell))
            for cell, ends in zip(row, endings, strict=True)
            for end in ends
        ]
        for row in rows
    )
    return as_csv_text([header, *body])


def _as_text(cell: Cell) -> str:
    if cell.reason is None:
        return cell.text
    return cell.reason if cell.reason.startswith(cell.aside) else f"{cell.aside} ({cell.reason})"


def _gaps(sections: Sequence[Section]) -> list[tuple[str, str, str]]:
    """The section, what is missing from it, and why."""
    found: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for section in sections:
        for block in section.blocks:
            if isinstance(block, Gap):
                found[section.title, block.reason][block.what] = None
            for row in block.cells if isinstance(block, Table) and block.caption else ():
                assert isinstance(block, Table)
                label = ", ".join(filter(None, (cell.text for cell in row[: block.labels])))
                for reason in filter(None, dict.fromkeys(cell.reason for cell in row)):
                    columns = [name for name, cell in zip(block.columns, row, strict=True) if cell.reason == reason]
                    found[section.title, reason][f"{label} ({', '.join(columns)})"] = None
    more = {key: [f"and {len(names) - MAX_NAMED} more"] * (len(names) > MAX_NAMED) for key, names in found.items()}
    return [(key[0], "; ".join([*list(names)[:MAX_NAMED], *more[key]]), key[1]) for key, names in found.items()]

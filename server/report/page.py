"""Write `report.html`, `figures/` and `tables/`."""

import base64
from pathlib import Path

from common.errors import UserError
from common.pages import page_template
from common.stats.classification import DRAWS, METRICS
from common.storage import read_json, write_text
from common.tasks.exclusions import exclusions_in_words
from server.report import figures, tables
from server.report.incidents import incident_rows

TITLES = {"epe": "Extraprostatic extension (EPE)", "svi": "Seminal vesicle invasion (SVI)"}


def write_report(folder: Path) -> Path:
    if not (folder / "results.json").is_file():
        raise UserError(f"{folder} has no results.json; give the folder of a finished run.")
    results = read_json(folder / "results.json")
    # A figure can be lifted out of the report, so it carries the label itself.
    label = " (synthetic data)" if results["synthetic_sites"] else ""
    images: dict[str, dict[str, str]] = {}
    results["tasks"] = {key: task for key, task in results["tasks"].items() if key in TITLES}
    for key, task in results["tasks"].items():
        drawn = {
            "roc": figures.roc_curves(task, f"{key.upper()}: ROC by site{label}"),
            "learning": figures.learning_curves(task, f"{key.upper()}: learning curves{label}"),
        }
        images[key] = {}
        for name, svg in drawn.items():
            if svg:
                write_text(folder / "figures" / f"{key}_{name}.svg", svg)
                images[key][name] = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
        write_text(folder / "tables" / f"{key}_performance.csv", tables.performance_csv(task))
        write_text(folder / "tables" / f"{key}_rounds.csv", tables.rounds_csv(task))

    page = page_template("server.report", "report.html.j2", exclusions_in_words=exclusions_in_words).render(
        **results,
        missed=incident_rows(results["incidents"]),
        images=images,
        titles=TITLES,
        metrics=METRICS,
        draws=DRAWS,
    )
    write_text(folder / "report.html", page)
    return (folder / "report.html").absolute()

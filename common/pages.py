"""The pages and spreadsheets that we write. In both, text stays text."""

import csv
import io
from collections.abc import Iterable

import jinja2

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def page_template(package: str, name: str, **helpers: object) -> jinja2.Template:
    """Every value is escaped, and a name that is not given is an error."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals.update(helpers)
    return environment.get_template(name)


def as_csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()

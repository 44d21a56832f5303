"""`predictions.csv` and `predictions.json`, which hold the latest call's rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from client.predict.folders import CSV_TABLE, JSON_TABLE
from common.errors import UserError
from common.pages import as_csv_text
from common.storage import read_json, write_json, write_text

Row = Mapping[str, Any]


def with_same_columns(rows: Sequence[Row]) -> list[Row]:
    """In the order of the fullest row, with None for what a row lacks."""
    columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    return [{name: row.get(name) for name in columns} for row in rows]


def write_tables(out: Path, rows: Sequence[Row]) -> None:
    """The rows must have the same columns."""
    write_json(out / JSON_TABLE, {"patients": rows})
    write_text(out / CSV_TABLE, _as_csv(rows))


def withdraw_tables(out: Path) -> None:
    """Delete an earlier call's, so that they cannot pass for this one's. A CSV that has been edited since stays."""
    try:
        rows = read_json(out / JSON_TABLE)["patients"]
    except (OSError, UserError, KeyError):
        return
    if (out / CSV_TABLE).is_file() and (out / CSV_TABLE).read_bytes() == _as_csv(rows).encode():
        (out / CSV_TABLE).unlink()
    (out / JSON_TABLE).unlink(missing_ok=True)


def _as_csv(rows: Sequence[Row]) -> str:
    cells = ([_cell(value) for value in row.values()] for row in rows)
    return as_csv_text([list(rows[0]), *cells])


def _cell(value: object) -> object:
    if isinstance(value, list):
        return "; ".join(value)
    return int(value) if isinstance(value, bool) else value

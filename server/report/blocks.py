"""What a report is made of, and how its numbers are written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from common.clinical.variables import MODEL_TITLES, variable
from common.stats.site_counts import Headcount

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

Json = Mapping[str, Any]
Rows = list[list["Cell | str"]]
MINUS, DASH = "\N{MINUS SIGN}", "\N{EN DASH}"
GROUP_NAMES = {"held_out": "held-out sites", "test": "test patients", "everyone": "all eligible patients"}
SAMPLE_NAMES = {
    "unseen": "patients that the models never saw",
    "in_sample": "training and validation patients (in-sample)",
    "everyone": "all eligible patients",
    "training": "training patients",
}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    aside: str = ""  # in small print
    numbers: Mapping[str, float] = field(default_factory=dict)  # for CSV, by the ending of their column's name
    reason: str | None = None  # why there is no figure


@dataclass(frozen=True)
class Table:
    name: str  # of its file
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    note: str = ""
    labels: int = 1  # how many columns name a row

    @property
    def cells(self) -> list[list[Cell]]:
        return [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in self.rows]


@dataclass(frozen=True)
class Figure:
    name: str  # of its file
    caption: str
    draw: Callable[[], "Canvas"]
    wide: bool = False


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Gap:
    """Something that was asked for, outside any table, and is withheld or undefined."""

    what: str
    reason: str


@dataclass(frozen=True)
class Headline:
    """A sentence of the summary. Lower ranks come first."""

    rank: int
    text: str


Block = Table | Figure | Text | Gap | Headline
Blocks = Iterator[Block]


def is_missing(found: Json | None) -> bool:
    return found is None or bool(found.get("reason"))


def number(value: float, digits: int = 2) -> str:
    if abs(value) >= 1e5 or (0 < abs(value) < 10**-digits / 2 and digits > 3):
        return f"{value:.1e}".replace("-", MINUS)
    return f"{value:z.{digits}f}".replace("-", MINUS)


def missing(found: Json | None, digits: int = 2, scale: float = 1) -> Cell:
    if found is None:
        return Cell()
    if (found.get("at_least", 0), found.get("at_most", 1)) != (0, 1):
        low, high = (number(found[key] * scale, digits) for key in ("at_least", "at_most"))
        return Cell(aside=f"between {low} and {high}", reason=found["reason"])
    return Cell(aside=found["reason"].partition(":")[0], reason=found["reason"])


def estimate(found: Json | None, digits: int = 2, scale: float = 1) -> Cell:
    """`scale` holds for the CSV file too, whose column has the same heading."""
    if found is None or is_missing(found):
        return missing(found, digits, scale)
    numbers = {ending: found[key] * scale for ending, key in (("", "value"), (" low", "low"), (" high", "high"))}
    value, low, high = (number(each, digits) for each in numbers.values())
    limits = f"{low} to {high}" if MINUS in low else f"{low}{DASH}{high}"
    return Cell(value, f"({limits})", numbers)


def in_words(found: Json, digits: int = 2) -> str:
    cell = estimate(found, digits)
    return f"{cell.text} {cell.aside}".strip()


def p_value(found: Json | None) -> Cell:
    if found is None or is_missing(found) or found["p"] is None:
        return missing(found) if is_missing(found) else Cell()
    p = found["p"]
    return Cell("<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}", numbers={"": p})


def p_in_words(found: Json) -> str:
    text = p_value(found).text
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def difference(found: Json, digits: int = 3) -> list[Cell]:
    return [missing(found), Cell()] if is_missing(found) else [estimate(found["difference"], digits), p_value(found)]


def plain(value: float | None, digits: int = 2) -> Cell:
    return Cell() if value is None else Cell(number(value, digits), numbers={"": value})


def count(value: int | None, rounded: bool = False) -> Cell:
    """A rounded one is text in the CSV file too, so that nobody takes it for exact."""
    if value is None:
        return Cell()
    return Cell(f"~{value:,}" if value else "few or none") if rounded else Cell(f"{value:,}", numbers={"": value})


def headcount(found: Json) -> Cell:
    return Cell(str(Headcount(**found))) if found["rounded"] else count(found["patients"])


def title(name: str) -> str:
    return variable(name).title


def model_title(key: str) -> str:
    return MODEL_TITLES.get(key, key)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def parts_of(result: Json) -> list[Json]:
    """Of an analysis that is repeated over samples and subgroups."""
    return [result, *result.get("parts", ())]


def part_name(part: Json) -> str:
    return str(part["subgroup"] or "All")

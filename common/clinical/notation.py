"""Numbers and dates. A table's other cells, or the site's config, settle what one cell leaves open."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Literal

DecimalMark = Literal[".", ","]
DateOrder = Literal["day_first", "month_first"]

NUMBER = re.compile(
    r"(?P<bound>[<>]=?|[≤≥])?\s*(?P<digits>[-+]?[\d.,]*\d(?:e[-+]?\d{1,2})?)\s*\+?\s*(?:ng/ml|[uμ]g/l)?"
)
MAY_BE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
GROUPED = {".": r"[-+]?\d{1,3}(,\d{3})+(\.\d+)?", ",": r"[-+]?\d{1,3}(\.\d{3})+(,\d+)?"}
SHORT_DATE = re.compile(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)")
YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")
TIME_OF_DAY = re.compile(r"[ t]\d\d?:\d\d.*")
NAMED_MONTHS = [f"{order} {year}" for order in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")]
EXCEL_EPOCH = date(1899, 12, 30)


class Ambiguous(Exception):
    """Its text names the setting that settles it."""


@dataclass(frozen=True)
class Notation:
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None

    def completed_by(self, numbers: Iterable[str], dates: Iterable[str]) -> "Notation":
        """Fill in what the cells themselves show, if they agree."""
        digits = (found["digits"] for cell in numbers if (found := NUMBER.fullmatch(cell.casefold())))
        marks = {mark for text in digits if (mark := _evident_mark(text))}
        short = (found for cell in dates if (found := SHORT_DATE.fullmatch(TIME_OF_DAY.sub("", cell.casefold()))))
        orders = {order for found in short if (order := _evident_order(found))}
        return Notation(
            self.decimal_mark or (marks.pop() if len(marks) == 1 else None),
            self.date_order or (orders.pop() if len(orders) == 1 else None),
        )

    def number(self, cell: str, counts: bool = False) -> tuple[Decimal, str]:
        """The value, and "<" or ">" if it is only a bound. With `counts`, 1.234 is as doubtful as 1,234 always is."""
        text = unicodedata.normalize("NFKC", cell).casefold().replace("\N{MINUS SIGN}", "-")
        found = NUMBER.fullmatch(re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", text))  # 1 234 and 1'234 are thousands.
        if not found:
            raise ValueError("a number")
        digits = found["digits"]
        mark = _evident_mark(digits) or self.decimal_mark
        if mark is None and (doubt := MAY_BE_GROUPED.fullmatch(digits)) and (counts or doubt[1] == ","):
            raise Ambiguous('it may hold thousands or decimals; set decimal_mark = "." or "," in [data]')
        if re.fullmatch(GROUPED[mark or "."], digits):
            digits = digits.replace("." if mark == "," else ",", "")
        try:
            value = Decimal(digits.replace(",", "."))
        except ArithmeticError:
            raise ValueError("a number") from None
        return value, {"≤": "<", "≥": ">"}.get(found["bound"], (found["bound"] or "")[:1])

    def day(self, cell: str) -> date:
        text = TIME_OF_DAY.sub("", cell.casefold())
        try:
            if found := YEAR_FIRST.fullmatch(text):
                return date(*map(int, filter(None, found.groups())))
            if re.fullmatch(r"[2-6]\d{4}(\.\d+)?", text):  # A spreadsheet's own count of days.
                return EXCEL_EPOCH + timedelta(int(text[:5]))
            if found := SHORT_DATE.fullmatch(text):
                order = self.date_order or _evident_order(found)
                if order is None and int(found[1]) != int(found[2]):
                    raise Ambiguous(
                        'it may be day or month first; set date_order = "day_first" or "month_first" in [data]'
                    )
                form = ("%d %m" if order == "day_first" else "%m %d") + (" %Y" if len(found[3]) == 4 else " %y")
                return datetime.strptime(" ".join(found.groups()), form).date()
        except ValueError:
            raise ValueError(
                "a real date" + (f" with the {self.date_order[:-6]} first" if self.date_order else "")
            ) from None
        for form in NAMED_MONTHS:
            try:
                return datetime.strptime(re.sub(r"[-/., ]+", " ", text), form).date()
            except ValueError:
                continue
        raise ValueError("a date such as 2020-04-23")


def _evident_mark(digits: str) -> DecimalMark | None:
    marks = re.findall(r"[.,]", digits)
    if not marks or MAY_BE_GROUPED.fullmatch(digits):
        return None
    last_is_decimal = marks.count(marks[-1]) == 1
    return "." if (marks[-1] == ".") == last_is_decimal else ","


def _evident_order(found: re.Match[str]) -> DateOrder | None:
    return "day_first" if int(found[1]) > 12 else "month_first" if int(found[2]) > 12 else None

"""What a site's config says about its tables."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, model_validator

from common.clinical.columns import COLUMNS, ON_REQUEST
from common.clinical.notation import DateOrder, DecimalMark, Notation
from common.clinical.variables import VARIABLES
from common.settings import Name, Settings, require_known


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text)]  # TOML's true and 3 are as good as "true" and "3".


def _has_our_meaning(name: str) -> bool:
    """A site may supply a plain number such as log_psa itself, but not a variable whose levels we define."""
    return name in VARIABLES and bool(VARIABLES[name].levels)


class Layout(Settings):
    covariates: tuple[Name, ...] = ()
    columns: dict[str, str] = Field(default_factory=dict)  # the table's header for our name; "" for none
    codes: dict[str, dict[str, Text]] = Field(default_factory=dict)  # by our column, our word for the table's
    constants: dict[str, Text] = Field(default_factory=dict)  # what holds for every patient
    sheets: tuple[Text, ...] = ()  # of a workbook; otherwise the first visible one with patients
    number_rows: StrictBool = False  # for a table with no column of IDs
    skip_rows: Annotated[StrictInt, Field(ge=0)] = 0  # under the header
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal_mark, self.date_order)

    @model_validator(mode="after")
    def _known_columns(self) -> Self:
        if taken := [name for name in self.covariates if name in COLUMNS or _has_our_meaning(name)]:
            raise ValueError(f"{taken[0]!r} is one of our own names; take it out of covariates")
        known = (*COLUMNS, *ON_REQUEST, *self.covariates)
        require_known("column name", [*self.columns, *self.codes, *self.constants], known)
        if self.number_rows and "patient" in self.columns:
            raise ValueError("number_rows is for a table with no column of IDs; take out either it or patient")
        if "patient" in self.constants or "patient" in self.codes or self.columns.get("patient") == "":
            raise ValueError("patient IDs must come from a column, as they are; with no such column, set number_rows")
        return self

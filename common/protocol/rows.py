"""Patients as columns of numbers, and the fixed ways in which a question may pick and group them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from common.clinical.patient import Split
from common.clinical.variables import FOLDS, variable
from common.imaging.separable import Floats
from common.settings import Frozen

Counts = NDArray[np.int64]
Mask = NDArray[np.bool_]
UNKNOWN = -1  # the level of a missing value


@dataclass(frozen=True)
class Rows:
    """Some of a site's patients. A missing value is NaN."""

    column: Callable[[str], Floats]  # for all of the site's patients
    index: NDArray[np.intp]

    def __getitem__(self, name: str) -> Floats:
        return self.column(name)[self.index]

    def __len__(self) -> int:
        return len(self.index)

    def where(self, chosen: Any) -> "Rows":
        return Rows(self.column, self.index[chosen])

    def matrix(self, names: Sequence[str]) -> Floats:
        """A row for each name."""
        return np.array([self[name] for name in names]).reshape(len(names), len(self))

    def counts(self, factors: Sequence["Factor"]) -> Counts:
        """The patients in each cell of the factors' crossing."""
        shape = [factor.size for factor in factors]
        cells = np.zeros(len(self), np.int64)
        for factor in factors:
            cells = cells * factor.size + factor.codes(self)
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)


class Factor(Frozen):
    """A variable cut into groups. Group k is above edge k - 1, up to and including edge k.

    With `minus`, what is cut is the variable's difference from another, or with `unsigned` the size of that.
    """

    variable: str
    edges: tuple[float, ...] = ()
    minus: str | None = None
    unsigned: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_stored_model(cls, fields: Any) -> Any:
        """Models of the first release also hold a grid, which their predictions never used."""
        if isinstance(fields, dict) and "grid" in fields:
            return {"variable": fields.get("variable"), "edges": fields.get("edges")}
        return fields

    @classmethod
    def of(cls, name: str, with_unknown: bool = False) -> "Factor":
        """A group for each level, perhaps after one for missing values."""
        first = UNKNOWN if with_unknown else 0
        return cls(variable=name, edges=tuple(range(first, len(variable(name).levels) - 1)))

    @classmethod
    def binary(cls, name: str) -> "Factor":
        """For an outcome, which may be a site's own column of zeros and ones."""
        return cls(variable=name, edges=(0,))

    @classmethod
    def shift(cls, first: str, second: str) -> "Factor":
        """Those whom `second` puts lower than `first` does, those it leaves, and those it puts higher."""
        return cls(variable=second, minus=first, edges=(-1e-300, 0))

    @classmethod
    def errors(cls, call: str, label: str) -> "Factor":
        """Those who are called rightly, and those who are not."""
        return cls(variable=call, minus=label, unsigned=True, edges=(0,))

    @property
    def size(self) -> int:
        return len(self.edges) + 1

    @property
    def has_levels(self) -> bool:
        """Otherwise it cuts time, a score or another number."""
        if self.minus:
            return self == Factor.shift(self.minus, self.variable) or self.edges == (0,)
        return bool(variable(self.variable).levels) or self.edges == (0,)

    def cut_at(self, edges: Iterable[float]) -> "Factor":
        return self.model_copy(update={"edges": tuple(map(float, edges))})

    def codes(self, rows: Rows) -> Counts:
        values = rows[self.variable]
        if self.minus:
            values = values - rows[self.minus]
        if self.unsigned:
            values = np.abs(values)
        return np.searchsorted(self.edges, np.where(np.isnan(values), UNKNOWN, values))

    def subgroups(self, with_unknown: bool = False) -> list["Subgroup"]:
        """For a variable with levels."""
        lasts = [*map(int, self.edges), len(variable(self.variable).levels) - 1]
        firsts = [UNKNOWN if with_unknown else 0, *(last + 1 for last in lasts[:-1])]
        return [Subgroup(variable=self.variable, first=a, last=b) for a, b in zip(firsts, lasts, strict=True)]

    @property
    def names(self) -> list[str]:
        return [subgroup.name for subgroup in self.subgroups()]


class Subgroup(Frozen):
    """Neighbouring levels of one variable."""

    variable: str
    first: int
    last: int

    @model_validator(mode="after")
    def _levels_exist(self) -> Self:
        if not UNKNOWN <= self.first <= self.last < len(variable(self.variable).levels) > 0:
            raise ValueError(f"{self.variable} has no such levels")
        return self

    @property
    def name(self) -> str:
        about = variable(self.variable)
        levels = about.levels[max(self.first, 0) : self.last + 1]
        named = f"{levels[0]} to {levels[-1]}" if len(levels) > 2 and not about.nominal else " or ".join(levels)
        if about.spans and 1 < len(levels) < len(about.levels):
            named = about.spans[(len(levels) - 2) * (len(about.levels) - 1) + max(self.first, 0)]
        return named if self.first != UNKNOWN else f"{named} or unknown".removeprefix(" or ")

    @property
    def title(self) -> str:
        return f"{variable(self.variable).title}: {self.name}"

    @property
    def has_every_level(self) -> bool:
        return self.first <= 0 and self.last == len(variable(self.variable).levels) - 1

    def holds(self, rows: Rows) -> Mask:
        levels = np.nan_to_num(rows[self.variable], nan=UNKNOWN)
        return (self.first <= levels) & (levels <= self.last)


class Who(Frozen):
    """The patients that a question is about."""

    splits: tuple[Split, ...]
    within: Subgroup | None = None
    known: tuple[str, ...] = ()  # Only complete cases of these.
    without_fold: Subgroup | None = None
    # A checkpoint is known by its question's repr, so these stay out of that.
    and_within: Subgroup | None = Field(None, repr=False)
    # The last two are patients whom the plug-in cannot use. They are in no split, and have only `exclusion`.
    standing: Literal["usable", "ineligible", "unusable"] = Field("usable", repr=False)

    @model_validator(mode="after")
    def _only_a_fold(self) -> Self:
        if self.without_fold and self.without_fold.variable not in FOLDS:
            raise ValueError(f"{self.without_fold.variable} is no fold")
        return self

    def without(self, fold: Subgroup | None) -> "Who":
        return self.model_copy(update={"without_fold": fold})

    def knowing(self, *names: str) -> "Who":
        return self.model_copy(update={"known": tuple(sorted({*self.known, *names}))})

    def inside(self, subgroup: Subgroup) -> "Who":
        assert self.and_within is None
        return self.model_copy(update={"and_within" if self.within else "within": subgroup})

    @property
    def undivided(self) -> "Who":
        """Without its subgroups and folds."""
        return Who(splits=self.splits, known=self.known, standing=self.standing)

    def admits(self, rows: Rows) -> Mask:
        """Splits aside."""
        chosen = ~np.isnan(rows.matrix(self.known)).any(axis=0)
        for subgroup in filter(None, (self.within, self.and_within)):
            chosen &= subgroup.holds(rows)
        if self.without_fold:
            chosen &= ~self.without_fold.holds(rows)
        return np.asarray(chosen)


EVERYONE = Who(splits=("train", "validation", "test", "held_out"))
UNSEEN = Who(splits=("test", "held_out"))
IN_SAMPLE = Who(splits=("train", "validation"))
TRAINING = Who(splits=("train",))
VALIDATION = Who(splits=("validation",))
THIRD = Factor.of("third")  # the folds of a task's cross-validation
# Those on which a model is scored.
GROUPS = {"test": Who(splits=("test",)), "held_out": Who(splits=("held_out",))}


def split_into(values: NDArray[Any], shapes: Sequence[int | tuple[int, ...]]) -> list[NDArray[Any]]:
    """A sum's vector, cut into arrays of these shapes."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    return [part.reshape(shape) for part, shape in zip(np.split(values, ends[:-1]), shapes, strict=True)]

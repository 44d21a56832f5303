"""Everything that crosses the network."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from common.protocol.study import Study
from common.settings import Frozen
from common.storage import Arrays

PROTOCOL_VERSION = 1


@dataclass(frozen=True)
class Packet:
    """A `Request` or a `Reply` as JSON, with the arrays that it refers to."""

    header: str
    arrays: Arrays = field(default_factory=dict)


class Item(Frozen):
    """One question: the name of a type that the plug-in has installed at the site, and its fields."""

    plugin: str
    question: str
    fields: dict[str, Any]
    attachment: str | None = None  # the digest that names an array of the packet


class Request(Frozen):
    protocol: int = PROTOCOL_VERSION
    run: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    study: Study
    # "open" begins or resumes a run, and "close" lets a site delete its working files.
    action: Literal["open", "ask", "close"]
    items: tuple[Item, ...] = ()


class Collected(Frozen):
    kind: Literal["collected"] = "collected"
    fields: dict[str, Any]


class Summed(Frozen):
    """The packet holds the vectors of item `i` as "`i`.statistics" and "`i`.update"."""

    kind: Literal["summed"] = "summed"
    patients: int


class Withheld(Frozen):
    kind: Literal["withheld"] = "withheld"
    cause: Literal["no_patients", "few_patients", "few_in_class", "small_cell"]
    min_patients: int

    @property
    def reason(self) -> str:
        return {
            "no_patients": "undefined: there are no such patients",
            "few_patients": f"withheld: fewer than {self.min_patients} patients",
            "few_in_class": f"withheld: fewer than {self.min_patients} positive or negative patients",
            "small_cell": f"withheld: a cell has fewer than {self.min_patients} patients",
        }[self.cause]


Released = Annotated[Collected | Summed | Withheld, Field(discriminator="kind")]
Failure = Literal["bad_request", "data_changed", "out_of_range", "needs_admin", "crashed"]


class Reply(Frozen):
    """One item for each of the request's, or a failure. What went wrong in detail stays at the site."""

    synthetic: bool
    items: tuple[Released, ...] = ()
    failure: Failure | None = None

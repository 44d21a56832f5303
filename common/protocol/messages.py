"""Everything that crosses the network. The descriptions of replies become the privacy officer's table."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from common.disclosure.sizes import Cause, reason_for
from common.keys import Hex256, PublicKeys
from common.protocol.link import PROTOCOL_VERSION
from common.protocol.selection import Selection
from common.protocol.study import Study
from common.settings import Count, Frozen, Name
from common.storage import Arrays, digest

Hex128 = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


@dataclass(frozen=True)
class Packet:
    """A `Request` or a `Reply` as JSON, with the arrays that it refers to."""

    header: str
    arrays: Arrays = field(default_factory=dict)
    _digests: dict[str, str] = field(default_factory=dict)

    @property
    def digests(self) -> dict[str, str]:
        """Of each array. Hashing a model is a good part of a round, so it is done once."""
        if not self._digests:
            self._digests.update({name: digest(a.dtype.name, a.shape, a) for name, a in self.arrays.items()})
        return self._digests

    def with_header(self, header: str) -> "Packet":
        return replace(self, header=header)

    def statement(self, site: str, message_id: str) -> str:
        """What a site signs: that this is its reply to that message."""
        return f"reply {digest(site, message_id, self.header, self.digests)}"


class Roster(Frozen):
    """The sites of one attempt at a sum."""

    sites: tuple[Name, ...]
    patients: Count  # at all of them together; for a pooled sum, what its tally showed each group to have at least
    nonce: Hex128  # new for each attempt, and with it every mask


class Item(Frozen):
    """One question: the name of a type that the plug-in has installed at the site, and its fields.

    A sum takes up to three steps. Sites "count" their patients, which settles the roster. They "answer".
    Under a quorum they then "unmask", once shown the receipts of the whole roster.

    For a pooled sum, sites only say whether they have such patients ("probe"). If three or more do, they add up a
    masked "tally" of its groups before they "answer". Probing any other question shows whether it would be answered.
    """

    plugin: str
    question: str
    fields: dict[str, Any]
    attachment: str | None = None  # the digest that names an array of the packet
    step: Literal["count", "probe", "tally", "answer", "unmask"] = "answer"
    roster: Roster | None = None
    receipts: dict[Name, str] = Field(default_factory=dict)
    # For a pooled sum: those of its patients that the run's register grants, and whether its tables may be exact.
    selection: Selection | None = None
    exact_tables: bool = True

    @property
    def subject(self) -> str:
        """Names what is asked, whoever is asked and however often."""
        return digest(self.model_dump_json(include={"plugin", "question", "fields", "attachment"}))

    def context(self, run: str) -> str:
        """Names this attempt at a sum. Its masks and receipts are good for no other."""
        return digest(run, self.subject, self.step == "tally", self.model_dump_json(include={"roster"}))


Action = Literal["open", "ask", "close"]


class Request(Frozen):
    protocol: int = PROTOCOL_VERSION
    run: Hex128
    study: Study
    # "open" begins or resumes a run, and "close" lets a site delete its working files.
    action: Action
    items: tuple[Item, ...] = ()
    keys: dict[Name, PublicKeys] = Field(default_factory=dict)  # of the study's sites
    joined: tuple[Name, ...] = ()  # the sites that have opened this run before, and so must know it
    await_approval: bool = False  # The coordinator knows that approval is lacking: reply once it is given.


class Collected(Frozen):
    """The answer to a question that is asked in the clear."""

    kind: Literal["collected"] = "collected"
    fields: dict[str, Any] = Field(description="the question's answer")


class Counted(Frozen):
    """That the site will take part in a sum."""

    kind: Literal["counted"] = "counted"
    patients: Count = Field(description="how many patients its term will cover")
    set_aside: bool = Field(False, description="whether the site set some patients aside")


class Present(Frozen):
    """That the site has patients for a pooled sum, or that it would answer a question."""

    kind: Literal["present"] = "present"


class Summed(Frozen):
    """The site's term of a sum, as two vectors of integers."""

    kind: Literal["summed"] = "summed"
    receipt: str | None = Field(None, description="under a quorum, a signature that tells peers it has replied")
    rounded: bool = Field(False, description="whether the site rounded this table")
    set_aside: bool = Field(False, description="whether the site set some patients aside")


class Unmasked(Frozen):
    """Under a quorum, that the whole roster has replied."""

    kind: Literal["unmasked"] = "unmasked"
    seed: Hex256 | None = Field(description="the seed of its self-mask, or none if it gave one to another roster")


class Withheld(Frozen):
    """That a question is about too few patients."""

    kind: Literal["withheld"] = "withheld"
    cause: Cause = Field(description="which rule")
    min_patients: int = Field(description="the site's setting")

    @property
    def reason(self) -> str:
        return reason_for(self.cause, self.min_patients)


Released = Collected | Counted | Present | Summed | Unmasked | Withheld
Failure = Literal[
    "not_approved",
    "declined",
    "not_allowed",
    "needs_privacy",
    "budget_spent",
    "peer_key_changed",
    "unsafe_sum",
    "bad_request",
    "data_changed",
    "state_lost",
    "unreviewed",
    "out_of_range",
    "out_of_memory",
    "out_of_disk",
    "needs_admin",
    "crashed",
]


class Refused(Exception):
    """Raised at a site to end a request with this failure. `why` is for the site's own log, and does not leave."""

    def __init__(self, failure: Failure, why: str | None = None) -> None:
        self.failure = failure
        self.why = why


class LogHead(Frozen):
    """An entry of a site's audit log."""

    number: Count
    hash: Hex256
    previous: Hex256


class Spent(Frozen):
    """Epsilon at the study's delta."""

    run: float
    total: float  # over all studies with differential privacy


class Reply(Frozen):
    """The envelope of every reply."""

    synthetic: bool = Field(description="whether the site's patients are made up")
    min_patients: Count = Field(description="the site's setting")
    items: tuple[Annotated[Released, Field(discriminator="kind")], ...] = Field((), description="the replies below")
    failure: Failure | None = Field(None, description="one fixed word in their place")
    spent: Spent | None = Field(None, description="under differential privacy, the epsilon spent")
    log: LogHead | None = Field(None, description="the number and hashes of its entry in the audit log")

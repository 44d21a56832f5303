"""One item of a trip: the sites that it goes to, what counts as a good reply, and what is kept of them."""

import uuid
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from common.disclosure.merging import Merged
from common.disclosure.sizes import Cause
from common.imaging.separable import Floats
from common.protocol.encoding import Encoded, decode
from common.protocol.masking import MIN_ROSTER
from common.protocol.messages import Collected, Counted, Item, Present, Released, Roster, Summed, Unmasked, Withheld
from common.protocol.plugin import Ask
from common.protocol.questions import CollectQuestion, SumQuestion
from common.protocol.study import Study
from common.storage import Arrays
from server.troubles import Rejected, Trouble

CanSpare = Callable[[Collection[str]], bool]
T = TypeVar("T")
Errands = Generator[list["Errand"], list[Any], T]


def item_for(ask: Ask, attachment: str | None = None) -> Item:
    fields = ask.question.model_dump(mode="json")
    return Item(plugin=ask.plugin, question=type(ask.question).__name__, fields=fields, attachment=attachment)


def rosters_of(sites: Sequence[str]) -> Sequence[Sequence[str]]:
    """Three or more sites mask their sum. Fewer answer one by one."""
    return [sites] if len(sites) >= MIN_ROSTER else [[site] for site in sites]


def quorum_rule(study: Study, sites: Collection[str], applies: bool = True) -> CanSpare:
    """Whether a question that was put to `sites` has enough answers without some of them."""
    training = set(sites).intersection(study.train_sites)
    if study.quorum is None or not applies:
        return lambda missing: set(sites).isdisjoint(missing)
    spare = max(len(training) - study.quorum, 0)
    return lambda missing: len(training.intersection(missing)) <= spare


class Errand:
    def __init__(self, ask: Ask, item: Item, sites: Sequence[str], can_spare: CanSpare) -> None:
        self.ask = ask
        self.item = item
        self.sites = sites
        self.can_spare = can_spare
        self.released: dict[str, Any] = {}
        self.withheld: dict[str, str] = {}
        self.causes: dict[str, Cause] = {}  # of what was withheld
        self.missed: dict[str, Trouble] = {}
        self.set_aside: list[str] = []  # the sites that set some patients aside

    @property
    def reply_bytes(self) -> int:
        return 0

    def check(self, reply: Released, arrays: Arrays) -> None:
        """Raise `Rejected` for a bad reply. No errand of a trip takes anything from a site until all have checked."""
        if not isinstance(reply, Withheld) and not self._fits(reply):
            raise Rejected("malformed")

    def add(self, site: str, reply: Any, arrays: Arrays) -> None:
        if isinstance(reply, Withheld):
            self.withheld[site] = reply.reason
            self.causes[site] = reply.cause
            return
        self.released[site] = self._kept(reply)
        if isinstance(reply, Counted | Summed) and reply.set_aside:
            self.set_aside.append(site)

    def _fits(self, reply: Released) -> bool:
        raise NotImplementedError

    def _kept(self, reply: Any) -> Any:
        raise NotImplementedError


class Collecting(Errand):
    def _fits(self, reply: Released) -> bool:
        assert isinstance(self.ask.question, CollectQuestion)
        try:
            return isinstance(reply, Collected) and bool(self.ask.question.answer_type.model_validate(reply.fields))
        except ValidationError:
            return False

    def _kept(self, reply: Collected) -> dict[str, Any]:
        return reply.fields


class Merging(Errand):
    def _fits(self, reply: Released) -> bool:
        try:
            return isinstance(reply, Collected) and bool(self._kept(reply))
        except ValidationError:
            return False

    def _kept(self, reply: Collected) -> Merged:
        return Merged.model_validate(reply.fields)


class Counting(Errand):
    def _fits(self, reply: Released) -> bool:
        return isinstance(reply, Counted)

    def _kept(self, reply: Counted) -> int:
        return reply.patients


class Probing(Errand):
    def _fits(self, reply: Released) -> bool:
        return isinstance(reply, Present)

    def _kept(self, reply: Present) -> None:
        return None


class Adding(Errand):
    """Keeps only the running total, and each site's receipt."""

    def __init__(
        self, ask: Ask, item: Item, sites: Iterable[str], patients: int, lengths: tuple[int, int], can_spare: CanSpare
    ) -> None:
        roster = Roster(sites=tuple(sites), patients=patients, nonce=uuid.uuid4().hex)
        super().__init__(ask, item.model_copy(update={"roster": roster}), roster.sites, can_spare)
        self.limit = ask.question.update_limit if isinstance(ask.question, SumQuestion) else None
        self.rounded = False  # whether a site rounded its table
        self.total = Encoded.zeros(*lengths, self.limit)

    @classmethod
    def counted(cls, ask: Ask, item: Item, patients: Mapping[str, int], can_spare: CanSpare) -> "Adding":
        assert isinstance(ask.question, SumQuestion)
        return cls(ask, item, patients, sum(patients.values()), ask.question.lengths, can_spare)

    def decoded(self, share: float = 1.0) -> tuple[Floats, Floats]:
        return decode(self.total, share, self.limit)

    @property
    def reply_bytes(self) -> int:
        return self.total.statistics.nbytes + self.total.update.nbytes

    def check(self, reply: Released, arrays: Arrays) -> None:
        if not isinstance(reply, Summed):
            raise Rejected("withdrew" if isinstance(reply, Withheld) else "malformed")
        if _forms(arrays) != _forms(vars(self.total)):
            raise Rejected("wrong_shape")

    def add(self, site: str, reply: Any, arrays: Arrays) -> None:
        super().add(site, reply, arrays)
        if isinstance(reply, Summed):
            self.total.add(Encoded(**arrays))
            self.rounded |= reply.rounded

    def _kept(self, reply: Summed) -> str:
        return reply.receipt or ""


class AddingInTheClear(Adding):
    """No mask has to cancel, so a site may withhold its term."""

    def check(self, reply: Released, arrays: Arrays) -> None:
        if not isinstance(reply, Withheld):
            super().check(reply, arrays)


class Unmasking(Errand):
    def _fits(self, reply: Released) -> bool:
        return isinstance(reply, Unmasked)

    def _kept(self, reply: Unmasked) -> str | None:
        return reply.seed


def _forms(arrays: Arrays) -> dict[str, Any]:
    return {name: (array.dtype, array.shape) for name, array in arrays.items()}

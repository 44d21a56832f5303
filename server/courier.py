"""One trip to the sites and back: who is waited for, who is asked again, and when to go on without them."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from common.console import say
from common.errors import UserError
from common.keys import PublicKeys
from common.pacing import back_off, poll_pause
from common.protocol.messages import Packet
from server.troubles import AWAITED, FATAL, Absence, Rejected, Trouble, in_words

# A site is late after this long, plus this many times what it should take.
GRACE_SECONDS = 60
SLACK = 3
LONGEST_RETRY_SECONDS = 120
LOOK_SECONDS = 0.1


class Exchange(Protocol):
    public_keys: Callable[[], dict[str, PublicKeys]]

    def send(self, packets: Mapping[str, Packet]) -> None: ...
    def receive(self) -> Iterator[tuple[str, Packet | None]]: ...
    def withdraw(self, sites: Collection[str]) -> None: ...


class Lookout:
    """What a run knows besides the replies. In a simulation every site is there and nobody watches."""

    # Whether a site that failed may yet be mended while the run waits.
    waits = False

    def absences(self) -> Mapping[str, Absence]:
        return {}

    def is_working(self, site: str) -> bool:
        return False

    def waiting_for(self, sites: Mapping[str, Trouble | None]) -> None:
        """Called all through a wait. It may raise to end the run."""


@dataclass(frozen=True)
class Trip:
    packets: Mapping[str, Packet]
    accept: Callable[[str, Packet], None]  # may raise `Rejected`
    again: Callable[[str, Trouble], Packet]  # the packet for a site that is asked again
    can_spare: Callable[[Collection[str]], bool]
    expected_seconds: Mapping[str, float] = field(default_factory=dict)
    # A survey finds problems out rather than waiting for them to be mended; a "quick" one waits for nothing.
    survey: bool = False
    quick: bool = False


@dataclass
class _Wait:
    trouble: Trouble | None = None
    failures: int = 0
    retry_at: float | None = None


class Courier:
    def __init__(self, exchange: Exchange, lookout: Lookout, deadline_seconds: float | None) -> None:
        self.exchange = exchange
        self.lookout = lookout
        self._deadline_seconds = deadline_seconds
        self._said: dict[str, Trouble] = {}

    def travel(self, trip: Trip, on_rejected: Callable[[str, Trouble], None]) -> dict[str, Trouble]:
        """Returns the sites that did not answer. Unless `trip` can spare them, nothing more could be done."""
        began = stirred = time.monotonic()
        waits = {site: _Wait() for site in trip.packets}
        quorum_seconds, next_look = None, 0.0
        self.exchange.send(trip.packets)
        while True:
            for site, packet in self.exchange.receive():
                stirred, next_look = time.monotonic(), 0.0
                try:
                    if packet is None:
                        raise Rejected("unsigned")
                    trip.accept(site, packet)
                    del waits[site]
                    self._said.pop(site, None)
                except Rejected as rejected:
                    self._reject(site, rejected.trouble, waits[site], trip)
                    on_rejected(site, rejected.trouble)
            now = time.monotonic()
            if now >= next_look:
                next_look = now + LOOK_SECONDS
                spare = trip.can_spare(waits)
                quorum_seconds = quorum_seconds or (now - began if spare else None)
                troubles = self._troubles(trip, waits, now - began, quorum_seconds or 0)
                self.lookout.waiting_for(troubles)
                known = {site: trouble for site, trouble in troubles.items() if trouble}
                if len(known) == len(waits) and (spare or self._is_hopeless(trip, known)):
                    self.exchange.withdraw(waits)
                    return known
                self._announce(trip, known)
                self._ask_again(trip, waits, now)
            time.sleep(poll_pause(now - stirred))

    def _reject(self, site: str, trouble: Trouble, wait: _Wait, trip: Trip) -> None:
        if trouble in FATAL and not trip.survey:
            raise UserError(in_words(site, trouble))
        wait.trouble, wait.failures = trouble, wait.failures + 1
        wait.retry_at = time.monotonic() + back_off(wait.failures, 1, LONGEST_RETRY_SECONDS)

    def _troubles(
        self, trip: Trip, waits: Mapping[str, _Wait], waited: float, quorum_seconds: float
    ) -> dict[str, Trouble | None]:
        """`None` for a site that is at work and on time."""
        absences = self.lookout.absences()

        def lateness(site: str) -> Trouble | None:
            # How long preprocessing takes is not known, so a survey has only the study's own deadline.
            should_take = float("inf") if trip.survey else max(trip.expected_seconds.get(site, 0), quorum_seconds)
            return "late" if waited > (self._deadline_seconds or GRACE_SECONDS + SLACK * should_take) else None

        for site, wait in waits.items():
            # A site that was asked to reply once it has approval shows that it has by getting to work.
            if wait.trouble == "not_approved" and wait.retry_at is None and self.lookout.is_working(site):
                wait.trouble = None
        return {site: absences.get(site) or wait.trouble or lateness(site) for site, wait in waits.items()}

    def _is_hopeless(self, trip: Trip, troubles: Mapping[str, Trouble]) -> bool:
        if not self.lookout.waits or (trip.quick and "late" not in troubles.values()):
            return True
        if trip.survey:
            return any(trouble not in AWAITED for trouble in troubles.values())
        return len(troubles) == len(trip.packets) and set(troubles.values()) == {"out_of_range"}

    def _announce(self, trip: Trip, troubles: Mapping[str, Trouble]) -> None:
        for site, trouble in troubles.items():
            if self._said.get(site) != trouble:
                self._said[site] = trouble
                stance = "The quorum can go on without a site" if trip.can_spare(troubles) else "Waiting"
                say(f"{stance}: {in_words(site, trouble)}")

    def _ask_again(self, trip: Trip, waits: Mapping[str, _Wait], now: float) -> None:
        for site, wait in waits.items():
            if wait.trouble and wait.retry_at and now >= wait.retry_at and (not trip.survey or wait.trouble in AWAITED):
                wait.retry_at = None
                self.exchange.send({site: trip.again(site, wait.trouble)})

"""Turns errands into requests, and checks the replies before any errand takes them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from common.errors import UserError
from common.keys import PublicKeys
from common.protocol.link import MAX_ARRAY_BYTES
from common.protocol.messages import Action, Packet, Reply, Request
from common.protocol.study import Study
from common.storage import Arrays
from server.courier import Courier, Trip
from server.errands import Errand, quorum_rule
from server.log_heads import LogHeads
from server.run_store import RunStore
from server.troubles import Rejected, Trouble, in_words


class KeyChanged(Exception):
    """Masks that were made with the old key would not cancel, so what is under way must be begun again."""


@dataclass
class Messenger:
    study: Study
    store: RunStore
    courier: Courier
    log_heads: LogHeads
    dry_run: bool = False
    round_seconds: dict[str, Mapping[str, float]] = field(default_factory=dict)  # by plug-in and site
    _keys: dict[str, PublicKeys] = field(default_factory=dict)

    def tell(self, action: Action, sites: Sequence[str]) -> dict[str, Trouble]:
        """Open or close the run. Returns the sites that did not answer."""
        errands: dict[str, tuple[Errand, ...]] = dict.fromkeys(sites, ())
        return self._travel(action, errands, {}, survey=action == "open")

    def run_errands(self, errands: Sequence[Errand], arrays: Arrays, survey: bool = False) -> dict[str, Trouble]:
        """One request for each site. Outside a survey, it is an error if a site that is needed cannot answer."""
        by_site = {site: mine for site in self.study.sites if (mine := tuple(e for e in errands if site in e.sites))}
        missed = self._travel("ask", by_site, arrays, survey)
        for site, trouble in missed.items():
            for errand in by_site[site]:
                errand.missed[site] = trouble
        return missed

    def _travel(
        self, action: Action, by_site: Mapping[str, tuple[Errand, ...]], arrays: Arrays, survey: bool
    ) -> dict[str, Trouble]:
        errands = {errand for mine in by_site.values() for errand in mine}
        rules = [errand.can_spare for errand in errands] or [quorum_rule(self.study, by_site)]

        def can_spare(missing: Collection[str]) -> bool:
            return not missing or all(rule(missing) for rule in rules)

        def note(site: str, trouble: Trouble, outcome: str = "rejected") -> None:
            if not survey:
                for errand in by_site[site]:
                    self.store.note_incident(site, trouble, outcome, errand.ask)

        packets = {mine: self._packet(action, mine, arrays) for mine in set(by_site.values())}
        trip = Trip(
            packets={site: packets[mine] for site, mine in by_site.items()},
            accept=lambda site, packet: self._accept(site, by_site[site], packet),
            again=lambda site, trouble: self._packet(action, by_site[site], arrays, trouble == "not_approved"),
            can_spare=can_spare,
            expected_seconds={site: sum(s.get(site, 0) for s in self.round_seconds.values()) for site in by_site},
            survey=survey,
            quick=self.dry_run,
        )
        missed = self.courier.travel(trip, on_rejected=note)
        if not (survey or can_spare(missed)):
            raise UserError("\n".join(in_words(site, trouble) for site, trouble in missed.items()))
        for site, trouble in missed.items():
            note(site, trouble, "missed")
        return missed

    def _packet(
        self, action: Action, errands: Sequence[Errand], arrays: Arrays, await_approval: bool = False
    ) -> Packet:
        items = tuple(errand.item for errand in errands)
        attached = {
            item.attachment: arrays[item.attachment] for item in items if item.attachment and item.step == "answer"
        }
        size = max(sum(array.nbytes for array in attached.values()), sum(errand.reply_bytes for errand in errands))
        if size > MAX_ARRAY_BYTES:
            raise UserError(
                f"A round of this study would be {size / 1e6:,.0f} MB, and the limit is "
                f"{MAX_ARRAY_BYTES / 1e6:,.0f} MB. Use a smaller model, or run the tasks as separate studies."
            )
        request = Request(
            run=self.store.run_id,
            study=self.study,
            action=action,
            items=items,
            keys=self._current_keys(),
            joined=tuple(self.store.sites),
            await_approval=await_approval,
        )
        return Packet(request.model_dump_json(), attached)

    def _current_keys(self) -> dict[str, PublicKeys]:
        known = self.courier.exchange.public_keys()
        keys = {site: known[site] for site in self.study.sites if site in known}
        changed = [site for site in keys if self._keys.get(site, keys[site]) != keys[site]]
        self._keys |= keys
        if changed:
            raise KeyChanged(f"{' and '.join(changed)} enrolled again with a new key")
        return keys

    def _accept(self, site: str, errands: Sequence[Errand], packet: Packet) -> None:
        try:
            reply = Reply.model_validate_json(packet.header)
        except ValidationError:
            raise Rejected("malformed") from None
        if not self.log_heads.follows(site, reply.log):
            self.store.note_incident(site, "log_rewritten", "noted")
        if reply.failure:
            raise Rejected(reply.failure)
        if len(reply.items) != len(errands):
            raise Rejected("malformed")
        parts = [
            {name.removeprefix(f"{index}."): a for name, a in packet.arrays.items() if name.startswith(f"{index}.")}
            for index in range(len(errands))
        ]
        for errand, item, arrays in zip(errands, reply.items, parts, strict=True):
            errand.check(item, arrays)
        self.store.note_site(site, reply)
        for errand, item, arrays in zip(errands, reply.items, parts, strict=True):
            errand.add(site, item, arrays)

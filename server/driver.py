"""Runs a study's plug-ins: batches their questions into rounds, journals the answers, and replays them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from common.errors import UserError
from common.protocol.messages import Failure, Packet, Reply, Request
from common.protocol.plugin import Ask, Run, together
from common.protocol.study import Study
from common.storage import Arrays, digest
from server.run_store import RunStore
from server.tally import Tally

Exchange = Callable[[Mapping[str, Packet]], Iterator[tuple[str, Packet]]]

FAILURES: dict[Failure, str] = {
    "bad_request": "did not understand the request. Install the same version of ProstaFed on both sides.",
    "data_changed": "has other patients, labels or scans than when this run began. "
    "Put them back to resume it, or choose another --out for a new run.",
    "out_of_range": "got values that are not finite or far too large: training diverged. "
    "Lower learning_rate and choose another --out.",
    "needs_admin": "has a problem with its data or its machine. Its admin can see what; then run this again.",
    "crashed": "met an unexpected error. Its admin can see what; then run this again.",
}


class Driver:
    def __init__(self, study: Study, study_folder: Path, store: RunStore, exchange: Exchange) -> None:
        self._study = study
        self._study_folder = study_folder
        self._store = store
        self._exchange = exchange

    def run(self) -> dict[str, Any]:
        """The content of `results.json`."""
        study = self._study
        opened = self._tell_all("open")
        synthetic = [site for site in study.sites if opened[site].synthetic]
        conversations = [
            plugin.run(Run(study, key, self._study_folder, self._store.folder, bool(synthetic)))
            for key, plugin in study.plugins.items()
        ]
        with closing(together(*conversations)) as conversation:
            try:
                asks = next(conversation)
                while True:
                    asks = conversation.send(self._round(asks))
            except StopIteration as end:
                results = dict(zip(study.plugins, end.value, strict=True))
        self._tell_all("close")
        return {
            "study": study.model_dump(mode="json"),
            "synthetic_sites": synthetic,
            "tasks": {key: result.model_dump(mode="json") for key, result in results.items()},
        }

    def _round(self, asks: Sequence[Ask]) -> list[Any]:
        attached = {id(ask.attachment): ask.attachment for ask in asks if ask.attachment is not None}
        names = {key: digest(array) for key, array in attached.items()}
        arrays = {names[key]: array for key, array in attached.items()}
        tallies = [Tally(ask, names.get(id(ask.attachment))) for ask in asks]
        pending = []
        for tally in tallies:
            if saved := self._store.recall(tally.key):
                tally.restore(saved)
            elif tally.ask.sites:
                pending.append(tally)

        by_site = {site: tuple(t for t in pending if site in t.ask.sites) for site in self._study.sites}
        packets = {group: self._packet("ask", group, arrays) for group in by_site.values() if group}
        for site, reply, sent in self._send({site: packets[group] for site, group in by_site.items() if group}):
            for index, (tally, item) in enumerate(zip(by_site[site], reply.items, strict=True)):
                tally.add(site, item, sent, index)
        for tally in pending:
            if tally.journalled:
                self._store.record(tally.key, tally.saved())
        return [tally.outcome() for tally in tallies]

    def _tell_all(self, action: Literal["open", "close"]) -> dict[str, Reply]:
        packets = dict.fromkeys(self._study.sites, self._packet(action, (), {}))
        return {site: reply for site, reply, _ in self._send(packets)}

    def _packet(self, action: Literal["open", "ask", "close"], tallies: Sequence[Tally], arrays: Arrays) -> Packet:
        items = tuple(tally.item for tally in tallies)
        request = Request(run=self._store.run_id, study=self._study, action=action, items=items)
        return Packet(request.model_dump_json(), {i.attachment: arrays[i.attachment] for i in items if i.attachment})

    def _send(self, packets: Mapping[str, Packet]) -> Iterator[tuple[str, Reply, Arrays]]:
        for site, packet in self._exchange(packets):
            reply = Reply.model_validate_json(packet.header)
            if reply.failure:
                raise UserError(f"{site} {FAILURES[reply.failure]}")
            yield site, reply, packet.arrays

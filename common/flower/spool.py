"""Messages on their way between a run and the link, as files in the coordinator's home.

The two processes share nothing else: there is no local port to guard, the link holds no model in memory,
and its death loses no message. Nothing is flushed to disk, since a run that resumes asks again.
"""

import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from flwr.app import Message
from flwr.proto.message_pb2 import Message as Head

from common.flower.records import join, split, to_content
from common.flower.site_grid import SiteGrid
from common.keys import PublicKeys
from common.protocol.messages import Packet

Box = Literal["requests", "replies"]


@dataclass(frozen=True)
class Letter:
    """A message's head is in the file `path`, and its arrays in `tail`. `message_id` is the request's."""

    site: str
    message_id: str
    path: Path
    tail: Path


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for part in ("requests", "replies", "tails", "withdrawn"):
            (folder / part).mkdir(parents=True, exist_ok=True)

    def new_tail(self) -> Path:
        return self._folder / "tails" / uuid.uuid4().hex

    def put(self, box: Box, site: str, message_id: str, head: bytes, tail: Path) -> Letter:
        draft = self.new_tail()
        draft.write_bytes(head)
        return Letter(site, message_id, draft.replace(self._folder / box / f"{site}.{message_id}.{tail.name}"), tail)

    def letters(self, box: Box) -> list[Letter]:
        names = ((name, *name.split(".")) for name in os.listdir(self._folder / box))  # noqa: PTH208
        return [Letter(s, m, self._folder / box / name, self._folder / "tails" / t) for name, s, m, t in names]

    def withdraw(self, letter: Letter) -> None:
        (self._folder / "withdrawn" / letter.site).write_text(letter.message_id)
        letter.path.unlink(missing_ok=True)

    def is_withdrawn(self, site: str, message_id: str) -> bool:
        path = self._folder / "withdrawn" / site
        return path.exists() and path.read_text() == message_id

    def clear(self) -> None:
        for part in ("requests", "replies", "tails"):
            for path in (self._folder / part).iterdir():
                path.unlink(missing_ok=True)


class SpoolGrid(SiteGrid):
    """The `Grid` of a real federation."""

    def __init__(self, spool: Spool, public_keys: Callable[[], dict[str, PublicKeys]]) -> None:
        self._spool = spool
        self._public_keys = public_keys
        self._sent: dict[str, tuple[Letter, Message]] = {}

    def public_keys(self) -> dict[str, PublicKeys]:
        return self._public_keys()

    def post(self, site: str, message: Message) -> None:
        head, parts = split(message)
        tail = next((letter.tail for letter, sent in self._sent.values() if sent.content is message.content), None)
        if tail is None:
            with (tail := self._spool.new_tail()).open("wb") as file:
                file.writelines(parts)
        letter = self._spool.put("requests", site, message.metadata.message_id, head.SerializeToString(), tail)
        self._sent[letter.message_id] = letter, message

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        wanted = set(message_ids)
        for letter in self._spool.letters("replies"):
            reply = self._read(letter) if letter.message_id in wanted else None
            letter.path.unlink()
            letter.tail.unlink(missing_ok=True)
            if reply:
                wanted.remove(letter.message_id)
                self._forget(letter.message_id)
                yield reply

    def withdraw(self, message_id: str) -> None:
        self._spool.withdraw(self._sent[message_id][0])
        self._forget(message_id)

    def _read(self, letter: Letter) -> Message:
        try:
            # Mapped, since reading would first have the system clear as much memory again.
            tail = np.memmap(letter.tail, mode="r") if letter.tail.stat().st_size else np.empty(0, np.uint8)
            return join(Head.FromString(letter.path.read_bytes()), tail)
        except ValueError:
            return Message(to_content(Packet("")), reply_to=self._sent[letter.message_id][1])  # Signed by nobody.

    def _forget(self, message_id: str) -> None:
        letter = self._sent.pop(message_id)[0]
        letter.path.unlink(missing_ok=True)
        if all(other.tail != letter.tail for other, _ in self._sent.values()):
            letter.tail.unlink()

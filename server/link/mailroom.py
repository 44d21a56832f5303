"""The link's view of the spool: which request waits for which site."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from common.flower.spool import Letter, Spool
from common.locks import is_held
from common.pacing import poll_pause
from server.home import Home


class Mailroom:
    def __init__(self, home: Home) -> None:
        self.spool = Spool(home.spool)
        self._run = home.run
        self._waiting: dict[str, Letter] = {}
        self._arrival = asyncio.Event()
        self._stirred = 0.0

    async def watch(self) -> None:
        while True:
            letters = self.spool.letters("requests")
            if {letter.message_id for letter in letters} != {letter.message_id for letter in self._waiting.values()}:
                self._waiting, self._stirred = {letter.site: letter for letter in letters}, time.monotonic()
                self._arrival.set()
                self._arrival.clear()
            await asyncio.sleep(poll_pause(time.monotonic() - self._stirred))

    async def next_for(self, site: str, seconds: float) -> Letter | None:
        """A request stays until it is answered, so a site that restarts simply gets it again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while site not in self._waiting:
                    await self._arrival.wait()
        letter = self._waiting.get(site)
        if letter and not is_held(self._run):  # The run was killed, and nobody would read the reply.
            self.forget(letter)
            letter.tail.unlink(missing_ok=True)
            return None
        return letter

    def awaiting(self, site: str, message_id: str) -> Letter | None:
        return next((x for x in self.spool.letters("requests") if (x.site, x.message_id) == (site, message_id)), None)

    def deliver(self, request: Letter, head: bytes, tail: Path) -> None:
        self.spool.put("replies", request.site, request.message_id, head, tail)
        self.forget(request)

    def forget(self, letter: Letter) -> None:
        letter.path.unlink(missing_ok=True)
        self._waiting.pop(letter.site, None)
        self._stirred = time.monotonic()

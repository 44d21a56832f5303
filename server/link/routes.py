"""All that the public port offers: enrolment, and four calls of Flower's Fleet API."""

import asyncio
import importlib.metadata
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from typing import BinaryIO

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from common.flower import fleet
from common.protocol import link
from common.protocol.link import Enrolment, Refusal
from server.link.guard import MAX_SMALL_BODY_BYTES, Guard, caller_of, stated_size
from server.link.mailroom import Mailroom
from server.link.presence import RETURN_SECONDS, Contact, Presence
from server.members import Members, Turned

CHUNK_BYTES = 2**18
STALL_SECONDS = 60
STATUSES: dict[Refusal, int] = {
    "malformed": 400,
    "other_version": 400,
    "unknown_key": 401,
    "clock": 401,
    "displaced": 409,
    "too_large": 413,
    "too_fast": 429,
}


class Routes:
    """An ASGI app."""

    def __init__(self, members: Members, presence: Presence, mailroom: Mailroom) -> None:
        self._members, self._presence, self._mailroom = members, presence, mailroom
        self._guard = Guard(members, presence)
        self._headers = {
            "content-type": fleet.MEDIA_TYPE,
            link.PROTOCOL_HEADER: str(link.PROTOCOL_VERSION),
            link.VERSION_HEADER: importlib.metadata.version("prostafed"),
        }
        self._fleet: dict[str, Callable[[Request, str], Awaitable[Response]]] = {
            fleet.ACTIVATE: self._activate,
            fleet.HEARTBEAT: self._heartbeat,
            fleet.PULL: self._pull,
            fleet.PUSH: self._push,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._route(Request(scope, receive))
        except Turned as turned:
            refusal = {link.REFUSAL_HEADER: turned.refusal, "connection": "close"}
            response = Response(None, STATUSES.get(turned.refusal, 403), refusal)
        except asyncio.CancelledError:  # The link is stopping.
            response = Response(None, 503, {"connection": "close"})
        except (ClientDisconnect, TimeoutError):
            response = Response(None, 408, {"connection": "close"})
        response.headers.update(self._headers)
        await response(scope, receive, send)

    async def _route(self, request: Request) -> Response:
        path = request.scope["path"] if request.method == "POST" else None
        if path != link.ENROL and path not in self._fleet:
            self._guard.count_stranger(request)
            return Response(None, 404, {"connection": "close"})
        most = link.MAX_HEAD_BYTES + link.MAX_ARRAY_BYTES if path == fleet.PUSH else MAX_SMALL_BODY_BYTES
        stated_size(request, "content-length", most)
        if path == link.ENROL:
            return await self._enrol(request)
        site = self._guard.admit_site(request)
        contact, session = self._presence[site], request.headers.get(link.SESSION_HEADER, "")
        if path == fleet.ACTIVATE or contact.session is None:
            contact.session = session
        if contact.session != session:
            raise Turned("displaced")
        contact.hear("working" if path in (fleet.HEARTBEAT, fleet.PUSH) else "online")
        return await self._fleet[path](request, site)

    async def _enrol(self, request: Request) -> Response:
        key = self._guard.admit_stranger(request)
        try:
            enrolment = Enrolment.model_validate_json(b"".join([chunk async for chunk in _chunks(request)]))
        except ValueError:
            raise Turned("malformed") from None
        if enrolment.keys.signing != key:
            raise Turned("malformed")
        if enrolment.token is None:
            self._guard.admit_site(request)
        else:
            self._members.enrol(enrolment, caller_of(request))
        return Response()

    async def _activate(self, request: Request, site: str) -> Response:
        return Response(fleet.activated_body(site))

    async def _heartbeat(self, request: Request, site: str) -> Response:
        withdrawn = self._mailroom.spool.is_withdrawn(site, request.headers.get(link.WORK_HEADER, ""))
        return Response(fleet.heartbeat_body(carry_on=not withdrawn))

    async def _pull(self, request: Request, site: str) -> Response:
        """Held open until there is work, so that a round starts at once and an idle site costs nothing."""
        async for _ in _chunks(request):
            pass
        contact, end = self._presence[site], time.monotonic() + link.HOLD_POLL_SECONDS
        session = contact.session
        while time.monotonic() < end:
            letter = await self._mailroom.next_for(site, seconds=1)
            if contact.session != session or self._members.all()[site].revoked:
                break
            if await request.is_disconnected():
                contact.hear(seconds=RETURN_SECONDS)
                break
            if letter:
                try:
                    head, tail = fleet.pulled_body(letter.path.read_bytes()), letter.tail.open("rb")
                except FileNotFoundError:  # It was withdrawn just now.
                    self._mailroom.forget(letter)
                    continue
                size = len(head) + os.fstat(tail.fileno()).st_size
                headers = {"content-length": str(size), link.HEAD_BYTES_HEADER: str(len(head))}
                return StreamingResponse(_sending(head, tail, contact), headers=headers)
            contact.hear()
        return Response()

    async def _push(self, request: Request, site: str) -> Response:
        contact, size = self._presence[site], int(request.headers.get("content-length", 0))
        stated = link.HEAD_BYTES_HEADER if link.HEAD_BYTES_HEADER in request.headers else "content-length"
        head_bytes = stated_size(request, stated, min(size, link.MAX_HEAD_BYTES))
        contact.upload = upload = object()
        chunks, received = _chunks(request), bytearray()
        while len(received) < head_bytes:
            received += await anext(chunks)
        try:
            pushed = fleet.Pushed.read(bytes(received[:head_bytes]))
        except ValueError:
            raise Turned("malformed") from None
        if not pushed.is_from(site):
            raise Turned("other_site")
        tail = self._mailroom.spool.new_tail()
        with ExitStack() as undo:
            undo.callback(tail.unlink, missing_ok=True)
            with tail.open("wb") as file:
                file.write(received[head_bytes:])
                async for chunk in chunks:
                    if contact.upload is not upload:
                        raise TimeoutError
                    contact.hear()
                    file.write(chunk)
            # A reply to a request that is no longer waiting, or that was never this site's, is dropped.
            if tail.exists() and (letter := self._mailroom.awaiting(site, pushed.reply_to)):
                self._mailroom.deliver(letter, pushed.head, tail)
                undo.pop_all()
        return Response()


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    while True:
        async with asyncio.timeout(STALL_SECONDS):
            chunk = await anext(stream, b"")
        if not chunk:
            return
        yield chunk


async def _sending(head: bytes, tail: BinaryIO, contact: Contact) -> AsyncIterator[bytes]:
    with tail:
        yield head
        while chunk := tail.read(CHUNK_BYTES):
            contact.hear()
            yield chunk

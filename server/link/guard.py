"""What every call on the public port passes before its body is read: authentication, and limits on size and rate."""

import asyncio
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from starlette.requests import Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from common.flower.fleet import Credentials
from common.protocol import link
from server.link.presence import Presence
from server.members import Members, Turned

MAX_HEADER_BYTES = 16_384
HEADER_SECONDS = 20
MAX_SMALL_BODY_BYTES = 16_384
MAX_CALLERS = 10_000
REFUSED_SECONDS = 60  # how long a site is shown as refused; longer than it pauses between tries


class RateLimit:
    """A token bucket for each caller."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second, self._burst = per_second, burst
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, caller: str) -> None:
        now = time.monotonic()
        tokens, then = self._buckets.pop(caller, (self._burst, now))
        tokens = min(tokens + (now - then) * self._per_second, self._burst)
        self._buckets[caller] = tokens - (tokens >= 1), now
        if len(self._buckets) > MAX_CALLERS:
            del self._buckets[next(iter(self._buckets))]
        if tokens < 1:
            raise Turned("too_fast")


class Guard:
    def __init__(self, members: Members, presence: Presence) -> None:
        self._members = members
        self._presence = presence
        # Sites have limits of their own, so a stranger behind the same address cannot lock them out.
        self._sites = RateLimit(per_second=1000, burst=2000)
        self._strangers = RateLimit(per_second=5, burst=100)

    def admit_site(self, request: Request) -> str:
        """The name of the enrolled site that makes this call."""
        credentials = _credentials(request.headers)
        site = credentials and self._members.owner(credentials.public_key)
        if not (site and credentials and credentials.are_genuine()):
            self.count_stranger(request)
            raise Turned("unknown_key")
        self._sites.take(site)
        if self._members.all()[site].revoked:
            raise Turned("revoked")
        contact = self._presence[site]
        contact.version = ascii(request.headers.get(link.VERSION_HEADER, "")[:40])[1:-1]
        try:
            _require_compatible(request.headers, credentials)
        except Turned as turned:
            contact.hear("clock" if turned.refusal == "clock" else "other_version", REFUSED_SECONDS)
            raise
        return site

    def admit_stranger(self, request: Request) -> str:
        """The key that signed this call."""
        self.count_stranger(request)
        credentials = _credentials(request.headers)
        if not (credentials and credentials.are_genuine()):
            raise Turned("unknown_key")
        _require_compatible(request.headers, credentials)
        return credentials.public_key

    def count_stranger(self, request: Request) -> None:
        self._strangers.take(caller_of(request))


def caller_of(request: Request) -> str:
    return request.client.host if request.client else ""


def stated_size(request: Request, header: str, most: int) -> int:
    """A body must state its size, so that one over the limit is refused unread."""
    size = request.headers.get(header, "0")
    if "transfer-encoding" in request.headers or not (size.isascii() and size.isdigit()):
        raise Turned("malformed")
    if len(size) > len(str(most)) or int(size) > most:
        raise Turned("too_large")
    return int(size)


def _credentials(headers: Mapping[str, str]) -> Credentials | None:
    try:
        return Credentials.from_headers(headers)
    except (KeyError, ValueError):
        return None


def _require_compatible(headers: Mapping[str, str], credentials: Credentials) -> None:
    if headers.get(link.PROTOCOL_HEADER) != str(link.PROTOCOL_VERSION):
        raise Turned("other_version")
    try:
        skew = datetime.now(UTC) - datetime.fromisoformat(credentials.timestamp)
    except (ValueError, TypeError):
        raise Turned("malformed") from None
    if abs(skew.total_seconds()) > link.MAX_CLOCK_SKEW_SECONDS:
        raise Turned("clock")


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn itself lets a request's headers be endless, in both size and time."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_bytes: int | None = 0
        self._deadline = self.loop.call_later(HEADER_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._deadline.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        # The clock starts here and not at the next byte, which may be a blank line that begins no request.
        self._header_bytes = 0
        self._deadline = self.loop.call_later(HEADER_SECONDS + link.HOLD_POLL_SECONDS, self.transport.close)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

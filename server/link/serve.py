"""`server start`: the link and the dashboard, in one process."""

import asyncio
import ipaddress
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from common.console import say
from common.errors import UserError
from common.locks import holding
from common.memory import keep_freed_memory
from common.protocol.link import HOLD_POLL_SECONDS
from common.storage import read_json, write_json
from server import certificates
from server.dashboard.app import dashboard
from server.home import Home, stop_marker
from server.link.guard import BoundedProtocol
from server.link.mailroom import Mailroom
from server.link.presence import Presence
from server.link.routes import Routes
from server.members import Members

TICK_SECONDS = 0.25
RENEWAL_CHECK_SECONDS = 24 * 3600


def serve(home: Home, listen: str | None, dashboard_at: str | None) -> None:
    address = home.address
    with holding(home.link, busy=f"The link of {home.folder} is already running."):
        stop_marker(home.link).unlink(missing_ok=True)
        # A federation on one machine does not listen to the network.
        everywhere = address.host if _is_loopback(address.host) else ""
        public = _bind(*_host_and_port(listen, "--listen", everywhere)) if listen else _bind(everywhere, address.port)
        if dashboard_at:
            local = _bind(*_host_and_port(dashboard_at, "--dashboard", "127.0.0.1"))
        else:
            try:
                local = _bind("127.0.0.1", (public.getsockname()[1] + 1) % 65536)
            except UserError:
                local = _bind("127.0.0.1", 0)
        keep_freed_memory()
        link = Link(home)
        with asyncio.Runner(loop_factory=uvicorn.Config("").get_loop_factory()) as runner:
            runner.run(link.run(public, local))


class Link:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._members, self._presence, self._mailroom = Members(home), Presence(), Mailroom(home)
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.minimum_version = ssl.TLSVersion.TLSv1_3
        self._certificate_stamp = 0
        self._next_renewal = 0.0
        self._published: dict[str, Any] | None = None

    async def run(self, public: socket.socket, local: socket.socket) -> None:
        host, port = local.getsockname()[:2]
        # Beyond loopback the dashboard has TLS, and its address is its password.
        key = None if _is_loopback(host) else read_json(self._home.settings)["dashboard_key"]
        url = f"https://{self._home.address.host}:{port}/{key}/" if key else f"http://{_bracketed(host)}:{port}/"
        self._tick(url)
        say(f"Sites connect to {self._home.address}; listening on port {public.getsockname()[1]}.\nDashboard: {url}")
        tasks = [
            asyncio.create_task(work)
            for work in (
                _listen(Routes(self._members, self._presence, self._mailroom), public, self._tls),
                _listen(dashboard(self._home, key), local, self._tls if key else None),
                self._mailroom.watch(),
                self._keep_house(url),
            )
        ]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def _keep_house(self, url: str) -> None:
        while not stop_marker(self._home.link).exists():
            await asyncio.sleep(TICK_SECONDS)
            self._tick(url)

    def _tick(self, url: str) -> None:
        self._refresh_certificate()
        sites = {site: self._presence.of(site) for site in self._members.public_keys()}
        if sites != self._published:
            for site, now in sites.items():
                before = (self._published or {}).get(site, {}).get("state")
                if now["state"] not in (before, "connecting") and {now["state"], before} != {"online", "working"}:
                    say(f"{site}: {now['state'].replace('_', ' ')}")
            write_json(self._home.presence, {"sites": sites, "dashboard": url})
            self._published = sites

    def _refresh_certificate(self) -> None:
        if time.monotonic() >= self._next_renewal:
            self._next_renewal = time.monotonic() + RENEWAL_CHECK_SECONDS
            if warning := certificates.renew_if_due(self._home.folder, self._home.address.host):
                say(warning)
        file = certificates.certificate_file(self._home.folder)
        if (stamp := file.stat().st_mtime_ns) != self._certificate_stamp:
            self._tls.load_cert_chain(file)
            self._certificate_stamp = stamp


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """There is nothing to shut down gently: sites reconnect, and messages are on disk."""
        yield


async def _listen(app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
    config = uvicorn.Config(
        app,
        http=BoundedProtocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=HOLD_POLL_SECONDS,
        ssl_context_factory=(lambda config, default: tls) if tls else None,
    )
    await _Server(config).serve([listener])


def _bind(host: str, port: int) -> socket.socket:
    """An empty `host` is every interface."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0].lower()
        raise UserError(f"Cannot listen on {host or 'all interfaces'}, port {port}: {reason}.") from None


def _host_and_port(text: str, option: str, default_host: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//:{text}" if text.isdigit() else f"//{text}")
        if parts.port is not None:
            return parts.hostname or default_host, parts.port
    except ValueError:
        pass
    raise UserError(f"{option} takes PORT or HOST:PORT, not {text!r}.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host

"""The dashboard's pages. It only reads files, and has no route that changes anything."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from common.console import duration
from common.pages import page_template
from server.home import Home
from server.status import STATES, federation_status, waiting_in_words

NO_SCRIPTS = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
HEADERS = {"cache-control": "no-store", "referrer-policy": "no-referrer", "content-security-policy": NO_SCRIPTS}


def dashboard(home: Home, key: str | None) -> ASGIApp:
    """With a `key`, the pages are under /KEY/. Without one they answer only to loopback names."""
    helpers = {"duration": duration, "states": STATES, "waiting_in_words": waiting_in_words, "chart": chart}
    template = page_template("server.dashboard", "dashboard.html.j2", **helpers)

    def overview(request: Request) -> Response:
        nonce = secrets.token_hex(16)
        page = template.render(**federation_status(home), nonce=nonce)
        policy = f"{NO_SCRIPTS}; connect-src 'self'; script-src 'nonce-{nonce}'"
        return HTMLResponse(page, headers={**HEADERS, "content-security-policy": policy})

    def report(request: Request) -> Response:
        runs = (run for run in federation_status(home)["runs"] if run["id"] == request.path_params["run"])
        for path in (Path(run["folder"], "report.html") for run in runs):
            if path.is_file():
                return FileResponse(path, headers=HEADERS)
        return PlainTextResponse("There is no such report. The run's folder may have been moved.", 404)

    routes = [Route("/", overview), Route("/reports/{run}", report)]
    if key:
        return Starlette(routes=[Mount(f"/{key}", routes=routes)])
    # Another site's page could otherwise point its own name at 127.0.0.1 and read this one.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", "[::1]"])
    return Starlette(routes=routes, middleware=[hosts])


def chart(curves: Mapping[str, Sequence[float | None]], rounds: int) -> dict[str, Any] | None:
    """The top of the loss axis, and each curve's points as fractions of the plot's width and height."""
    known = {name: [(i, v) for i, v in enumerate(values) if v is not None] for name, values in curves.items()}
    top = max((value for points in known.values() for _, value in points), default=0)
    if not top:
        return None
    lines = {name: [(i / max(rounds - 1, 1), v / top) for i, v in points] for name, points in known.items()}
    return {"top": top, "lines": lines}

"""HTTPS calls to the link: outward only, to one address, through HTTPS_PROXY if there is one."""

import importlib.metadata
import ssl
import urllib.request
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import urllib3

from client.diagnosis import LinkError, explain_failure, explain_response
from common.flower.fleet import MEDIA_TYPE, Credentials
from common.flower.records import Bytes
from common.keys import SiteKeys
from common.protocol import link
from common.protocol.link import Address

TIMEOUT = urllib3.Timeout(connect=30, read=link.HOLD_POLL_SECONDS + 30)
CHUNK_BYTES = 2**18


@dataclass(frozen=True)
class Response:
    headers: Mapping[str, str]
    head: bytes
    tail: Bytes


def proxy_for(address: Address) -> urllib3.util.Url | None:
    proxy = urllib.request.getproxies().get("https")
    if not proxy or urllib.request.proxy_bypass(str(address)):
        return None
    try:
        return urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        raise LinkError("HTTPS_PROXY is not of the form http://HOST:PORT.") from None


class Connection:
    def __init__(self, address: Address, keys: SiteKeys) -> None:
        self.address = address
        self.proxy = proxy_for(address)
        self._keys = keys
        self._headers = {
            "content-type": MEDIA_TYPE,
            link.PROTOCOL_HEADER: str(link.PROTOCOL_VERSION),
            link.VERSION_HEADER: importlib.metadata.version("prostafed"),
            link.SESSION_HEADER: uuid.uuid4().hex,
        }
        tls = ssl.create_default_context(cadata=address.authorities)  # These alone, and none of the system's.
        tls.minimum_version = ssl.TLSVersion.TLSv1_3
        if self.proxy:
            login = urllib3.make_headers(proxy_basic_auth=unquote(self.proxy.auth)) if self.proxy.auth else None
            self._pool: urllib3.PoolManager = urllib3.ProxyManager(
                self.proxy.url, proxy_headers=login, ssl_context=tls, maxsize=2
            )
        else:
            self._pool = urllib3.PoolManager(ssl_context=tls, maxsize=2)

    def call(
        self, path: str, head: bytes, tail: Sequence[memoryview] = (), headers: Mapping[str, str] | None = None
    ) -> Response:
        sent = {
            **self._headers,
            **Credentials.fresh(self._keys).headers(),
            **(headers or {}),
            "content-length": str(len(head) + sum(map(len, tail))),
            link.HEAD_BYTES_HEADER: str(len(head)),
        }
        with self._explaining():
            response = self._pool.urlopen(
                "POST",
                f"https://{self.address}{path}",
                # In pieces, since the time-out holds for each write, and a model takes minutes on a slow line.
                body=[part[at : at + CHUNK_BYTES] for part in (head, *tail) for at in range(0, len(part), CHUNK_BYTES)],
                headers=sent,
                timeout=TIMEOUT,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                if response.status != 200 or link.PROTOCOL_HEADER not in response.headers:
                    raise explain_response(response.status, response.headers, self.address)
                return _read(response)
            finally:
                if not response.closed:
                    response.close()
                response.release_conn()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise explain_failure(error, self.address, self.proxy and self.proxy.netloc) from error


def _read(response: urllib3.BaseHTTPResponse) -> Response:
    total = int(response.headers.get("content-length", 0))
    head_bytes = int(response.headers.get(link.HEAD_BYTES_HEADER, total))
    if not (0 <= head_bytes <= link.MAX_HEAD_BYTES and 0 <= total - head_bytes <= link.MAX_ARRAY_BYTES):
        raise LinkError("The link sent a message over the size limit.")
    head, tail, done = response.read(head_bytes), np.empty(total - head_bytes, np.uint8), 0
    while chunk := response.read(CHUNK_BYTES):
        tail.data[done : done + len(chunk)] = chunk
        done += len(chunk)
    return Response(response.headers, head, tail[:done])

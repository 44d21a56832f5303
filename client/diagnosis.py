"""Why a call to the link failed, and what to do about it."""

import socket
import ssl
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from common.errors import UserError
from common.protocol import link
from common.protocol.link import Address, Refusal

# OpenSSL's codes for a certificate that it rejects.
WRONG_TIME = (9, 10)
WRONG_NAME = (62, 64)

NEW_INVITE = "Ask the coordinator for a new one (server invite), and pass it with --invite."
REFUSALS: dict[Refusal, str] = {
    "other_version": "The coordinator runs ProstaFed {version}, which speaks another protocol. Install that version.",
    "clock": "This machine's clock is {skew} the coordinator's. Set it right, by NTP if you can.",
    "unknown_key": f"The coordinator does not know this site's key, which came with an invite. {NEW_INVITE}",
    "revoked": f"The coordinator has revoked this site. Joining again takes an invite. {NEW_INVITE}",
    "invite_unknown": f"The coordinator does not know this invite; a newer one may have replaced it. {NEW_INVITE}",
    "invite_used": f"This invite has been used. If not by this site, tell the coordinator at once. {NEW_INVITE}",
    "invite_expired": f"This invite has expired. {NEW_INVITE}",
    "displaced": "Another client has connected with this site's key. Run only one, and do not copy its state folder.",
    "other_site": "The link refused a reply in another site's name.",
    "malformed": "The link did not understand this site. Install the coordinator's version of ProstaFed.",
    "too_large": "The link refused a message over its size limit.",
    "too_fast": "The link is getting too many calls from this address.",
}
FINAL = ("unknown_key", "revoked", "invite_unknown", "invite_used", "invite_expired", "displaced")


class LinkError(UserError):
    """`passing` is for what may well end by itself, and `final` for what never does."""

    def __init__(self, message: str, passing: bool = False, final: bool = False) -> None:
        super().__init__(message)
        self.passing = passing
        self.final = final


def clock_skew(headers: Mapping[str, str]) -> str:
    seconds = (datetime.now(UTC) - parsedate_to_datetime(headers["date"])).total_seconds()
    return f"{abs(seconds):,.0f} s {'ahead of' if seconds > 0 else 'behind'}"


def explain_response(status: int, headers: Mapping[str, str], address: Address) -> LinkError:
    refusal: Any = headers.get(link.REFUSAL_HEADER)
    if refusal not in REFUSALS:
        return LinkError(f"{address} answered with HTTP status {status}; tell the coordinator.", passing=status >= 500)
    message = REFUSALS[refusal].format(version=ascii(headers.get(link.VERSION_HEADER))[1:-1], skew=clock_skew(headers))
    return LinkError(message, passing=refusal == "too_fast", final=refusal in FINAL)


def explain_failure(error: BaseException, address: Address, proxy: str | None) -> LinkError:
    first_hop = f"the proxy {proxy}" if proxy else str(address)
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return LinkError(_certificate_problem(cause, address))
        if isinstance(cause, socket.gaierror):
            remedy = "Check HTTPS_PROXY." if proxy else "Check DNS, or set HTTPS_PROXY if this network needs a proxy."
            return LinkError(f"The name of {first_hop} does not resolve. {remedy}")
        if str(cause).startswith("Tunnel connection failed"):
            return LinkError(
                f"The proxy {proxy} did not connect to {address} ({str(cause).partition(': ')[2]!a}). Have that "
                "address allowed, or put the proxy's login in HTTPS_PROXY as http://USER:PASSWORD@HOST:PORT.",
                passing="failed: 5" in str(cause),
            )
        if isinstance(cause, ssl.SSLError) and "VERSION" in str(cause.reason):
            return LinkError(f"What answers at {address} does not speak TLS 1.3. Check the port, and any proxy.")
    reason = next((c.strerror for c in _causes(error) if isinstance(c, OSError) and c.strerror), "no answer")
    return LinkError(
        f"Cannot reach {first_hop} ({reason.lower()}). The link may be down, or a firewall may block that port.",
        passing=True,
    )


def _certificate_problem(error: ssl.SSLCertVerificationError, address: Address) -> str:
    if error.verify_code in WRONG_NAME:
        return (
            f"The certificate at {address} is for another host name than {address.host}. "
            "Check where that name leads, or ask the coordinator for a certificate that names it."
        )
    if error.verify_code in WRONG_TIME:
        return (
            f"The certificate at {address} is not valid at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. "
            "Set this machine's clock if that is not the time, or else ask the coordinator to run server renew."
        )
    return (
        f"The certificate at {address} is not this federation's. If a proxy or firewall inspects and re-signs TLS, "
        f"have {address.host} exempted. Otherwise another server is at that address; tell the coordinator."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__

"""`server init` and `server renew`."""

import ipaddress
import re
import secrets
from pathlib import Path

from common.console import say
from common.errors import UserError
from common.protocol.link import Address
from common.storage import SECRET, make_private, write_json, write_text
from server import certificates
from server.home import Home


def found(folder: Path, host: str, port: int, chain: Path | None, key: Path | None, root: Path | None) -> None:
    home, host = Home(folder), _checked_host(host)
    if home.settings.exists():
        raise UserError(
            f"{folder} already holds a federation, and a new one would lock its sites out; give another --home."
        )
    if folder.is_dir() and any(path.name not in ("ca.key", "ca.pem", "server.pem") for path in folder.iterdir()):
        raise UserError(f"{folder} holds other files; give --home a new or empty folder.")
    if not bool(chain) == bool(key) == bool(root):
        raise UserError("An institution's own certificate needs all of --cert, --key and --ca.")
    roots = certificates.roots_in(root) if root else ""
    own = certificates.checked_own_certificate(chain, key, host, roots) if chain and key else None
    make_private(folder)
    # Sites trust both, so that the link can always go back to a certificate of its own.
    address = Address(host=host, port=port, authorities=certificates.create_authority(folder) + roots)
    _install(home, host, own)
    write_json(home.settings, {"address": address.model_dump(), "dashboard_key": secrets.token_urlsafe(24)}, SECRET)
    home.log("founded", {"address": str(address)})
    say(f"Made a federation at {address} in {folder}. Keep that folder safe. Next: server invite NAME ...")


def renew(home: Home, chain: Path | None, key: Path | None) -> None:
    if bool(chain) != bool(key):
        raise UserError("Give both --cert and --key, or neither.")
    address = home.address
    own = certificates.checked_own_certificate(chain, key, address.host, address.authorities) if chain and key else None
    _install(home, address.host, own)
    until = f"{certificates.expiry(home.folder):%Y-%m-%d}"
    home.log("renewed", {"until": until})
    say(f"The link's certificate is valid until {until}. A running link takes it up, and sites need do nothing.")


def _install(home: Home, host: str, own: str | None) -> None:
    if own:
        write_text(certificates.certificate_file(home.folder), own, SECRET)
    else:
        certificates.issue_certificate(home.folder, host)


def _checked_host(host: str) -> str:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
        if not address.is_unspecified:
            return str(address)
    except ValueError:
        if re.fullmatch(r"(?=.{1,253}$)[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*", name := host.lower().removesuffix(".")):
            return name
    raise UserError(f"--host {host!r} must be the name or IP address by which sites reach this machine, with no port.")

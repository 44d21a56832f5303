"""`client ping`: test the way to the link, without spending an invite."""

from pathlib import Path

import typer

from client.config import SiteConfig
from client.connection import Connection
from client.diagnosis import clock_skew
from client.membership import Membership
from common.protocol.link import VERSION_HEADER
from common.storage import make_private


def ping(config: SiteConfig, invite_file: Path | None) -> None:
    make_private(config.state)
    membership = Membership.find(config, invite_file)
    connection = Connection(membership.address, membership.keys)
    typer.echo(f"Link     {membership.address}\nProxy    {connection.proxy.netloc if connection.proxy else 'none'}")
    headers = membership.present(connection, dry_run=True).headers
    typer.echo(
        "Name     resolves, and the port answers\n"
        "TLS      the certificate is the federation's\n"
        f"Version  compatible with the coordinator's {ascii(headers[VERSION_HEADER])[1:-1]}\n"
        f"Clock    {clock_skew(headers)} the coordinator's\n"
        + ("Invite   valid, and not spent by this test" if membership.token else "Key      enrolled")
    )

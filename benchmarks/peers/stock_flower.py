"""Time rounds with Flower's own launchers over TLS. Takes the arguments of flare.py."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import common.flower  # noqa: F401  (switches telemetry off, for the launchers too)
from server.certificates import create_authority, issue_certificate

PROJECT = """\
[project]
name = "rounds"
version = "1.0.0"
[tool.flwr.app]
publisher = "benchmark"
[tool.flwr.app.components]
serverapp = "flower_parts:server"
clientapp = "flower_parts:client"
[tool.flwr.app.config]
arguments = "{arguments}"
"""
CONNECTION = """\
[superlink]
default = "link"
[superlink.link]
address = "127.0.0.1:8000"
root-certificates = "{ca}"
"""

if __name__ == "__main__":
    result, sites = Path(sys.argv[1]), int(sys.argv[2])
    folder = result.parent
    ca, certificate = folder / "ca.pem", folder / "server.pem"
    create_authority(folder)
    issue_certificate(folder, "127.0.0.1")
    (folder / "app").mkdir()
    (folder / "app/pyproject.toml").write_text(PROJECT.format(arguments=" ".join(sys.argv[1:])))
    shutil.copy(Path(__file__).with_name("flower_parts.py"), folder / "app")
    (folder / "config.toml").write_text(CONNECTION.format(ca=ca))
    os.environ["FLWR_HOME"] = str(folder)
    tls = ["--ssl-certfile", certificate, "--ssl-keyfile", certificate, "--ssl-ca-certfile", ca]
    subprocess.Popen(["flower-superlink", *tls])
    time.sleep(10)
    for port in range(9100, 9100 + sites):
        link = ["--superlink", "127.0.0.1:8000", "--root-certificates", ca]
        subprocess.Popen(["flower-supernode", *link, "--port", str(port)])
    time.sleep(10)
    subprocess.run(["flwr", "run", folder / "app"], check=True)
    while not result.exists():
        time.sleep(1)

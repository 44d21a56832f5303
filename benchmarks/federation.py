"""A federation of real processes on loopback, driven through the commands that users run. The tests use it too."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PATIENCE_SECONDS = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=PATIENCE_SECONDS):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.05)
    return found


class Process(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as file:
            super().__init__(command, stdout=file, stderr=file, **{"stdin": subprocess.DEVNULL, **options})

    @property
    def text(self):
        return self.log.read_text()

    def says(self, words):
        wait_until(lambda: words in self.text or self.poll() is not None, lambda: f"{words!r} in:\n{self.text}")
        assert words in self.text, self.text
        return self

    def ends(self, status=0, seconds=PATIENCE_SECONDS):
        wait_until(lambda: self.poll() is not None, lambda: f"the end of:\n{self.text}", seconds)
        assert self.returncode == status and "Traceback" not in self.text, self.text
        return self.text

    def die(self):
        self.kill()
        self.wait()


class Federation:
    """Site configs are NAME.toml in `folder`. `launcher` is a module that installs a plug-in, then runs the command."""

    def __init__(self, folder, launcher=None, **environment):
        self.folder, self.port, self.launcher = Path(folder), free_port(), launcher
        self.home = self.folder / "federation"
        self.processes, self.clients, self.link = [], {}, None
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        # Sites share the cores here, so one that is idle must not spin.
        self.environment = {**inherited, "PYTHONPATH": str(CHECKOUT), "OMP_WAIT_POLICY": "passive", **environment}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.die()

    def spawn(self, program, *arguments, stdin=subprocess.DEVNULL, **environment):
        script = Path(sys.executable).with_name(program)
        start = [sys.executable, "-m", self.launcher, program] if self.launcher else [script]
        (self.folder / "logs").mkdir(exist_ok=True)
        log = self.folder / "logs" / f"{len(self.processes):03}-{program}-{arguments[0]}.log"
        command = [*start, *map(str, arguments)]
        self.processes.append(Process(command, log, cwd=self.folder, env=self.environment | environment, stdin=stdin))
        return self.processes[-1]

    def server(self, *arguments):
        return self.spawn("server", *arguments)

    def client(self, command, site, *arguments, **options):
        return self.spawn("client", command, "--site", f"{site}.toml", *arguments, **options)

    def found(self, sites, *link_options):
        """The coordinator's three commands."""
        self.server("init", "--host", "127.0.0.1", "--port", self.port).ends()
        self.server("invite", *sites).ends()
        return self.start_link(*link_options).says("Dashboard")

    def start_link(self, *options):
        self.link = self.server("start", *options)
        return self.link

    def start_site(self, site, **options):
        self.clients[site] = self.client("start", site, "--invite", f"{site}.invite", **options)
        return self.clients[site]

    def start_sites(self, sites, **options):
        for process in [self.start_site(site, **options) for site in sites]:
            process.says("waits for work")

    def status(self):
        return json.loads(self.server("status", "--json").ends())


def write_plain_sites(folder, sites, policy="require_approval = false"):
    """Sites of ten patients and no images."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "table.csv").write_text("patient,split,epe\n" + "".join(f"p{i},train,{i % 2}\n" for i in range(10)))
    for site in sites:
        config = f'name = "{site}"\nsynthetic = true\n[data]\ntable = "table.csv"\n[policy]\n{policy}\n'
        (folder / f"{site}.toml").write_text(config)

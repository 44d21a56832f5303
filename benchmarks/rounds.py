"""The time of a round with idle sites over TLS on loopback: ours, NVIDIA FLARE's and stock Flower's.

In a round every site is sent a vector and sends it back, and the coordinator adds the replies.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.federation import CHECKOUT, Federation, free_port, write_plain_sites
from benchmarks.relay import Relay

SIZES = [0, 8_815_121]  # float32 values; the second is the EPE network
WARM_UP = 2
# The peers listen on every interface, so they get a network of their own. Their processes end with the namespace.
ALONE = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
ALONE += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def ours(folder, count, rounds, delay_seconds=0.0, **environment):
    sites = [f"site{number}" for number in range(count)]
    write_plain_sites(folder, sites)
    study = f'name = "echo"\ntrain_sites = {sites}\n[[task]]\nkind = "echo"\nrounds = {rounds}\nsizes = {SIZES}\n'
    (folder / "study.toml").write_text(study)
    with ExitStack() as stack:
        federation = stack.enter_context(Federation(folder, "benchmarks.echo", **environment))
        port = free_port() if delay_seconds else federation.port
        if delay_seconds:
            stack.enter_context(Relay(federation.port, port, delay_seconds / 2))
        federation.found(sites, "--listen", port)
        federation.start_sites(sites)
        federation.server("run", "study.toml").ends(seconds=600)
    return json.loads((folder / "runs/echo/results.json").read_text())["tasks"]["echo"]["seconds"]


def peer(folder, python, script, count, rounds):
    result = folder / "seconds.json"
    environment = {**os.environ, "HOME": str(folder), "PATH": f"{python.parent}:{os.environ['PATH']}"}
    command = [*ALONE, python, CHECKOUT / "benchmarks/peers" / script, result, count, rounds, *SIZES]
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=900)
    assert result.exists(), done.stdout + done.stderr
    return json.loads(result.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flare", type=Path, default=CHECKOUT / ".venv-flare/bin/python", help="a Python with nvflare")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the cases to run")
    options = parser.parse_args()
    cases = {
        "ours, 3 sites": lambda folder: ours(folder, 3, 32),
        "FLARE, 3 sites": lambda folder: peer(folder, options.flare, "flare.py", 3, 32),
        "unmasked, 3 sites": lambda folder: ours(folder, 3, 32, ECHO_UNMASKED="1"),
        "stock Flower, 3 sites": lambda folder: peer(folder, Path(sys.executable), "stock_flower.py", 3, 5),
        "ours, 50 ms added": lambda folder: ours(folder, 3, 12, delay_seconds=0.05),
        "ours, 20 sites": lambda folder: ours(folder, 20, 12),
        "FLARE, 20 sites": lambda folder: peer(folder, options.flare, "flare.py", 20, 12),
    }
    print(f"{'Median seconds a round':24} {'empty':>7} {'35 MB':>7}")
    for name, case in cases.items():
        if any(word in name for word in options.only):
            with tempfile.TemporaryDirectory() as folder:
                medians = [statistics.median(seconds[WARM_UP:]) for seconds in case(Path(folder))]
            print(f"{name:24}", *(f"{median:7.3f}" for median in medians), flush=True)


if __name__ == "__main__":
    main()

"""Memory and disk of the link, the run and a site over 200 rounds of EPE training, with real processes. Linux only."""

import os
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks.faults import start_small_hospitals
from benchmarks.federation import Federation

ROUNDS, STRETCH = 200, 40


def resident_mb(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def disk_mb(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder, Federation(folder) as federation:
        start_small_hospitals(federation, ["epe"], ROUNDS)
        run = federation.server("run", "study.toml", "--out", "run").says("round 1/")
        gauges = {
            "link memory": lambda: resident_mb(federation.link),
            "run memory": lambda: resident_mb(run),
            "site memory": lambda: resident_mb(federation.clients["north"]),
            "home disk": lambda: disk_mb(federation.home),
            "run disk": lambda: disk_mb(Path(folder, "run")),
            "site disk": lambda: disk_mb(Path(folder, "state/north")),
        }
        samples = defaultdict(list)
        while (done := run.text.count(": round ")) < ROUNDS and run.poll() is None:
            with suppress(FileNotFoundError):  # A file came and went.
                samples[done // STRETCH].append([gauge() for gauge in gauges.values()])
            time.sleep(0.25)
        run.ends()
        print(f"{'MB, median (most)':18}", *(f"{name:>15}" for name in gauges))
        for index, rows in samples.items():
            cells = (f"{statistics.median(column):.1f} ({max(column):.0f})" for column in zip(*rows, strict=True))
            print(f"rounds {index * STRETCH + 1:3} to {(index + 1) * STRETCH:3} ", *(f"{cell:>15}" for cell in cells))
        print(f"At the end: home {gauges['home disk']():.2f} MB, site {gauges['site disk']():.1f} MB")


if __name__ == "__main__":
    main()

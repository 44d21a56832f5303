"""A task with no images and no network, whose sites misbehave on request. As a module, it runs a command.

A site reads SITE.fault in the current folder, as "ROUND FAULT". The variable WIRETAP names a folder in
which a process keeps every byte that it sends to the link, and every address that it turns to.
"""

import errno
import os
import sys
import time
from pathlib import Path
from typing import Literal

import numpy as np

from benchmarks.echo import launch
from common.console import say
from common.protocol.encoding import Summand
from common.protocol.plugin import Plugin
from common.protocol.questions import Needs, TrainQuestion
from common.settings import Frozen


def value_at(site, number):
    return ord(site[0]) / 16 + number


class Step(TrainQuestion):
    sends = "A number"
    splits: tuple[Literal["train"]] = ("train",)
    size: int

    @property
    def lengths(self):
        return 1, self.size

    def answer(self, visit):
        file = Path(f"{visit.site}.fault")

        def fault():
            number, _, kind = (file.read_text() if file.exists() else "").partition(" ")
            return number == str(self.round) and kind

        say(f"toy round {self.round}")
        for _ in visit.each("stalling", range(2400)):
            if fault() != "slow":
                break
            time.sleep(0.05)
        if fault() == "memory":
            np.empty(2**60, np.uint8)
        if fault() == "disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        value = np.nan if fault() == "nan" else value_at(visit.site, self.round)
        return Summand(visit.labels.sum(keepdims=True), visit.attachment[fault() == "shape" :] + np.float32(value))


class Rounds(Frozen):
    sites: list[list[str]]
    means: list[float | None]


class Toy(Plugin):
    purpose = "Averages numbers."
    takes_quorum = True
    rounds: int = 3
    size: int = 4

    def needs(self):
        return Needs(label="epe")

    def questions(self):
        return [Step]

    def run(self, run):
        sites, means = [], []
        for number in range(1, self.rounds + 1):
            question, zeros = Step(round=number, size=self.size), np.zeros(self.size, np.float32)
            total = yield from run.sum(question, run.study.train_sites, zeros)
            assert len(set(total.update[:: max(self.size // 100, 1)])) == bool(total.patients)
            sites.append(list(total.patients))
            means.append(total.update[-1] if total.patients else None)
        return Rounds(sites=sites, means=means)


def tap(folder):
    from client.connection import Connection

    def note_address(event, arguments):
        if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
            with (folder / "addresses").open("a") as file:
                print(*(arguments[:2] if "get" in event else arguments[1][:2]), file=file)

    def call(self, path, head, tail=(), headers=None, send=Connection.call):
        with (folder / f"{os.getpid()}.sent").open("ab") as file:
            file.writelines([repr((path, headers, self._headers)).encode(), head, *tail])
        return send(self, path, head, tail, headers)

    sys.addaudithook(note_address)
    Connection.call = call


if __name__ == "__main__":
    if "WIRETAP" in os.environ:
        tap(Path(os.environ["WIRETAP"]))
    launch(toy="__main__:Toy")

"""`client start`: join the federation, then answer the link's messages for ever."""

import functools
import itertools
import shlex
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from client.approve import Prompter
from client.config import SiteConfig
from client.connection import Connection, Response
from client.consent import Consent
from client.diagnosis import LinkError
from client.membership import Membership
from client.patients import read_patients
from client.site import NotYet, Site
from common.console import say
from common.errors import UserError
from common.flower import fleet
from common.flower.site_app import site_app
from common.locks import holding
from common.memory import keep_freed_memory
from common.pacing import back_off
from common.protocol.link import HEARTBEAT_SECONDS, WORK_HEADER
from common.protocol.questions import Withdrawn

LONGEST_PAUSE_SECONDS = 30
APPROVAL_POLL_SECONDS = 1
T = TypeVar("T")


def serve(config: SiteConfig, site_option: str, invite_file: Path | None) -> None:
    read_patients(config)  # A mistake shows now, and not at the first study.
    keep_freed_memory()
    with holding(config.state, private=True):
        membership = Membership.find(config, invite_file)
        prompter = Prompter(config, f"client approve --site {shlex.quote(site_option)}")
        client = Client(config, membership, prompter)
        if membership.token:
            _persist(lambda: membership.enrol(client.connection, config), give_up=lambda error: not error.passing)
        say(f"{config.name}'s key is {membership.keys.public.fingerprint}")
        client.run()


class Client:
    def __init__(self, config: SiteConfig, membership: Membership, prompter: Prompter) -> None:
        self._name, self._keys = config.name, membership.keys
        self.connection = Connection(membership.address, self._keys)
        consent = functools.partial(Consent(config).require, on_waiting=prompter)
        self._site = Site(config, self._keys, consent, _show)
        self._app = site_app(config.name, self._keys, self._site.handle)

    def run(self) -> None:
        _persist(lambda: self._call(fleet.ACTIVATE))
        say(f"{self._name} is connected to {self.connection.address}, and waits for work.")
        failures = 0
        while True:
            try:
                self._answer_one()
                failures = 0
            except NotYet:
                time.sleep(APPROVAL_POLL_SECONDS)
            except Withdrawn:
                say("The coordinator no longer needs this round.")
            except (OSError, ValueError, MemoryError) as error:
                # The link keeps a request until it is answered, so it will be pulled again.
                failures += 1
                say(f"Nothing was sent: {error}")
                time.sleep(back_off(failures, 1, LONGEST_PAUSE_SECONDS))

    def _answer_one(self) -> None:
        response = _persist(lambda: self._call(fleet.PULL))
        if message := fleet.read_pulled(response.head, response.tail):
            with self._heartbeats(message.metadata.message_id):
                head, tail = fleet.push_body(self._name, self._app(message))
            _persist(lambda: self.connection.call(fleet.PUSH, head, tail))

    def _call(self, path: str, headers: dict[str, str] | None = None) -> Response:
        return self.connection.call(path, fleet.call_body(path, self._name, self._keys), headers=headers)

    @contextmanager
    def _heartbeats(self, message_id: str) -> Iterator[None]:
        """They show that the site is alive, keep its connection from going idle, and bring word of a withdrawal."""
        done = threading.Event()
        self._site.withdrawn = withdrawn = threading.Event()

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                with suppress(LinkError):
                    if not fleet.says_carry_on(self._call(fleet.HEARTBEAT, {WORK_HEADER: message_id}).head):
                        withdrawn.set()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def _persist(call: Callable[[], T], give_up: Callable[[LinkError], bool] = lambda error: error.final) -> T:
    """Try until it works, saying what is wrong whenever that changes."""
    said = ""
    for failures in itertools.count(1):
        try:
            result = call()
            break
        except LinkError as error:
            if give_up(error):
                raise
            # A connection that a firewall has dropped is not worth a word.
            if (failures > 1 or not error.passing) and str(error) != said:
                say(f"{(said := str(error))} Trying again.")
            time.sleep(back_off(failures, 0.1, LONGEST_PAUSE_SECONDS))
    if said:
        say("Connected.")
    return result


def _show(error: Exception) -> None:
    say(f"Error: {error}" if isinstance(error, UserError | OSError) else "".join(traceback.format_exception(error)))

"""`client approve`, and the same prompt where `client start` has a terminal."""

import getpass
import queue
import sys
import threading
from contextlib import suppress
from pathlib import Path

import typer

from client.config import SiteConfig
from client.consent import Consent, Decision, Proposal
from client.policy import require_allowed
from client.study_in_words import study_in_words
from common.console import say
from common.errors import UserError
from common.protocol.messages import Refused
from common.protocol.study import Study
from common.settings import read_settings
from common.storage import make_private


def approve(config: SiteConfig, study_file: Path | None, decision: Decision | None, by: str | None) -> None:
    """With no `decision`, ask for one."""
    make_private(config.state)
    proposal = Proposal(study=read_settings(study_file, Study), peers={}) if study_file else Consent(config).waiting()
    if proposal is None:
        raise UserError(f"No study is waiting at {config.name}. To decide on one in advance, name its file.")
    if config.name not in proposal.study.sites:
        raise UserError(f"{config.name} is not among the sites of {study_file}.")
    if decision != "declined":
        try:
            require_allowed(config.policy, proposal.study, config.name)
        except Refused as refused:
            key = "allowed" if refused.failure == "not_allowed" else "max_epsilon"
            raise UserError(f"{config.name} would refuse this study, because of {key} in its [policy].") from None
    if not _decide(config, proposal, decision, by):
        raise UserError("Not approved. Run this again to approve, with --yes where there is no terminal.")


def _decide(config: SiteConfig, proposal: Proposal, decision: Decision | None, by: str | None) -> bool:
    consent = Consent(config)
    text = study_in_words(config, proposal, consent.pinned())
    typer.echo(text)
    with suppress(typer.Abort):
        if decision is None and typer.confirm(f"\nApprove {proposal.study.name}?", err=True):
            decision = "approved"
    if decision:
        consent.decide(proposal, decision, f"{by} ({getpass.getuser()})" if by else getpass.getuser(), text)
        say(f"{config.name} has {decision} {proposal.study.name}.")
    return decision is not None


class Prompter:
    """Tells the admin once of each waiting study. It asks in a thread, so that the site stays connected."""

    def __init__(self, config: SiteConfig, command: str) -> None:
        self._config = config
        self._command = command
        self._last: Proposal | None = None
        self._queue: queue.SimpleQueue[Proposal] = queue.SimpleQueue()
        if sys.stdin and sys.stdin.isatty():
            threading.Thread(target=self._ask, daemon=True).start()

    def __call__(self, proposal: Proposal) -> None:
        if proposal != self._last:
            self._last = proposal
            say(f"The study {proposal.study.name} waits for approval: {self._command}")
            self._queue.put(proposal)

    def _ask(self) -> None:
        while True:
            proposal = self._queue.get()
            if proposal == Consent(self._config).waiting():
                _decide(self._config, proposal, None, None)

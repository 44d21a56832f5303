"""The privacy ledger: every DP-SGD update that has left this site, over all studies."""

from collections.abc import Iterable
from pathlib import Path

from client.config import Policy
from common.protocol.messages import Refused, Spent
from common.protocol.privacy import Steps, epsilon
from common.settings import Frozen
from common.storage import read_json, write_json


class Account(Frozen):
    """What one task of one run has released."""

    study: str
    run: str
    task: str
    steps: Steps
    last_update: str  # A site keeps only a task's latest update, so no other can be sent again.


class Ledger:
    def __init__(self, state: Path, policy: Policy) -> None:
        self._path = state / "ledger.json"
        self._policy = policy

    def accounts(self) -> list[Account]:
        return [Account.model_validate(a) for a in read_json(self._path)["accounts"]] if self._path.exists() else []

    def require_room(self, run: str, plan: Iterable[Steps]) -> None:
        """Refuse a run at its start if its whole `plan` would overdraw the budget."""
        self._require_within_budget([*(a.steps for a in self.accounts() if a.run != run), *plan])

    def charge(self, new: Account, approved_steps: int) -> None:
        """Add the steps of an update, unless it was charged before."""
        accounts = self.accounts()
        if any(account.last_update == new.last_update for account in accounts):
            return
        if old := next((account for account in accounts if _heading(account) == _heading(new)), None):
            accounts.remove(old)
            steps = new.steps.model_copy(update={"count": old.steps.count + new.steps.count})
            new = new.model_copy(update={"steps": steps})
        if new.steps.count > approved_steps:
            raise Refused("budget_spent")
        accounts.append(new)
        self._require_within_budget([account.steps for account in accounts])
        write_json(self._path, {"accounts": [account.model_dump() for account in accounts]})

    def spent(self, run: str, delta: float) -> Spent:
        accounts = self.accounts()
        return Spent(
            run=epsilon((a.steps for a in accounts if a.run == run), delta),
            total=epsilon((a.steps for a in accounts), delta),
        )

    def _require_within_budget(self, history: list[Steps]) -> None:
        if self._policy.max_epsilon is not None and epsilon(history, self._policy.delta) > self._policy.max_epsilon:
            raise Refused("budget_spent")


def _heading(account: Account) -> tuple[object, ...]:
    return account.run, account.task, account.steps.sample_rate, account.steps.noise_multiplier

"""Gathers the sites' replies to one question. A sum keeps only its running total."""

from typing import Any

import numpy as np

from common.protocol.encoding import Encoded, decode
from common.protocol.messages import Collected, Item, Summed, Withheld
from common.protocol.plugin import Answers, Ask, Total
from common.protocol.questions import CollectQuestion, SumQuestion
from common.storage import Arrays, digest


class Tally:
    def __init__(self, ask: Ask, attachment_digest: str | None) -> None:
        self.ask = ask
        self.item = Item(
            plugin=ask.plugin,
            question=type(ask.question).__name__,
            fields=ask.question.model_dump(mode="json"),
            attachment=attachment_digest,
        )
        self.key = digest(self.item.model_dump_json(), *ask.sites)
        self.journalled = not (isinstance(ask.question, SumQuestion) and ask.question.trains)
        self._released: dict[str, Any] = {}
        self._withheld: dict[str, str] = {}
        self._total: Encoded | None = None

    def add(self, site: str, item: Collected | Summed | Withheld, arrays: Arrays, index: int) -> None:
        if isinstance(item, Withheld):
            self._withheld[site] = item.reason
        elif isinstance(item, Collected):
            self._released[site] = item.fields
        else:
            self._released[site] = item.patients
            term = Encoded(arrays[f"{index}.statistics"], arrays[f"{index}.update"])
            self._total = self._total + term if self._total else term

    def saved(self) -> dict[str, Any]:
        total = self._total and {name: array.tolist() for name, array in vars(self._total).items()}
        released, withheld = self._in_order(self._released), self._in_order(self._withheld)
        return {"question": self.item.question, "released": released, "withheld": withheld, "total": total}

    def restore(self, saved: dict[str, Any]) -> None:
        self._released, self._withheld = saved["released"], saved["withheld"]
        if total := saved["total"]:
            self._total = Encoded(np.array(total["statistics"], np.int64), np.array(total["update"], np.int32))

    def outcome(self) -> Total | Answers[Any]:
        question, released, withheld = self.ask.question, self._in_order(self._released), self._in_order(self._withheld)
        if isinstance(question, CollectQuestion):
            return Answers({site: question.answer_type.model_validate(a) for site, a in released.items()}, withheld)
        return Total(decode(self._total) if self._total else None, released, withheld)

    def _in_order(self, by_site: dict[str, Any]) -> dict[str, Any]:
        """In the study's order, whatever the order of arrival."""
        return {site: by_site[site] for site in self.ask.sites if site in by_site}

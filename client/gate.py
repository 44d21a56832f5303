"""The release gate: the one way out of a site. It applies the site's policy and writes the audit log."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from client.config import SiteConfig
from common.protocol.encoding import Encoded, Summand, encode
from common.protocol.messages import Collected, Failure, Packet, Reply, Request, Summed, Withheld
from common.protocol.questions import Answer, Case, CollectQuestion, Question, SumQuestion
from common.storage import FORMAT_VERSION, digest


@dataclass(frozen=True)
class Handover:
    """A question, the patients that the site hands to it, and the work of answering."""

    question: Question
    cases: Sequence[Case]
    answer: Callable[[], Answer | Summand]


class Gate:
    def __init__(self, config: SiteConfig) -> None:
        self._config = config

    def release(self, request: Request, handovers: Sequence[Handover]) -> Packet:
        """Answer what policy allows. A question about too few patients is never computed."""
        items = []
        arrays: dict[str, Any] = {}
        for index, handover in enumerate(handovers):
            item, encoded = self._check(handover)
            items.append(item)
            if encoded:
                arrays |= {f"{index}.statistics": encoded.statistics, f"{index}.update": encoded.update}
        reply = Reply(synthetic=self._config.synthetic, items=tuple(items))
        return self._logged(request, Packet(reply.model_dump_json(), arrays))

    def refuse(self, request: Request | None, failure: Failure) -> Packet:
        return self._logged(request, Packet(Reply(synthetic=self._config.synthetic, failure=failure).model_dump_json()))

    def _check(self, handover: Handover) -> tuple[Collected | Summed | Withheld, Encoded | None]:
        question, cases, least = handover.question, handover.cases, self._config.policy.min_patients
        if question.splits and len(cases) < least:
            return Withheld(cause="few_patients" if cases else "no_patients", min_patients=least), None
        if question.by_class and min(Counter(case.label for case in cases).values(), default=least) < least:
            return Withheld(cause="few_in_class", min_patients=least), None

        answer = handover.answer()
        if isinstance(question, SumQuestion) and isinstance(answer, Summand):
            return Summed(patients=len(cases)), encode(answer)
        if not (isinstance(question, CollectQuestion) and type(answer) is question.answer_type):
            raise TypeError(f"{type(question).__name__} gave an answer of another type than it declares")
        for table in answer.cells():
            if sum(table) != len(cases):
                raise ValueError(f"{type(question).__name__} did not count the patients that it was handed")
            if any(count != 0 and count < least for count in table):
                return Withheld(cause="small_cell", min_patients=least), None
        return Collected(fields=answer.model_dump(mode="json")), None

    def _logged(self, request: Request | None, packet: Packet) -> Packet:
        entry = {
            "format_version": FORMAT_VERSION,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "study": request and request.study.name,
            "run": request and request.run,
            "action": request and request.action,
            "questions": [f"{item.plugin}.{item.question}" for item in request.items] if request else [],
            "reply": json.loads(packet.header),
            "arrays": {name: {"bytes": a.nbytes, "digest": digest(a)} for name, a in packet.arrays.items()},
        }
        with (self._config.state / "audit.jsonl").open("a", encoding="utf-8") as log:
            log.write(json.dumps(entry) + "\n")
            log.flush()
            os.fsync(log.fileno())
        return packet

"""The release gate: the one way out of a site. It applies the site's policy, masks, and writes the audit log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from client.admission import Admitted, is_pooled_under_masks
from client.audit_log import AuditLog
from client.config import SiteConfig
from client.ledger import Account, Ledger
from client.masker import Masker
from common.disclosure.merging import Merge
from common.disclosure.rounding import blurred, is_small, rounded, rounded_table
from common.disclosure.sizes import Cause, Sizes
from common.disclosure.survey import Survey
from common.disclosure.tables import CrossTable
from common.protocol.encoding import Encoded, Summand, encode
from common.protocol.messages import (
    Collected,
    Counted,
    Failure,
    Item,
    Packet,
    Present,
    Refused,
    Released,
    Reply,
    Request,
    Summed,
    Withheld,
)
from common.protocol.privacy import Steps
from common.protocol.questions import Answer, CollectQuestion, Keep, PooledQuestion, Question, SumQuestion
from common.protocol.rows import Counts
from common.storage import digest


@dataclass(frozen=True)
class Handover:
    """A question, the patients that the site hands to it, and the work of answering."""

    item: Item
    question: Question
    patients: Admitted
    answer: Callable[[], Answer | Summand | Counts]
    # For a round of DP-SGD: its steps, and the name of the update that the site has stored.
    private_steps: Steps | None = None
    stored_update: Callable[[], str | None] = lambda: None

    @property
    def count(self) -> int:
        return max(len(self.patients.cases), len(self.patients.rows))


@dataclass(frozen=True)
class _Release:
    reply: Released
    term: Encoded | None = None
    masked: bool = False


def _summand(handover: Handover) -> Summand:
    if not isinstance(summand := handover.answer(), Summand):
        raise TypeError(f"{handover.item.question} gave no term of a sum")
    return summand


def _sizes(question: Question) -> Sizes:
    tables = question.tables() if isinstance(question, PooledQuestion) else ()
    return Sizes([*question.groups(), *tables], question.numbers())


def _unknown_step(item: Item) -> Refused:
    return Refused("bad_request", f"{item.question} was asked to {item.step} in a way that does not fit it")


class Gate:
    def __init__(self, config: SiteConfig) -> None:
        self._config = config
        self._least = config.policy.min_patients
        self._log = AuditLog(config.state)
        self._ledger = Ledger(config.state, config.policy)

    def release(self, request: Request, handovers: Sequence[Handover], masker: Masker) -> Packet:
        """Answer what policy allows. A question about too few patients is never computed."""
        releases = [self._release(request, handover, masker) for handover in handovers]
        terms = {index: release.term for index, release in enumerate(releases) if release.term}
        packet = Packet("", {f"{i}.{name}": array for i, term in terms.items() for name, array in vars(term).items()})
        entries = []
        for index, (handover, release) in enumerate(zip(handovers, releases, strict=True)):
            entry = {"task": handover.item.plugin, "question": handover.item.question, "patients": handover.count}
            entry |= {"round": getattr(handover.question, "round", None), "kind": release.reply.kind}
            entry["masked"] = release.masked
            if release.term:
                entry["digest"] = sent = digest(*(packet.digests[f"{index}.{name}"] for name in vars(release.term)))
                if release.masked:
                    masker.require_first_use(request, handover.item, sent)
            entries.append(entry)
        masker.save()
        spent = self._ledger.spent(request.run, request.study.privacy.delta) if request.study.privacy else None
        items = tuple(release.reply for release in releases)
        return self._logged(request, packet, {"items": entries}, items=items, spent=spent)

    def refuse(self, request: Request | None, failure: Failure, why: str | None = None) -> Packet:
        """`why` goes into the log, and is not sent."""
        return self._logged(request, Packet(""), {"items": [], "why": why}, failure=failure)

    def _release(self, request: Request, handover: Handover, masker: Masker) -> _Release:
        question, item = handover.question, handover.item
        if question.among and question.among not in request.study.baseline_rosters(item.plugin):
            raise Refused("unsafe_sum", "the study has no baseline of those sites")
        if isinstance(question, PooledQuestion | Merge | Survey):
            if item.step == "probe":
                return _Release(Present() if handover.count else self._withheld("no_patients"))
            if not is_pooled_under_masks(item):
                return self._own_part(handover)
            term = encode(Summand(self._masked_part(handover)), 1)
            reply = masker.mask(request, item, question, term)
            return _Release(reply.model_copy(update={"set_aside": handover.patients.set_aside}), term, masked=True)
        if not isinstance(question, Keep) and (cause := self._shortfall(handover)):
            return _Release(self._withheld(cause))
        if isinstance(question, SumQuestion):
            return self._sum(request, handover, question, masker)
        return _Release(Present() if item.step == "probe" else self._collected(handover))

    def _withheld(self, cause: Cause) -> Withheld:
        return Withheld(cause=cause, min_patients=self._least)

    def _shortfall(self, handover: Handover) -> Cause | None:
        """The rule for all that leaves in the clear."""
        question, patients = handover.question, handover.patients
        if patients.refused:
            return "few_patients"
        if not question.splits:
            return None
        sizes = _sizes(question)
        return sizes.shortfall(sizes.count(patients.rows), self._least)

    def _masked_part(self, handover: Handover) -> Any:
        """A tally is the gate's own count, not the plug-in's. A term starts with the number of patients."""
        question, item, rows = handover.question, handover.item, handover.patients.rows
        if item.step == "tally":
            if isinstance(question, Survey):
                return handover.answer()
            return question.count(rows) if isinstance(question, Merge) else _sizes(question).count(rows)
        if item.step != "answer" or item.roster is None or not isinstance(question, PooledQuestion):
            raise _unknown_step(item)
        if item.roster.patients < self._least:
            raise Refused("unsafe_sum", "its groups were not shown to be large enough")
        return np.append(len(rows), _summand(handover).statistics if len(rows) else np.zeros(question.length))

    def _own_part(self, handover: Handover) -> _Release:
        """Of a pooled question, where too few sites have such patients to mask it."""
        question, patients = handover.question, handover.patients
        if handover.item.step != "answer" or isinstance(question, Survey):
            raise _unknown_step(handover.item)
        if isinstance(question, CrossTable) and handover.count:
            return self._own_table(handover, question)
        if cause := self._shortfall(handover):
            return _Release(self._withheld(cause))
        if isinstance(question, Merge):
            merged = question.decide(question.count(patients.rows), self._least)
            return _Release(Collected(fields=merged.model_dump(mode="json")))
        if not patients.exact_tables:
            return _Release(self._withheld("overlap"))
        term = encode(Summand(np.append(handover.count, _summand(handover).statistics)), 1)
        return _Release(Summed(set_aside=patients.set_aside), term)

    def _own_table(self, handover: Handover, question: CrossTable) -> _Release:
        patients, counts = handover.patients, _summand(handover).statistics.astype(np.int64).reshape(question.shape)
        exact = patients.exact_tables and not question.always_rounded and not is_small(counts, self._least).any()
        if exact:
            total, table = counts.sum(), counts
        else:
            total, table = rounded(counts.sum(), self._least), rounded_table(counts, self._least)
        term = encode(Summand(np.append(total, table)), 1)
        return _Release(Summed(rounded=not exact, set_aside=patients.set_aside), term)

    def _collected(self, handover: Handover) -> Collected:
        question, answer = handover.question, handover.answer()
        if not (isinstance(question, CollectQuestion) and type(answer) is question.answer_type):
            raise TypeError(f"{type(question).__name__} gave an answer of another type than it declares")
        fields = answer.model_dump(mode="json")
        return Collected(fields=fields if question.is_settled else blurred(fields, handover.count, self._least))

    def _sum(self, request: Request, handover: Handover, question: SumQuestion, masker: Masker) -> _Release:
        item = handover.item
        if item.step == "count":
            return _Release(Counted(patients=handover.count, set_aside=handover.patients.set_aside))
        if item.step == "unmask":
            return _Release(masker.unmask(request, item, question))
        if item.step != "answer" or item.roster is None or item.roster.patients < handover.count:
            raise _unknown_step(item)
        # An update that a crash kept from leaving lives on in the optimiser's state, so it is charged too.
        self._charge(request, handover)
        summand = _summand(handover)
        self._charge(request, handover)
        term = encode(summand, handover.count / item.roster.patients, question.update_limit)
        if not request.study.masks_sum(question):
            return _Release(Summed(), term)
        return _Release(masker.mask(request, item, question, term), term, masked=True)

    def _charge(self, request: Request, handover: Handover) -> None:
        if (steps := handover.private_steps) and (update := handover.stored_update()):
            task = handover.item.plugin
            _, rounds = request.study.plugins[task].private_round(handover.count)
            account = Account(study=request.study.name, run=request.run, task=task, steps=steps, last_update=update)
            self._ledger.charge(account, approved_steps=steps.count * rounds)

    def _logged(self, request: Request | None, packet: Packet, private: dict[str, Any], **fields: Any) -> Packet:
        reply = Reply(synthetic=self._config.synthetic, min_patients=self._least, **fields)
        header = reply.model_dump_json()
        details = {
            "study": request and request.study.name,
            "run": request and request.run,
            "action": request and request.action,
            **private,
            "bytes": len(header) + sum(array.nbytes for array in packet.arrays.values()),
            "digest": digest(header, packet.digests),
            "reply": reply.model_dump(mode="json", exclude_none=True),
        }
        head = self._log.append("refusal" if reply.failure else "reply", details)
        return packet.with_header(reply.model_copy(update={"log": head}).model_dump_json())

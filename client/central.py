"""For simulation's pooled baseline: several sites' patients as one cohort. No request can reach this."""

from collections.abc import Sequence
from typing import Any

from client.site import Site
from common.protocol.halves import unpack
from common.protocol.messages import Item
from common.protocol.questions import Question
from common.storage import digest


def answer_centrally(sites: Sequence[Site], plugin: str, question: Question, attachment: Any) -> tuple[int, Any]:
    """The number of patients, and the answer. The first site lends its device, and stores the optimiser's state."""
    fields, name = question.model_dump(mode="json"), digest(attachment)
    item = Item(plugin=plugin, question=type(question).__name__, fields=fields, attachment=name)
    arrays = {name: unpack(attachment)}
    guests = [case for site in sites[1:] for case in site.without_gate(item, arrays).patients.cases]
    handover = sites[0].without_gate(item, arrays, guests)
    return handover.count, handover.answer() if handover.count else None

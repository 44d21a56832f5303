"""How many of a task's masks a site supplied, and how many a model made."""

from collections import Counter
from typing import Literal

from common.clinical.patient import Split
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Answer, CollectQuestion, MaskOrigin, Visit
from common.protocol.rows import EVERYONE


class Origins(Answer):
    counts: dict[MaskOrigin | Literal["predicted"], int]

    def cells(self) -> list[list[int]]:
        return [list(self.counts.values())]


class CountMasks(CollectQuestion[Origins]):
    sends = "If the study segments, how many masks were the site's own, and how many predicted, reviewed or not"
    answer_type = Origins
    splits: tuple[Split, ...] = EVERYONE.splits

    def answer(self, visit: Visit) -> Origins:
        counts: Counter[MaskOrigin | Literal["predicted"]] = Counter(case.mask_origin for case in visit.cases)
        if 0 < min(counts["reviewed"], counts["unreviewed"]) < visit.min_patients:
            counts["predicted"] = counts.pop("reviewed") + counts.pop("unreviewed")
        return Origins(counts=dict(sorted(counts.items())))


def count_masks(run: Run) -> Conversation[dict[str, dict[str, int] | str]]:
    """By site: the counts, or why there are none. It is empty for a study that does not segment."""
    sites = run.sites if run.study.awaits_masks(run.key) else ()
    answers = yield from run.collect(CountMasks(), sites)
    counts = {site: {str(origin): n for origin, n in found.counts.items()} for site, found in answers.released.items()}
    return {site: counts.get(site) or answers.withheld[site] for site in sites}

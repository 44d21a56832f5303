"""How many of a task's masks a site supplied, and how many a model made."""

from collections import Counter

from common.clinical.patient import Split
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Answer, CollectQuestion, MaskOrigin, Visit
from common.protocol.rows import EVERYONE


class Origins(Answer):
    counts: dict[MaskOrigin, int]  # of the origins that any mask has


class CountMaskOrigins(CollectQuestion[Origins]):
    sends = "If the study segments, how many masks were the site's own, and how many predicted, reviewed or not"
    answer_type = Origins
    splits: tuple[Split, ...] = EVERYONE.splits

    def answer(self, visit: Visit) -> Origins:
        return Origins(counts=dict(sorted(Counter(case.mask_origin for case in visit.cases).items())))


def count_masks(run: Run) -> Conversation[dict[str, dict[str, int] | str]]:
    """By site: the rounded counts, or why there are none. It is empty for a study that does not segment."""
    sites = run.sites if run.study.awaits_masks(run.key) else ()
    answers = yield from run.collect(CountMaskOrigins(), sites)
    counts = {site: {str(origin): n for origin, n in found.counts.items()} for site, found in answers.released.items()}
    return {site: counts.get(site) or answers.withheld[site] for site in sites}

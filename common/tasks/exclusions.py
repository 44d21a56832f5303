"""How many of a site's patients each eligibility rule excluded."""

from collections import Counter
from typing import Literal

from common.clinical.eligibility import Rule
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Answer, CollectQuestion, Visit

Excluded = dict[Rule | Literal["several_rules"], int]


class Exclusions(Answer):
    by_rule: Excluded

    def cells(self) -> list[list[int]]:
        return [list(self.by_rule.values())]


class CountExclusions(CollectQuestion[Exclusions]):
    sends = "If the study has eligibility rules, how many patients each excluded, with small counts merged"
    answer_type = Exclusions
    about_ineligible = True
    splits: tuple[()] = ()

    def answer(self, visit: Visit) -> Exclusions:
        """Each patient counts under the first rule that it fails. A small count takes another with it."""
        counts = Counter(case.failed_rule for case in visit.cases if case.failed_rule).most_common()
        merged = 0
        while counts and (counts[-1][1] < visit.min_patients or 0 < merged < visit.min_patients):
            merged += counts.pop()[1]
        by_rule: Excluded = dict(sorted(counts))
        return Exclusions(by_rule=by_rule | {"several_rules": merged} if merged else by_rule)


def count_exclusions(run: Run) -> Conversation[dict[str, Excluded | str]]:
    """By site: the counts, or why there are none. It is empty for a study with no rules."""
    sites = run.sites if run.study.eligibility else ()
    answers = yield from run.collect(CountExclusions(), sites)
    return {
        site: answers.released[site].by_rule if site in answers.released else answers.withheld[site] for site in sites
    }


def exclusions_in_words(excluded: Excluded | str) -> str:
    if isinstance(excluded, str):
        return "none" if excluded.startswith("undefined") else excluded
    return ", ".join(
        f"{count} by {rule.replace('several_rules', 'several rules together')}" for rule, count in excluded.items()
    )

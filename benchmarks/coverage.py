"""How often 95% intervals hold the truth, over 1,000 simulated cohorts of four sites.

The estimators' two halves are joined directly, with no masks, register or transport. The truth is their value on a vast
cohort, or the coefficient that made the data.
"""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
from scipy.special import expit

from common.analyses.cox import Cox
from common.analyses.logistic import Logistic
from common.clinical.variables import OUTCOME
from common.disclosure.merging import Merge
from common.protocol.plugin import Answers, Pool, Run, Term, together
from common.protocol.questions import CollectQuestion
from common.protocol.rows import EVERYONE, Rows
from common.protocol.study import Study
from common.stats.bootstrap import draw_counts, percentile_interval
from common.stats.calibration import calibration
from common.stats.calls import pooled_calls
from common.stats.classification import own_auc
from common.stats.concordance import SumConcordantPairs, weighted_concordance
from common.stats.cuts import time_cuts
from common.stats.improvement import improvement
from common.stats.kaplan_meier import curve
from common.stats.pairs import SumRankedPairs, ordering
from common.stats.roc import pooled_ranking
from common.stats.target import Target

SIZES, COHORTS, VAST = {"a": 200, "b": 120, "c": 70, "d": 10}, 1000, 250
HAZARD, ODDS, LEAST = 0.6, 1.0, 5
STUDY = Study(name="coverage", train_sites=list(SIZES), analysis=[{"kind": "cohort"}])
RUN = Run(STUDY, "coverage", None, None, None, lambda site: LEAST, None, list(SIZES))


def draw(random, count, shift):
    x = random.normal(size=count)
    old = x + random.normal(size=count)
    days, last = random.exponential(3000 * np.exp(-HAZARD * x - shift)), random.uniform(300, 4000, count)
    columns = {"x": x, "old": old, "a_probability": expit(old / 2), "b_probability": expit(x), "b_call": (x > 0) * 1.0}
    columns |= {"epe": (random.logistic(ODDS * x - 0.4) > 0) * 1.0, "split": np.zeros(count)}
    columns |= {"recurrence": (days <= last) * 1.0, "followup_days": np.minimum(days, last)}
    return Rows((columns | {"recurrence_days": np.where(days <= last, days, np.inf)}).get, np.arange(count))


def answer(ask, sites):
    question = ask.question
    if ask.probe:
        return Answers(dict.fromkeys(sites), {})
    if isinstance(question, CollectQuestion):
        return Answers({}, {})
    if isinstance(question, Merge):
        counts = sum(map(question.count, sites.values()))
        return question.decide(counts, LEAST).model_copy(update={"masked": True})
    visits = (SimpleNamespace(rows=rows, min_patients=LEAST) for rows in sites.values())
    return Pool([Term(sum(map(len, sites.values())), sum(question.answer(visit).statistics for visit in visits))])


def survival(who):
    return (yield from curve(RUN, who, (yield from time_cuts(RUN, who))))


def estimates():
    who, label, later, pair = EVERYONE, Target(label="epe"), Target(years=3), ("old", "x")
    cox, logistic, ranked, paired, pairs, timed, calls, free, gain, later_gain, fit = yield from together(
        Cox(kind="cox", name="c", covariates=["x"]).part(RUN, who),
        Logistic(kind="logistic", name="l", outcome="epe", covariates=["x"]).part(RUN, who),
        pooled_ranking(RUN, who, "epe", "x"),
        ordering(RUN, SumRankedPairs(who=who, scores=pair, target=label)),
        ordering(RUN, SumConcordantPairs(who=who, scores=pair)),
        ordering(RUN, SumRankedPairs(who=who, scores=pair, target=later)),
        pooled_calls(RUN, who, "epe", "b_call"),
        survival(who),
        improvement(RUN, who, label, "a_probability", "b_probability"),
        improvement(RUN, who, later, "a_probability", "b_probability"),
        calibration(RUN, who, label, "b_probability"),
    )
    return {
        "Cox coefficient": cox.terms["x"].coefficient,
        "logistic coefficient": logistic.terms["x"].coefficient,
        "Kaplan-Meier at 5 years": free.rates[5],
        "pooled AUC": ranked.auc,
        "difference in AUC": paired.difference(*pair).difference,
        "average precision": ranked.average_precision,
        "sensitivity": calls.sensitivity,
        "F1": calls.f1,
        "Brier score": fit.brier,
        "NRI": gain.nri,
        "IDI": gain.idi,
        "C-index": pairs.estimate("x"),
        "difference in C": pairs.difference(*pair).difference,
        "AUC at 3 years": timed.estimate("x"),
        "difference in AUC at 3 years": timed.difference(*pair).difference,
        "NRI at 3 years": later_gain.nri,
        "IDI at 3 years": later_gain.idi,
    }


def one_cohort(seed, scale=1):
    random = np.random.default_rng(seed)
    sites = {
        name: draw(random, size * scale, shift)
        for (name, size), shift in zip(SIZES.items(), (0, 0.3, -0.3, 0), strict=True)
    }
    conversation, answers = estimates(), None
    try:
        while True:
            answers = [answer(ask, sites) for ask in conversation.send(answers)]
    except StopIteration as end:
        found = end.value
    rows = sites["a"]
    draws = next(draw_counts(len(rows), random))[: None if scale == 1 else 2]
    c_index = weighted_concordance(rows.matrix(["x"]), *rows.matrix(OUTCOME[::-1]), draws)[0]
    auc = own_auc(rows["x"], rows["epe"] > 0, random)
    return found | {"a site's bootstrap C": percentile_interval(c_index), "a site's bootstrap AUC": auc}


def main():
    vast = [one_cohort(COHORTS + seed, VAST) for seed in range(4)]
    truth = {name: np.mean([each[name].value for each in vast]) for name in vast[0]}
    truth |= {"Cox coefficient": HAZARD, "logistic coefficient": ODDS}
    covered = defaultdict(int)
    for seed in range(COHORTS):
        for name, interval in one_cohort(seed).items():
            covered[name] += interval.low <= truth[name] <= interval.high
    for name, count in covered.items():
        print(f"{name:32} {100 * count / COHORTS:.1f}%")


if __name__ == "__main__":
    main()

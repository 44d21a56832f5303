"""The mean of a figure that each patient has, such as Dice: pooled, and at each site."""

import numpy as np
import scipy

from common.protocol.plugin import Conversation, Run, together
from common.protocol.rows import Who
from common.stats.estimate import TAIL, Estimate, Interval, Unavailable, attempt
from common.stats.moments import Moments, OwnMoments, moments


def moments_by_site(run: Run, who: Who, name: str) -> Conversation[dict[str, Moments | Unavailable]]:
    sites = run.sites_for(who)
    answers = yield from run.collect(OwnMoments(who=who.knowing(name), variable=name), sites)
    return {site: answers.released.get(site) or Unavailable(reason=answers.withheld[site]) for site in sites}


def pooled_mean(run: Run, who: Who, name: str, top: float) -> Conversation[Estimate]:
    return _interval((yield from attempt(moments(run, who, name))), top)


def means_by_site(run: Run, who: Who, name: str, top: float) -> Conversation[tuple[Estimate, dict[str, Estimate]]]:
    pooled, own = yield from together(pooled_mean(run, who, name, top), moments_by_site(run, who, name))
    return pooled, {site: _interval(found, top) for site, found in own.items()}


def _interval(found: Moments | Unavailable, top: float) -> Estimate:
    """Student's, kept between 0 and `top`."""
    if isinstance(found, Unavailable):
        return found
    if found.patients < 2:
        return Unavailable(reason="undefined: there is only one such patient")
    margin = scipy.special.stdtrit(found.patients - 1, 1 - TAIL) * found.sd / np.sqrt(found.patients)
    return Interval(value=found.mean, low=max(found.mean - margin, 0), high=min(found.mean + margin, top))

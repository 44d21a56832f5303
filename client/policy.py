"""What a site's policy makes of a study. No study can loosen it."""

from collections.abc import Mapping

from client.config import Policy
from common.protocol.messages import Refused
from common.protocol.privacy import Steps, least_noise
from common.protocol.study import Study


def require_allowed(policy: Policy, study: Study, site: str) -> None:
    if policy.allowed is not None and any(plugin.kind not in policy.allowed for plugin in study.plugins.values()):
        raise Refused("not_allowed")
    if policy.max_epsilon is not None and study.privacy is None and study.trains_at(site):
        raise Refused("needs_privacy")


def private_plan(study: Study, patients: Mapping[str, int], policy: Policy) -> tuple[dict[str, Steps], list[Steps]]:
    """Under `[privacy]`: the steps of a round by plug-in, and those of the whole study. The site sets its own noise."""
    training = {key: count for key, count in patients.items() if count >= policy.min_patients}
    if study.privacy is None or not training:
        return {}, []
    plans = {key: study.plugins[key].private_round(count) for key, count in training.items()}
    whole = tuple(steps.model_copy(update={"count": steps.count * rounds}) for steps, rounds in plans.values())
    noisy = {"noise_multiplier": least_noise(whole, study.privacy)}
    a_round = {key: steps.model_copy(update=noisy) for key, (steps, _) in plans.items()}
    return a_round, [steps.model_copy(update=noisy) for steps in whole]

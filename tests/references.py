"""What independent tools make of pooled rows."""

import numpy as np
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from lifelines.utils.concordance import _concordance_summary_statistics

OUTCOME = ["followup_days", "recurrence"]


def close(value, tolerance=1e-6):
    return pytest.approx(value, abs=tolerance, rel=0)


def values(estimate):
    return [estimate[key] for key in ("value", "low", "high")]


def cox(frame, covariates, strata=("site",), penalty=0.0):
    rows = frame[[*covariates, *strata, *OUTCOME]].dropna()
    options = {"precision": 1e-12, "r_precision": 1e-18, "step_size": 1}
    return CoxPHFitter(penalizer=penalty).fit(rows, *OUTCOME, strata=list(strata), fit_options=options)


def stratified_c(frame, risk):
    rows = frame.assign(risk=risk).dropna(subset=["risk", *OUTCOME])
    right, tied, pairs = np.sum(
        [
            _concordance_summary_statistics(site.followup_days.values, -site.risk.values, site.recurrence.values)
            for _, site in rows.groupby("site")
        ],
        axis=0,
    )
    return (right + tied / 2) / pairs


def harrell(frame, risk):
    return concordance_index(frame.followup_days, -risk, frame.recurrence)


def censoring_weights(frame, years):
    """Of positives and negatives alike. Recurrences are put a little earlier than the censorings of their day."""
    horizon, days = years * 365.25, frame.followup_days - 0.01 * frame.recurrence
    followed = KaplanMeierFitter().fit(days, 1 - frame.recurrence)
    known = (frame.followup_days > horizon) | (frame.recurrence == 1)
    return known / np.maximum(followed.survival_function_at_times(np.minimum(days, horizon)).values, 1e-9)

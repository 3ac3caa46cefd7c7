"""Two conditions, joined by AND or by OR.

Each condition asks for x near a target of its own. If both hold, their likelihoods multiply. If
one holds and we do not know which, they are averaged.
"""

import numpy as np
import pymc as pm
from scipy import stats

PRIOR_SD = 2.0
TOLERANCE = 0.7  # the sd of each condition's likelihood
TARGETS = {"A": -1.0, "B": 2.0}


def model(conditions=("A", "B"), all_hold=True):
    """Model x, given that all the `conditions` hold, or else that just one of them does."""
    targets = np.array([TARGETS[name] for name in conditions])
    with pm.Model(coords={"condition": conditions}) as two_conditions:
        x = pm.Normal("x", 0, PRIOR_SD)
        if all_hold:
            pm.Normal("target", x, TOLERANCE, observed=targets, dims="condition")
        else:
            even_odds = np.full(len(targets), 1 / len(targets))
            pm.NormalMixture("miss", even_odds, x - targets, TOLERANCE, observed=0.0)
    return two_conditions


def closed_form(conditions=("A", "B"), all_hold=True):
    """Add the precisions for AND. For OR, weight each condition's posterior by its evidence."""
    targets = np.array([TARGETS[name] for name in conditions])
    if all_hold:
        precision = PRIOR_SD**-2 + len(targets) * TOLERANCE**-2
        return {"x": stats.norm(targets.sum() * TOLERANCE**-2 / precision, precision**-0.5)}

    parts = [closed_form([name])["x"] for name in conditions]
    evidence = stats.norm(0, np.hypot(PRIOR_SD, TOLERANCE)).pdf(targets)

    class Either(stats.rv_continuous):
        def _pdf(self, x):
            return np.average([part.pdf(x) for part in parts], axis=0, weights=evidence)

        def _cdf(self, x):
            return np.average([part.cdf(x) for part in parts], axis=0, weights=evidence)

        def _munp(self, order):
            return np.average([part.moment(order) for part in parts], weights=evidence)

    return {"x": Either().freeze()}

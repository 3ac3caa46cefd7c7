"""Six insect sprays.

Each is used on a few plots, and the insects that are left are counted. How does each compare with
the one before? The counts are invented. This is a Poisson regression on one factor. Its six linked
coefficients are too many for quadrature, so it takes the importance route.
"""

import numpy as np
import pymc as pm
from scipy import stats

SPRAYS = list("ABCDEF")
COUNTS = (
    (11, 16, 13, 9),
    (15, 12, 19, 14),
    (2, 0, 3, 1),
    (4, 6, 3, 5),
    (3, 5, 1, 2),
    (17, 13, 21, 16),
)


def model(counts=COUNTS):
    """Model the log of the mean count, given a row of `counts` for each spray."""
    spray = np.repeat(SPRAYS, [len(row) for row in counts])
    dummies = (spray[:, None] >= SPRAYS[1:]).astype(float)
    with pm.Model(coords={"spray": SPRAYS[1:]}) as insect_sprays:
        log_mean = pm.Flat("intercept") + dummies @ pm.Flat("effect", dims="spray")
        pm.Poisson("insects", mu=pm.math.exp(log_mean), observed=np.concatenate(counts))
    return insect_sprays


def closed_form(counts=COUNTS):
    """Under flat priors the mean counts are independent gammas, whose ratios are beta prime."""
    totals, plots = np.array([(sum(row), len(row)) for row in counts], dtype=float).T
    ratio = stats.make_distribution(stats.betaprime)(a=totals[1:], b=totals[:-1])
    return {
        "intercept": stats.loggamma(totals[0], loc=-np.log(plots[0])),
        "effect": stats.log(ratio) + np.log(plots[:-1] / plots[1:]),
    }

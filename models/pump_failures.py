"""Five pumps.

Each pump has its own yearly failure rate, known only from a short record. The workshop can cope
unless the five rates add up to far more than the record suggests. How likely is that?
"""

import pymc as pm
from scipy import stats

PUMPS = "abcde"


def model(failures=(3, 0, 5, 1, 2), years=4):
    """Model each pump's rate, given its `failures` in so many `years`."""
    with pm.Model() as pump_failures:
        rates = [pm.Gamma(f"rate_{pump}", alpha=2, beta=1) for pump in PUMPS]
        for pump, rate, count in zip(PUMPS, rates, failures, strict=True):
            pm.Poisson(f"failures_{pump}", mu=rate * years, observed=count)
    return pump_failures


def closed_form(failures=(3, 0, 5, 1, 2), years=4):
    """Add the failures to the shape of each gamma, and the years to its rate."""
    return {
        f"rate_{pump}": stats.gamma(2 + count, scale=1 / (1 + years))
        for pump, count in zip(PUMPS, failures, strict=True)
    }

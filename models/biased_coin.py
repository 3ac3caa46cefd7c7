"""A coin of unknown bias.

Before the first toss, every bias between 0 and 1 is equally likely. How often does it land heads?
"""

import numpy as np
import pymc as pm
from scipy import stats

TOSSES = (1, 1, 1, 0, 1, 0, 1, 1, 0, 1)  # 1 is heads


def model(tosses=TOSSES):
    """Model the coin's bias, given each of its `tosses`."""
    with pm.Model(coords={"toss": range(len(tosses))}) as coin:
        tosses = pm.Data("tosses", np.array(tosses), dims="toss")

        bias = pm.Beta("bias", 1, 1)
        pm.Bernoulli("heads", p=bias, observed=tosses, dims="toss")
    return coin


def closed_form(tosses=TOSSES):
    """Add the heads and the tails to the uniform prior; their order does not matter."""
    heads = sum(tosses)
    tails = len(tosses) - heads
    return {"bias": stats.beta(1 + heads, 1 + tails)}

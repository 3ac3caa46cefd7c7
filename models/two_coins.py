"""Two coins, one fair and one biased.

We pick one of them at even odds, and toss it. Which did we pick?
"""

import pymc as pm
from scipy import stats


def model(tosses=3, heads=3, bias=0.8):
    """Model which coin gave these `heads`, if the biased one lands heads at the rate `bias`."""
    with pm.Model(coords={"kind": ["fair", "biased"]}) as two_coins:
        prior = pm.Data("prior", [0.5, 0.5], dims="kind")
        heads_rate = pm.Data("heads_rate", [0.5, bias], dims="kind")

        coin = pm.Categorical("coin", p=prior)
        pm.Binomial("heads", n=pm.Data("tosses", tosses), p=heads_rate[coin], observed=heads)
    return two_coins


def closed_form(tosses=3, heads=3, bias=0.8):
    """Multiply the even odds by each toss's likelihood ratio."""
    odds = (bias / 0.5) ** heads * ((1 - bias) / 0.5) ** (tosses - heads)
    return {"coin": stats.bernoulli(odds / (1 + odds))}

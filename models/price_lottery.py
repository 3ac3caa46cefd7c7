"""Price's lottery.

Richard Price's appendix to Bayes' essay asks how sure we can be, after watching some tickets
drawn, that the odds of a blank to a prize lie between 9:1 and 11:1.
"""

import pymc as pm
from scipy import stats

PRICES_RANGE = (1 / 12, 1 / 10)  # the prize rates at odds of 11:1 and 9:1


def model(tickets=11, prizes=1):
    """Model the prize rate, given the number of `prizes` among the `tickets` drawn."""
    with pm.Model() as lottery:
        p = pm.Beta("p", 1, 1)
        pm.Binomial("prizes", n=pm.Data("tickets", tickets), p=p, observed=prizes)
    return lottery


def closed_form(tickets=11, prizes=1):
    """Add the prizes and the blanks to the uniform prior, Beta(1, 1)."""
    blanks = tickets - prizes
    return {"p": stats.beta(1 + prizes, 1 + blanks)}

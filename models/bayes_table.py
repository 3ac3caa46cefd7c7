"""Bayes' table (1763).

A ball stops at an unseen place theta, anywhere between the table's left edge (0) and its right
edge (1). More balls follow, and we are told only how many stop to its left. Where is it?
"""

import pymc as pm
from scipy import stats


def model(balls=10, left=7):
    """Model the first ball's place, given that `left` of the other `balls` stop to its left."""
    with pm.Model() as table:
        theta = pm.Uniform("theta", 0, 1)
        pm.Binomial("left", n=pm.Data("balls", balls), p=theta, observed=left)
    return table


def closed_form(balls=10, left=7):
    """Return Bayes' answer: each ball adds one to its own side of a Beta(1, 1)."""
    return {"theta": stats.beta(1 + left, 1 + balls - left)}

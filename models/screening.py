"""The screening test.

Is someone who tests positive ill? When the illness is rare, most positives come from the many
healthy people, even with a good test.
"""

import numpy as np
import pymc as pm
from scipy import stats


def model(results=(1,), prevalence=0.01, sensitivity=0.9, false_positives=0.05):
    """Model a person's health, given independent test `results` (1 is positive)."""
    coords = {"state": ["healthy", "ill"], "test": range(len(results))}
    with pm.Model(coords=coords) as screening:
        prior = pm.Data("prior", [1 - prevalence, prevalence], dims="state")
        positive_rate = pm.Data("positive_rate", [false_positives, sensitivity], dims="state")
        results = pm.Data("results", np.array(results), dims="test")

        health = pm.Categorical("health", p=prior)
        pm.Bernoulli("positive", p=positive_rate[health], observed=results, dims="test")
    return screening


def closed_form(results=(1,), prevalence=0.01, sensitivity=0.9, false_positives=0.05):
    """Find the share of the ill among all the people who get these results."""
    ill = prevalence * stats.bernoulli(sensitivity).pmf(results).prod()
    healthy = (1 - prevalence) * stats.bernoulli(false_positives).pmf(results).prod()
    return {"health": stats.bernoulli(ill / (ill + healthy))}

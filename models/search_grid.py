"""The search grid.

Where is the wreck, now that we have looked and not found it? A pass over the right cell can miss,
so a miss lowers that cell's probability without clearing it.
"""

import numpy as np
import pymc as pm
from scipy import stats

CELLS = ["A", "B", "C", "D"]
PRIOR = [0.4, 0.3, 0.2, 0.1]


def model(misses=("A", "B"), detection=0.9):
    """Model the wreck's cell, given one fruitless pass over each cell in `misses`."""
    with pm.Model(coords={"cell": CELLS, "pass": range(len(misses))}) as search:
        prior = pm.Data("prior", PRIOR, dims="cell")
        searched = pm.Data("searched", np.array([CELLS.index(c) for c in misses]), dims="pass")

        wreck = pm.Categorical("wreck", p=prior)
        overhead = pm.math.eq(searched, wreck)
        pm.Bernoulli("found", p=detection * overhead, observed=[0] * len(misses), dims="pass")
    return search


def closed_form(misses=("A", "B"), detection=0.9):
    """Scale each cell by the chance that every pass over it missed, and normalise."""
    passes = np.array([misses.count(cell) for cell in CELLS])
    joint = PRIOR * (1 - detection) ** passes
    return {"wreck": stats.rv_discrete(values=(range(4), joint / joint.sum())).freeze()}

"""The search grid, listening for a beacon that may be dead.

The search for Air France 447 first trusted the recorders' beacons, which were silent. Silence
says less about the wreck once the model allows for that. It is the same beacon on every pass,
so its state is one variable, not one for each pass.
"""

import numpy as np
import pymc as pm
from scipy import stats

CELLS = ["A", "B", "C", "D"]
PRIOR = [0.4, 0.3, 0.2, 0.1]


def model(misses=("A", "A"), detection=0.77, dead=0.5):
    """Model the wreck and its beacon, given silence over each cell in `misses`."""
    coords = {"cell": CELLS, "state": ["dead", "alive"], "pass": range(len(misses))}
    with pm.Model(coords=coords) as search:
        searched = pm.Data("searched", np.array([CELLS.index(c) for c in misses]), dims="pass")

        wreck = pm.Categorical("wreck", p=pm.Data("wreck_prior", PRIOR, dims="cell"))
        beacon = pm.Categorical("beacon", p=pm.Data("beacon_prior", [dead, 1 - dead], dims="state"))
        audible = beacon * pm.math.eq(searched, wreck)
        pm.Bernoulli("heard", p=detection * audible, observed=[0] * len(misses), dims="pass")
    return search


def closed_form(misses=("A", "A"), detection=0.77, dead=0.5):
    """Add the map under a dead beacon, which silence leaves alone, to that under a live one."""
    passes = np.array([misses.count(cell) for cell in CELLS])
    if_dead = dead * np.array(PRIOR)
    if_alive = (1 - dead) * np.array(PRIOR) * (1 - detection) ** passes
    evidence = if_dead.sum() + if_alive.sum()
    return {
        "wreck": stats.rv_discrete(values=(range(4), (if_dead + if_alive) / evidence)).freeze(),
        "beacon": stats.bernoulli(if_alive.sum() / evidence),
    }

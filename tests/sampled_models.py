"""Models that only the importance route solves, for the tests of what is built on it."""

import numpy as np
import pymc as pm
from scipy import special, stats

TOLERANCE = 0.01
SIZE, SKEW = 6, 1.5
ROTATION = stats.ortho_group.rvs(SIZE, random_state=0)
ALONG_AN_AXIS = stats.skewnorm(SKEW)
PROBIT_MEANS = ROTATION.T @ np.full(SIZE, ALONG_AN_AXIS.mean())
PROBIT_LOG_EVIDENCE = SIZE * np.log(0.5)


def probit():
    """A success on each of six rotated axes. Along those, `z`, are independent skew normals."""
    with pm.Model() as model:
        z = pm.Deterministic("z", ROTATION @ pm.Normal("b", shape=SIZE))
        pm.Bernoulli("y", pm.math.invprobit(SKEW * z), observed=np.ones(SIZE, int))
    return model


def probit_draws(shape, rng):
    """Return true draws of the probit's `b`."""
    return ALONG_AN_AXIS.rvs((*shape, SIZE), random_state=rng) @ ROTATION


def logistic_data(rows=80):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 5))
    return {"x": x, "y": (rng.random(rows) < special.expit(x @ np.linspace(-1, 1, 5))).astype(int)}


def logistic(x, y):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Data("x", x) @ pm.Normal("b", 0, 2, shape=5), observed=y)
    return model


def grouped_data(rows=600):
    rng = np.random.default_rng(0)
    group = rng.integers(20, size=rows)
    chances = special.expit(rng.normal(size=20)[group])
    return {"group": group, "y": (rng.random(rows) < chances).astype(int)}


def random_intercepts(group, y):
    """A logistic regression whose intercepts are a latent field."""
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("tau"), shape=20)
        pm.Bernoulli("y", logit_p=effect[pm.Data("group", group)], observed=y)
    return model

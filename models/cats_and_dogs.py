"""Cats and dogs.

An animal is a cat or a dog, and its picture is a point in a plane, scattered about the centre for
its kind. Nothing is observed: this is the distribution that the four forms try to hold.
"""

import numpy as np
import pymc as pm
from scipy import stats

ANIMALS = ["cat", "dog"]
CENTRES = np.array([[-0.8, -0.6], [0.9, 0.7]])
SPREADS = np.array([0.55, 0.75])


def model(dogs=0.5):
    """Model the animal and its position, where `dogs` is the share of dogs."""
    with pm.Model(coords={"kind": ANIMALS}) as cats_and_dogs:
        animal = pm.Categorical("animal", p=pm.Data("shares", [1 - dogs, dogs], dims="kind"))
        spread = pm.Data("spreads", SPREADS, dims="kind")[animal]
        for axis, centres in zip("xy", CENTRES.T, strict=True):
            pm.Normal(axis, pm.Data(f"centres_{axis}", centres, dims="kind")[animal], spread)
    return cats_and_dogs


def closed_form(dogs=0.5):
    """Mix the two normals along each axis."""
    margins = {"animal": stats.bernoulli(dogs)}
    for axis, centres in zip("xy", CENTRES.T, strict=True):
        normals = [stats.Normal(mu=mu, sigma=sd) for mu, sd in zip(centres, SPREADS, strict=True)]
        margins[axis] = _frozen(stats.Mixture(normals, weights=[1 - dogs, dogs]))
    return margins


def _frozen(mixture):
    """Give SciPy's mixture the method names of its classic distributions."""

    class Classic(stats.rv_continuous):
        def _pdf(self, x):
            return mixture.pdf(x)

        def _cdf(self, x):
            return mixture.cdf(x)

        def _stats(self):
            return mixture.mean(), mixture.variance(), None, None

    return Classic(name="mixture").freeze()

"""Build the `Posterior` of a model that has been read, under some powers of its likelihoods."""

from collections.abc import Mapping

import numpy as np

from tableball.expr.kernels import Array
from tableball.graph.reading import Reading
from tableball.integrate.sampling import Sampling
from tableball.posterior.posterior import Posterior
from tableball.posterior.tempering import tempered_likelihoods


def posterior_of(
    reading: Reading,
    powers: Mapping[str, Array],
    like: Posterior | None = None,
    sampling: Sampling | None = None,
) -> Posterior:
    """Solve a model that has been read, with the plan of a `like` posterior if one is given."""
    return Posterior(reading, tempered_likelihoods(reading, powers), powers, None, like, sampling)


def prior_of(posterior: Posterior) -> Posterior:
    """Solve the same model with no evidence, though still with its constraints."""
    reading = posterior.reading.first or posterior.reading
    powers = {factor.name: np.zeros(()) for factor in reading.likelihoods}
    return posterior_of(reading, powers, sampling=posterior.solution.sampling)

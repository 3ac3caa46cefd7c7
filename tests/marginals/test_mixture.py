import numpy as np
import pytest
from scipy import stats

from tableball.blocks.gaussian.normal import Normal
from tableball.marginals.mixture import Components, Mixture

Q = np.array([1e-12, 1e-4, 0.055, 0.3, 0.5, 0.945, 0.9999, 1 - 1e-12])
rng = np.random.default_rng(0)
MIXTURES = {
    "betas": (stats.beta, rng.uniform(0.3, 9, (2, 1, 600))),
    "a funnel": (Normal(), [np.zeros((1, 600)), np.geomspace(1e-6, 10, 600)[None]]),
    "two far modes": (
        Normal(),
        [np.tile([-12.0, 12.0], (300, 1)).T.reshape(1, -1), np.ones((1, 600))],
    ),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_quantiles_of_many_components(name):
    family, arguments = MIXTURES[name]
    mixture = Mixture(Components(family, list(arguments), np.full(600, 1 / 600)))
    q = Q[:-1] if name == "betas" else Q  # floats cannot hold a Beta's last quantile
    x = mixture.ppf(np.zeros(len(q), int), q)[:, None]
    below, above = (tail(x, *arguments).mean(axis=1) for tail in (family.cdf, family.sf))
    np.testing.assert_allclose(np.where(q > 0.5, above, below), np.minimum(q, 1 - q), rtol=1e-8)

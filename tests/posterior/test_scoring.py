"""The free coordinates of subset simulation carry the posterior's own distribution."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import tableball as tb
from tableball.expr import algebra as a
from tableball.posterior.scoring import EVENT_THRESHOLD, ScoredPosterior

GRID = np.linspace(-25, 25, 100_001)


@pytest.mark.parametrize(
    ("prior", "cut", "truth"),
    [
        (lambda: pm.Normal("x", 1, 2), 2, stats.norm(1, 2)),
        (lambda: pm.Gamma("x", 3, 2), 2, stats.gamma(3, scale=0.5)),
        (lambda: pm.Uniform("x", -1, 3), 2, stats.uniform(-1, 4)),
        (lambda: pm.Poisson("x", 3), 2, stats.poisson(3)),
        (lambda: pm.Binomial("x", 4, 0.7), 2, stats.binom(4, 0.7)),
        (lambda: pm.Dirichlet("x", [2.0, 5.0])[0], 0.3, stats.beta(2, 5)),
    ],
)
def test_the_density_and_the_scores_give_the_probability(prior, cut, truth):
    with pm.Model() as model:
        event = prior() > cut
    posterior, rng = tb.solve(model), np.random.default_rng(0)
    [factor] = posterior.solution.factors
    space = ScoredPosterior(
        posterior.solution,
        a.total(factor.log_density),
        posterior.reading.expression(event),
        posterior.solution.draw(100, rng),
    )
    on_grid = space.population(GRID[:, None])
    weights = special.softmax(on_grid.attached[0])
    assert weights @ (on_grid.scores > EVENT_THRESHOLD) == pytest.approx(truth.sf(cut), abs=1e-3)
    positions = space.draw(2000, rng)[:, 0]
    assert stats.kstest(positions, lambda u: np.interp(u, GRID, weights.cumsum())).pvalue > 1e-4

import numpy as np
import pytest
from scipy import stats

import tableball as tb
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import flatten
from tableball.expr.nodes import evaluate
from tests.generators import random_coupled_model, random_model, random_network
from tests.oracles import BruteForce, draws_of, log_joint

DRAWS = 4000


def possible(posterior, draws):
    """Say of each joint draw whether the posterior density is above zero there."""
    point = posterior.reading.point(
        {name: np.moveaxis(draws[name].astype(float), 0, -1) for name in posterior.var_names}
    )
    allowed = np.ones(DRAWS, dtype=bool)
    for variable, value in point.items():
        low, high, integer, _ = variable.range
        of_its_kind = value == np.floor(value) if integer else np.isfinite(value)
        allowed &= flatten((value >= low) & (value <= high) & of_its_kind, 1).all(axis=0)
    for logs in evaluate([a.total(f.log_density) for f in posterior.solution.factors], point):
        allowed &= logs != -np.inf
    return allowed


def assert_jointly_right(posterior, truth, seed):
    """Compare the draws' means of random products of the variables with the truth's."""
    draws, rng = draws_of(posterior, DRAWS, seed), np.random.default_rng(seed)
    assert possible(posterior, draws).all()
    drawn, exact = (
        np.hstack([x[name].reshape(len(x[name]), -1) for name in truth.points])
        for x in (draws, truth.points)
    )
    scale = np.maximum(truth.moments(exact)[1], 0.1)
    waves = rng.normal(size=(len(scale), 8)) / scale[:, None] / np.sqrt(len(scale))
    mean, sd = truth.moments(np.cos(exact @ waves + 1))
    np.testing.assert_array_less(
        np.abs(np.cos(drawn @ waves + 1).mean(axis=0) - mean), 5 * sd / np.sqrt(DRAWS) + 1e-9
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_model_against_brute_force(seed):
    model, rules = random_model(seed)
    posterior, truth = tb.solve(model), BruteForce(model, **rules)
    truth.assert_matches(posterior)
    assert_jointly_right(posterior, truth, seed)


@pytest.mark.parametrize(("dimensions", "seed"), [(3, 0), (3, 1), (3, 2), (3, 3), (4, 0)])
def test_random_model_of_more_dimensions_against_brute_force(dimensions, seed):
    model, rules = random_coupled_model(seed, dimensions)
    posterior, truth = tb.solve(model), BruteForce(model, **rules)
    assert max(len(part.measure.axes) for part in posterior.solution.parts) == dimensions
    truth.assert_matches(posterior, 1e-4)
    assert_jointly_right(posterior, truth, seed)


@pytest.mark.parametrize("seed", range(20))
def test_random_network_against_brute_force(seed):
    model, rules = random_network(seed)
    posterior, truth = tb.solve(model), BruteForce(model, **rules)
    truth.assert_matches(posterior, 1e-10)
    assert_jointly_right(posterior, truth, seed)


def log_conditional(block, point, values):
    """The log density that a block claims for its variables, at one point."""
    everything = layout.concat(block.variables)
    x = np.concatenate([values[variable].ravel() for variable in block.variables])
    if block.states:
        matches, chances = block.outcomes(layout.reduce("all", a.apply("eq", everything, x))).at(
            point
        )
        return np.log((matches * chances).sum())
    family, arguments, independent, _ = block.conditional(everything)
    if independent:
        return family.logpdf(x, *arguments(point)[..., 0]).sum()
    means, _ = arguments(point)[..., 0]
    return stats.multivariate_normal.logpdf(x, means, block.covariance(everything)(point)[..., 0])


@pytest.mark.parametrize("seed", range(40, 80))
def test_the_identity(seed):
    """For the true posterior q, log p(θ, data) - log q(θ) is the log evidence at every θ."""
    model, _ = random_model(seed)
    posterior, rng = tb.solve(model), np.random.default_rng(seed)
    part = posterior.solution.part_with(prior.variable for prior in posterior.reading.priors)
    constant = sum(
        other.measure.log_mass
        for other in posterior.solution.parts
        if not other.factors[0].variables
    )
    log_p = log_joint(model)
    for _ in range(3):
        u, state = part.measure.draw(1, rng)
        point = part.point(u, state)
        log_q = part.measure.log_density(u, state) - part.coordinates(u)[1] - part.measure.log_mass
        values = dict(point)
        for block in part.collapse.blocks:
            values |= block.draw(point, 1, rng)
            log_q = log_q + log_conditional(block, point, values)
        named = {prior.name: values[prior.variable] for prior in posterior.reading.priors}
        assert log_p(named) - log_q == pytest.approx(part.measure.log_mass + constant, abs=1e-8)
        assert log_p(named) - log_q == pytest.approx(posterior.log_evidence, abs=1e-6)

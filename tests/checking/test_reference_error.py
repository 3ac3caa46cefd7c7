"""A reference that comes from quadrature is right only to an absolute error."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import tableball as tb
from tableball.checking.closed_form import compare_exact
from tableball.marginals.distribution import Distribution
from tableball.marginals.rules import Marginals

ERROR = 1e-4


class Blunted(Distribution):
    """A distribution that has lost `ERROR` from each tail, and says so."""

    def __init__(self, exact):
        self.exact, self.discrete = exact, exact.discrete

    def moments(self, elements):
        return self.exact.moments(elements)

    def support(self, elements):
        return self.exact.support(elements)

    def accuracy(self, elements):
        return np.full(len(elements), ERROR)

    def tail(self, elements, x, upper):
        return np.clip((self.exact.tail(elements, x, upper) - ERROR) / (1 - 2 * ERROR), 0, 1)

    def density(self, elements, x):
        density = self.exact.density(elements, x)
        return np.where(density < ERROR, 0, density)

    def ppf(self, elements, q):
        return self.exact.ppf(elements, q)


class BluntedMarginals(Marginals):
    def __call__(self, expr):
        return Blunted(super().__call__(expr))


def blunted(distribution, *parameters):
    with pm.Model():
        distribution("x", *parameters)
        posterior = tb.solve()
    posterior._marginals = BluntedMarginals(posterior._marginals.solution)
    return posterior


@pytest.mark.parametrize(
    ("prior", "truth", "wild"),
    [((pm.Normal, 0, 1), stats.norm(), 10), ((pm.Binomial, 30, 0.2), stats.binom(30, 0.2), 2.5)],
)
def test_a_tail_computed_as_empty_raises_no_alarm(prior, truth, wild):
    posterior = blunted(*prior)
    draws = truth.rvs((4, 1000), random_state=0).astype(float)
    draws[0, 0] = truth.isf(ERROR / 5)
    assert posterior["x"].sf(draws[0, 0]) == 0
    assert tb.check({"x": draws}, posterior).passed
    draws[0, 0] = wild
    assert tb.check({"x": draws}, posterior).verdict == "fail"


def test_a_long_run_is_not_held_to_more_than_the_reference_knows(monkeypatch):
    monkeypatch.setitem(globals(), "ERROR", 1e-3)
    draws = np.random.default_rng(0).normal(size=(4, 50_000))
    assert tb.check({"x": draws}, blunted(pm.Normal, 0, 1)).passed
    assert tb.check({"x": draws + 0.15}, blunted(pm.Normal, 0, 1)).verdict == "fail"


def test_a_closed_form_is_matched_to_the_error_of_the_cdf():
    assert compare_exact(blunted(pm.Normal, 0, 1), {"x": stats.norm()}).passed
    assert not compare_exact(blunted(pm.Normal, 0, 1), {"x": stats.norm(1e-5)}).passed

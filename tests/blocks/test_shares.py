"""A block's log mass, shared out among independent sets, against a formula for each set."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tableball.blocks.conjugate.block import Conjugate
from tableball.blocks.gaussian.block import Gaussian
from tableball.blocks.tables.block import Tables
from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Variable, constant, node
from tableball.expr.ranges import Range
from tableball.expr.terms import Term

BATCH = 3
REAL, POSITIVE, BINARY = Range(), Range(0.0), Range(0, 1, integer=True)


def term(weight, statistic, base):
    weight = weight if hasattr(weight, "op") else constant(weight)
    return Term(layout.broadcast(weight, base.shape), statistic, base)


def square(base, sd):
    sd = sd if hasattr(sd, "op") else constant(sd)
    return term(a.mul(-0.5, a.power(sd, -2)), 2.0, base)


def shares_of(kind, variables, terms, point, states=None):
    [block] = kind.build(variables, terms, states or {})
    with np.errstate(all="ignore"):
        shares = block.log_mass_shares(point)
    assert len(shares) == sum(variable.size for variable in block.variables)
    return shares


def normal_log_mass(design, y, sd):
    """For standard normal coefficients, with no normalising constant in any term."""
    if not len(y):
        return design.shape[1] * np.log(2 * np.pi) / 2
    covariance = design @ design.T + sd**2 * np.eye(len(y))
    constants = sum(design.shape) * np.log(2 * np.pi) / 2 + len(y) * np.log(sd)
    return stats.multivariate_normal.logpdf(y, cov=covariance) + constants


@pytest.mark.parametrize("scales", ["known", "shared", "own"])
@pytest.mark.parametrize(("groups", "rows"), [(3, 5), (3, 60), (40, 70), (40, 900)])
def test_lines_with_zero_coefficients_and_a_group_without_data(groups, rows, scales):
    rng = np.random.default_rng(rows)
    g = rng.integers(1, groups, rows)
    design = rng.normal(size=(rows, 2)) * (rng.random((rows, 2)) < 0.6)
    y = rng.normal(size=rows)
    first, second = Variable("first", (groups,), REAL), Variable("second", (groups,), REAL)
    sd = Variable("sd", (groups,), POSITIVE)
    sds = np.full((groups, BATCH), 0.7) if scales == "known" else rng.uniform(1, 2, (groups, BATCH))
    which = np.arange(groups) * (scales == "own")
    mean = a.add(
        *(a.mul(x, layout.gather(v, g)) for x, v in zip(design.T, [first, second], strict=True))
    )
    noise = 0.7 if scales == "known" else layout.gather(sd, which[g])
    terms = [square(first, 1.0), square(second, 1.0), square(a.sub(mean, y), noise)]
    shares = shares_of(Gaussian, [first, second], terms, {sd: sds})
    for k in range(groups):
        expected = [normal_log_mass(design[g == k], y[g == k], s) for s in sds[which[k]]]
        assert_allclose(shares[k] + shares[groups + k] - expected, 0, atol=1e-9)


@pytest.mark.parametrize("each", [1, 8])
def test_an_undefined_or_improper_normal_set_leaves_the_others_alone(each):
    g = np.repeat(np.arange(1, 4), each)  # element 0 is in no term
    y = np.random.default_rng(0).normal(size=len(g))
    x, sd = Variable("x", (4,), REAL), Variable("sd", (4,), POSITIVE)
    shift = Variable("shift", (4,), REAL)
    residuals = a.sub(a.add(layout.gather(x, g), layout.gather(shift, g)), y)
    terms = [square(layout.take(x, np.s_[1:]), 1.0), square(residuals, layout.gather(sd, g))]
    point = {sd: np.array([[1.0], [np.nan], [2.0], [3.0]]), shift: np.zeros((4, 1))}
    shares = shares_of(Gaussian, [x], terms, point)[:, 0]
    expected = [normal_log_mass(np.ones((each, 1)), y[g == k], k) for k in (2, 3)]
    assert_allclose(shares, [np.inf, np.nan, *expected])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_walk_in_each_group(transposed):
    """Transposed, the axis that is guessed for the walk runs across the groups."""
    size = 20
    y = np.random.default_rng(0).normal(size=(size, size))
    steps = Variable("steps", y.shape, REAL)
    walks = node("cumsum", [a.transpose(steps) if transposed else steps], y.shape, 1)
    terms = [square(steps, 1.0), square(a.sub(walks, y), 0.5)]
    shares = shares_of(Gaussian, [steps], terms, {}).reshape(y.shape)
    expected = [normal_log_mass(np.tri(size), own, 0.5) for own in y]
    assert_allclose(shares.sum(axis=0 if transposed else 1), expected)


def test_gamma_elements():
    x, rate = Variable("x", (4,), POSITIVE), Variable("rate", (4,), REAL)
    terms = [term(np.arange(4.0), "log", x), term(a.neg(rate), 1.0, x)]
    shares = shares_of(Conjugate, [x], terms, {rate: np.array([[2.0], [-1.0], [np.nan], [3.0]])})
    assert_allclose(shares[:, 0], [np.log(1 / 2), np.inf, np.nan, np.log(6 / 3**4)])


def test_simplexes():
    alpha = np.array([[1.0, 2.5, 4.0], [0.3, 0.0, 2.0], [5.0, 0.5, 1.0]])
    x = Variable("x", alpha.shape, Range(0.0, 1.0), simplex=True)
    shares = shares_of(Conjugate, [x], [term(alpha - 1, "log", x)], {})
    expected = special.gammaln(alpha).sum(axis=1) - special.gammaln(alpha.sum(axis=1))
    assert_allclose(shares.reshape(alpha.shape).sum(axis=1), expected)


@pytest.mark.parametrize("groups", [5, 2_500])
def test_indicators_of_which_one_is_undefined(groups):
    z, odds = Variable("z", (groups,), BINARY), Variable("odds", (groups,), REAL)
    values = np.random.default_rng(0).normal(size=(groups, BATCH))
    values[2, 1] = np.nan
    shares = shares_of(Tables, [z], [term(odds, 1.0, z)], {odds: values}, {z: range(2)})
    assert_allclose(shares, np.log1p(np.exp(values)))


def test_tables_of_unlike_components():
    z, w = Variable("z", (6,), BINARY), Variable("w", (), REAL)
    left, right, strengths = np.array([0, 0, 1, 2]), np.array([3, 3, 4, 4]), np.arange(1.0, 5.0)
    both = a.mul(layout.gather(z, left), layout.gather(z, right))
    terms = [term(a.mul(strengths, w), 1.0, both)]
    shares = shares_of(Tables, [z], terms, {w: np.array([0.4])}, {z: range(2)})[:, 0]
    three = [0.4 * hub * (3 * one + 4 * two) for one, two, hub in product(range(2), repeat=3)]
    expected = [np.log(3 + np.exp(0.4 * 3)), special.logsumexp(three), np.log(2)]
    assert_allclose([shares[own].sum() for own in ([0, 3], [1, 2, 4], [5])], expected)


def test_running_totals_within_groups():
    z, targets = Variable("z", (3, 12), BINARY), np.array([2.0, 5.0, 9.0])
    terms = [term(-1.0, 2.0, a.sub(a.total(z, [1]), targets))]
    shares = shares_of(Tables, [z], terms, {}, {z: range(2)})
    k = np.arange(13)
    expected = np.log(np.exp(-((k - targets[:, None]) ** 2)) @ special.comb(12, k))
    assert_allclose(shares[: z.size].reshape(z.shape).sum(axis=1), expected)
    assert not shares[z.size :].any()


def test_a_running_total_across_independent_sets_is_refused():
    z = Variable("z", (12,), BINARY)
    total = layout.linear(np.r_[np.ones(11), 0.0][None], z, ())
    with pytest.raises(NoExactSolution, match="independent groups"):
        shares_of(Tables, [z], [term(-1.0, 2.0, total)], {}, {z: range(2)})

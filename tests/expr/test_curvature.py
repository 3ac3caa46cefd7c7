"""What is proved of an expression's curvature holds along random chords."""

import numpy as np
import pytest

from tableball.expr import algebra as a
from tableball.expr.curvature import curvature, degree, is_log_concave
from tableball.expr.nodes import Variable, evaluate
from tableball.expr.ranges import Range

X, Y = Variable("x", (2,), Range()), Variable("y", (2,), Range(0.0))


def random_expression(rng, depth):
    if depth == 0:
        return X if rng.random() < 0.5 else Y
    x = random_expression(rng, depth - 1)
    match rng.integers(4):
        case 0:
            return a.apply(
                str(rng.choice(["exp", "softplus", "log", "abs", "log_ndtr", "log1mexp"])), x
            )
        case 1:
            return a.power(x, float(rng.choice([-2, -1, 0.5, 1.5, 2, 3])))
        case 2:
            return a.apply(str(rng.choice(["mul", "div"])), x, rng.normal(size=2))
    op = str(rng.choice(["add", "sub", "mul", "maximum", "minimum", "logaddexp"]))
    return a.apply(op, x, random_expression(rng, depth - 1))


def test_no_proof_is_wrong():
    rng, proved = np.random.default_rng(0), 0
    ends = {X: rng.normal(size=(2, 2, 200)), Y: rng.lognormal(size=(2, 2, 200))}
    for _ in range(1000):
        expr = random_expression(rng, rng.integers(1, 4))
        [at_ends] = evaluate([expr], ends, 2)
        [middle] = evaluate([expr], {v: x.mean(axis=1) for v, x in ends.items()})
        with np.errstate(all="ignore"):
            sag = (at_ends.mean(axis=1) - middle) / (1 + np.abs(middle))
        convex, concave = curvature(expr)
        assert not (convex and (sag < -1e-9).any())
        assert not (concave and (sag > 1e-9).any())
        proved += convex != concave
    assert proved > 200


def test_data_can_make_a_density_log_concave():
    prior = a.sub(a.mul(-0.5, a.log(Y)), Y)
    assert not is_log_concave(prior)
    assert is_log_concave(a.add(prior, a.mul(3.0, a.log(a.mul(2.0, Y)))))


@pytest.mark.parametrize(
    ("low", "high", "convex"), [(a.power(X, 2), 1, True), (1, a.power(X, 2), False)]
)
def test_the_support_must_be_convex(low, high, convex):
    assert is_log_concave(a.require(a.neg(Y), a.at_least(high, low))) == convex


def test_degree():
    assert degree(a.mul(a.power(a.sub(X, 1), 2), a.div(Y, 3))) == 3
    assert degree(a.div(X, Y)) == degree(a.power(Y, 0.5)) == np.inf

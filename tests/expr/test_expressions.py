"""Our expressions against PyTensor's own evaluation of the graphs that they are read from."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from tableball.expr.affine import AffineSpace, obstacle
from tableball.expr.algebra import joint
from tableball.expr.elements import Elements
from tableball.expr.incidence import incidence
from tableball.expr.nodes import Variable, evaluate
from tableball.expr.ranges import Range
from tableball.expr.terms import expand
from tableball.graph.translate import Translator

M = np.arange(9.0).reshape(3, 3) / 5 - 0.7
# Each takes a 3 × 3 matrix, a positive vector and a vector of indices, and gives a 3 × 3 matrix.
LINEAR = [
    lambda x, s, i: x.T,
    lambda x, s, i: 1 - x,
    lambda x, s, i: x * s,
    lambda x, s, i: x / s[:, None] + s**2,
    lambda x, s, i: pt.dot(M, x) - x @ pt.constant(M),
    lambda x, s, i: pt.outer(s, s + 1) @ x,
    lambda x, s, i: x @ (s[:, None] * M[0]),
    lambda x, s, i: x[[2, 2, 0]],
    lambda x, s, i: x[i],
    lambda x, s, i: x[:, i],
    lambda x, s, i: x[i[:, None], i - 3],
    lambda x, s, i: x[::-1].cumsum(axis=1),
    lambda x, s, i: x - x.mean(axis=0),
    lambda x, s, i: x.sum() * M,
    lambda x, s, i: pt.switch(M > 0, x, s),
    lambda x, s, i: pt.switch(i, 2 * x, x.T),
    lambda x, s, i: pt.concatenate([x[1:], s[None]]),
    lambda x, s, i: x[[0, 0]].inc(x[1]),
    lambda x, s, i: x[:, 1].set(x[0, 0]),
    lambda x, s, i: pt.linalg.solve_triangular(pt.diag(s) + M, x, lower=True),
]
NONLINEAR = [
    lambda x, s, i: x + pt.exp(x / 9),
    lambda x, s, i: x * x.T,
    lambda x, s, i: (x * s) ** 2 / 9,
    lambda x, s, i: pt.sqrt(x**2),
    lambda x, s, i: pt.log(s * pt.sigmoid(x)),
    lambda x, s, i: pt.log(1 - pt.sigmoid(x / 9)),
    lambda x, s, i: 1 / (1 + pt.exp(-x)),
    lambda x, s, i: pt.switch(x > 0.123, x, 0),
    lambda x, s, i: pt.clip(x, -0.3, s),
    lambda x, s, i: pt.special.softmax(x, axis=0),
    lambda x, s, i: x - x.max(axis=1),
    lambda x, s, i: pt.sort(x, axis=0),
    lambda x, s, i: ((x > 0.123) + (x > -1.234)) * 2.0 + i // 2,
]


@pytest.mark.parametrize("seed", range(120))
def test_random_expression(seed):
    rng, linear = np.random.default_rng(seed), seed % 2 == 0
    inputs = [pt.matrix("x"), pt.vector("s"), pt.lvector("i")]
    x, s, i = variables = [
        Variable("x", (3, 3), Range()),
        Variable("s", (3,), Range(0.0)),
        Variable("i", (3,), Range(0, 2, True)),
    ]
    graph = inputs[0]
    for step in [
        *rng.choice(LINEAR, 2),
        rng.choice(LINEAR if linear else NONLINEAR),
        rng.choice(LINEAR),
    ]:
        graph = step(graph, *inputs[1:])
    values = [rng.normal(size=(3, 3, 5)), rng.uniform(1, 2, (3, 5)), rng.integers(3, size=(3, 5))]
    function = pytensor.function(inputs, graph, mode="FAST_COMPILE", on_unused_input="ignore")
    expected = np.stack(
        [function(*(v[..., k] for v in values)) for k in range(5)], axis=-1
    ).reshape(9, 5)
    expr = Translator({}, dict(zip(inputs, variables, strict=True)))(graph)
    point = {v: value.astype(float) for v, value in zip(variables, values, strict=True)}

    def check(found, wanted=expected):
        np.testing.assert_allclose(
            np.broadcast_to(found, wanted.shape), wanted, rtol=1e-8, atol=1e-9
        )

    check(evaluate([expr], point)[0].reshape(9, -1))
    assert expr.range.low <= expected.min() + 1e-12
    assert expr.range.high >= expected.max() - 1e-12
    pick = Elements(lambda node: isinstance(node, Variable))
    check(np.stack(np.broadcast_arrays(*evaluate([pick(expr, k) for k in range(9)], point))))
    for targets in ({x}, {s}, {x, s, i}):
        check(
            evaluate([joint(term.value() for term in expand(expr, targets))], point)[0],
            expected.sum(axis=0),
        )
    links = incidence(expr, {x: 0}, 9).toarray() != 0
    for k in range(9):
        [moved] = evaluate([expr], point | {x: point[x] + np.eye(9)[k].reshape(3, 3, 1)})
        check(moved.reshape(9, -1)[~links[:, k]], expected[~links[:, k]])
    if obstacle(expr, {x}) is None:
        space = AffineSpace([x])
        rows, columns, entries = space.entries(space.form(expr))
        products = (
            evaluate([entries], point)[0] * np.vstack([point[x].reshape(9, 5), np.ones(5)])[columns]
        )
        check((rows == np.arange(9)[:, None]) @ products)
    else:
        assert not linear

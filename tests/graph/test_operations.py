"""Every operation that we translate, against the values that PyMC compiles for it."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import SplineWrapper
from pytensor import scalar
from pytensor.compile import optdb
from pytensor.compile.ops import deep_copy_op
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import Assert
from pytensor.tensor import special
from scipy.interpolate import UnivariateSpline

from tableball.errors import NoExactSolution
from tableball.expr.nodes import Variable, ancestry, evaluate
from tableball.expr.ranges import Range
from tableball.graph import operations
from tableball.graph.translate import Translator
from tests.oracles import MODE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, Y, K = pt.dscalar("x"), pt.dscalar("y"), pt.lscalar("k")
REALS = [-800.0, -40.0, -2.5, -0.5, 0.3, 1.0, 2.5, 9.0, 40.0, 800.0]
POINTS = list(itertools.product(REALS, [-30.0, 0.3, 790.0], [-3, 0, 2]))
V = pt.stack([X, Y, X - 1.5])
M = pt.stack([pt.stack([X**2 + 1, 0.5]), pt.stack([0.5, Y**2 + 1])])
FLAGS = pt.stack([X > 0, Y > 0, K > 0])

UNARY = [
    *("abs", "sign", "neg", "floor", "ceil", "trunc", "round", "identity", "isnan"),
    *("sqr", "sqrt", "reciprocal", "exp", "expm1", "log", "log2", "log1p", "log1mexp"),
    *("sigmoid", "softplus", "erf", "erfc", "erfcx", "gammaln"),
    *("sin", "cos", "tan", "tanh", "arctan", "arcsin"),
]
BINARY = [
    *("add", "sub", "mul", "true_div", "pow", "mod", "arctan2", "maximum", "minimum", "second"),
    *("gt", "ge", "lt", "le", "eq", "neq"),
]
ELEMENTWISE = {name: getattr(pt, name)(X) for name in UNARY} | {
    name: getattr(pt, name)(X, Y) for name in BINARY
}
OTHERS = {
    "switch": pt.switch(K, X, Y),
    "ifelse": pytensor.ifelse(X > Y, V, 2 * V),
    "clip": pt.clip(X, -1, 2),
    "crossed clip": pt.clip(X, Y, 0.5),
    "logic": ((X > 0) & (Y > 0)) | ~(K > 0),
    "exclusive or": (X > 0) ^ (Y > 0),
    "bits": (K & 6) | ~K,
    "sum of truths": (X > 0) + (Y > 0),
    "count of truths": FLAGS.sum(),
    "dot of truths": pt.dot(FLAGS, FLAGS[::-1]),
    "running truths": pt.cumsum(FLAGS),
    "cast to an integer": X.astype("int32"),
    "cast to a truth": (K * X).astype(bool),
    "integer division": pt.stack([K // 2, K % 2, K // -2, K**2]),
    "set into integers": pt.stack([K, K])[0].set(X),
    "set into truths": FLAGS[0].set(K),
    "comparisons with NaN": pt.stack(
        [pt.sqrt(X) >= 0, pt.sqrt(X) < 0, ~(pt.sqrt(X) > -1), pt.exp(pt.log(X) / 2) > 0]
    ),
    "range of a mapped NaN": pt.abs(pt.arcsin(X)) - 1 >= -1,
    "0 / 0": pt.abs(K / pt.maximum(K, 0)) - 1 >= -1,
    "reductions": pt.stack([V.sum(), V.prod(), V.max(), V.min(), FLAGS.all(), FLAGS.any()]),
    "logsumexp": pt.stack([pt.logsumexp(V), pt.logaddexp(X, Y)]),
    "softmax": pt.stack([special.softmax(V, axis=0), special.log_softmax(V, axis=0)]),
    "xlogy": pt.stack([special.xlogy(K, X), special.xlog1py(K, X)]),
    "shapes": pt.specify_shape(deep_copy_op(M), (2, 2)).T.reshape((4,)) * M.shape[0],
    "alloc": pt.alloc(X, 2) + pt.empty((2,))[:].set(Y),
    "diagonal": pt.diagonal(M),
    "split and join": pt.concatenate(pt.split(V, [1, 2], n_splits=2)[::-1]),
    "cumsum": pt.cumsum(V),
    "index": pt.stack([V[K], V[::-1][0], V[[2, 0]][1]]),
    "increment": V[[0, 0]].inc(Y),
    "scalars": pt.tensor_from_scalar(scalar.exp(pt.scalar_from_tensor(Y / 9))),
    "assertion": Assert("holds")(X, Y < 1e3),
    "products": pt.dot(M, M) + pt.stack([M, M]) @ M,
    "inverse": pt.linalg.inv(M),
    "triangular": pt.linalg.solve_triangular(pt.linalg.cholesky(M), V[:2], lower=True),
    "spline": SplineWrapper(UnivariateSpline([-1, 0, 3], [0, 2, 1], k=1, s=0, ext="zeros"))(V),
    "median": pt.stack([pt.median(V), pt.median(M)]),
    "empty scan": pytensor.scan(
        lambda last: [last * X, last + Y], outputs_info=[X, None], n_steps=0, return_updates=False
    )[0].sum()
    + X,
}
OPAQUE = {"median"}  # it sorts

E = pt.exp(X)
# A graph for each of PyTensor's stabilising rewrites of arithmetic, by the rewrite's name.
STABILISED = {
    "local_1msigmoid": 1 - pt.sigmoid(X),
    "local_div_exp_to_mul_exp": E / pt.exp(Y),
    "local_erf_minus_one": pt.erf(X) - 1,
    "local_erf_neg_minus_one": pt.erfc(-X) - 1,
    "local_exp_log_softmax": pt.exp(special.log_softmax(V, axis=0)),
    "local_exp_over_1_plus_exp": pt.log(3 * E / (1 + E)),
    "local_expm1": pt.exp(X * 1e-20) - 1,
    "local_inv_odds_sigmoid": (1 - pt.sigmoid(X / 2)) / pt.sigmoid(X / 2),
    "local_log1p": pt.log(1 + X * 1e-20),
    "local_log1p_plusminus_exp": pt.stack([pt.log1p(E), pt.log1p(-pt.exp(X * 1e-20))]),
    "local_log_add_exp": pt.log(E + pt.exp(Y) + pt.exp(X - 1)),
    "local_log_div": pt.log(2 / E),
    "local_log_erfc": pt.log(pt.erfc(X)),
    "local_log_iv": pt.log(pt.iv(2, X)),
    "local_log_kv": pt.log(pt.kv(2, X)),
    "local_log_prod_to_sum_log": pt.log(pt.prod(V * 1e-200)),
    "local_log_softmax_from_logsumexp": V - pt.logsumexp(V, keepdims=True),
    "local_log_sqrt_sqr": pt.log(pt.sqrt(E)),
    "local_log_sum_exp": pt.log(pt.exp(V).sum()),
    "local_logsoftmax": pt.log(special.softmax(V, axis=0)[1]),
    "local_mul_exp_to_exp_add": E * pt.exp(-Y),
    "local_odds_sigmoid": pt.sigmoid(X / 2) / (1 - pt.sigmoid(X / 2)),
    "local_one_minus_erf": pt.log(1 - pt.erf(X)),
    "local_one_minus_erfc": 1 - pt.erfc(X * 1e-20),
    "local_one_plus_erf": pt.log(0.5 * (pt.erf(X) + 1)),
    "local_reciprocal_1_plus_exp": pt.log(1 - 1 / (pt.exp(-X) + 1)),
    "local_sigm_times_exp": E * pt.sigmoid(-X),
    "local_softmax_stabilize": pt.exp(V) / pt.exp(V).sum(keepdims=True),
    "log1msigm_to_softplus": pt.log(1 - pt.sigmoid(X)),
    "log1p_neg_sigmoid": pt.log1p(-pt.sigmoid(X)),
    "logdiffexp_to_log1mexpdiff": pt.log(E - pt.exp(Y)),
    "logmexpm1_to_log1mexp": pt.log(-pt.expm1(X)),
    "logsigm_to_softplus": pt.log(pt.sigmoid(X)),
}
GRAPHS = ELEMENTWISE | OTHERS | STABILISED


def translated(graph):
    variables = [Variable("x", (), Range()), Variable("y", (), Range())]
    variables.append(Variable("k", (), Range(-3, 2, integer=True)))
    return Translator({}, dict(zip([X, Y, K], variables, strict=True)))(graph), variables


@pytest.mark.parametrize("name", GRAPHS)
def test_operation(name):
    function = pm.compile([X, Y, K], GRAPHS[name], mode=MODE, on_unused_input="ignore")
    theirs = np.stack([function(*point) for point in POINTS], axis=-1).astype(float)
    expr, variables = translated(GRAPHS[name])
    [ours] = evaluate([expr], dict(zip(variables, np.array(POINTS).T, strict=True)))
    ours = np.broadcast_to(ours, theirs.shape)
    # Where PyTensor's value is still lost to rounding, ours may be better.
    compared = np.isfinite(theirs) if name in STABILISED else np.full(theirs.shape, True)
    np.testing.assert_allclose(ours[compared], theirs[compared], rtol=1e-9, atol=1e-300)
    assert not ((ours < expr.range.low) | (ours > expr.range.high)).any()
    assert name in OPAQUE or all(step.op != "call" for step in ancestry([expr]))


def test_every_translated_operation_has_a_row():
    ops = [v.owner.op for v in ancestors(GRAPHS.values()) if v.owner]
    by_rule = {operations.translate_operation.dispatch(type(op)) for op in ops}
    assert by_rule >= set(operations.translate_operation.registry.values())
    names = {type(getattr(op, "scalar_op", op)).__name__.lower() for op in ops}
    assert names >= {*operations._SCALAR, *operations._LOGICAL}


def test_every_stabilising_rewrite_has_a_row():
    words = ("exp", "log", "erf", "sigm", "softmax")
    names = {name for name in optdb["stabilize"]._names if any(word in name for word in words)}
    # One is for a matrix exponential, and one for gradients.
    assert names - set(STABILISED) == {"expm_of_diag", "local_grad_log_erfc_neg"}


@pytest.mark.parametrize(
    "graph",
    [
        (X > 0).astype("int8") * 100 + K.astype("int8") * 50,
        (K + 70) ** 11,
        2 ** (30 * K + 90),
        2**K,
        6 // K,
        6 % K,
        K.astype("uint8"),
        pt.prod(pt.stack([K, K, K]) * 10**7),
    ],
    ids=["int8", "power", "exponent", "negative exponent", "// 0", "% 0", "unsigned", "product"],
)
def test_an_integer_that_does_not_fit_is_never_a_number(graph):
    expr, variables = translated(graph)
    try:
        [ours] = evaluate([expr], dict(zip(variables, np.array(POINTS).T, strict=True)))
    except NoExactSolution:
        return
    assert np.isnan(ours).any()

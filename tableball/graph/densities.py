"""Log densities of the conjugate and the commonest families, in PyMC's parameters and constants.

Any other family is read from PyMC's own log density. These are written out because PyMC's forms
hide their statistics behind guards against rounding, and lose digits at very large counts.
Building one of its graphs also takes longer than solving a small model.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy import special

from tableball.expr import layout
from tableball.expr.algebra import (
    Operand,
    add,
    apply,
    div,
    gammaln,
    log,
    log1p,
    log_complement,
    mul,
    neg,
    plus,
    power,
    ravel,
    require,
    sub,
    total,
    weigh,
)
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Shape, Variable, ancestry, constant, rebuilt
from tableball.graph.ordinal import Ordinal, as_ordinal

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
# PyMC tests that probabilities sum to one with `isclose`, whose tolerances these are.
SUM_RTOL, SUM_ATOL = 1e-5, 1e-8


class Density(NamedTuple):
    """A distribution with its parameters filled in."""

    formula: Callable[[Expr], Expr]
    valid: Sequence[Expr] = ()  # what the parameters must satisfy
    low: Operand = -inf
    high: Operand = inf
    simplex: bool = False

    def log_density(self, x: Expr) -> Expr:
        """Return the log density, which is -inf outside the support or for invalid parameters."""
        low, high = constant(self.low), constant(self.high)
        inside = [] if x.range.low >= low.range.high else [_at_least(x, low)]
        inside += [] if x.range.high <= high.range.low else [_at_least(high, x)]
        result = self.formula(x)
        if len(result.shape) < len(x.shape):
            inside = [
                layout.reduce("all", condition, [-1]) for condition in inside if condition.shape
            ]
        return require(result, *inside, *self.valid)


def _above(x: Operand, y: Operand) -> Expr:
    return apply("gt" if _may_be_undefined(x, y) else "above", x, y)


def _at_least(x: Operand, y: Operand) -> Expr:
    return apply("ge" if _may_be_undefined(x, y) else "at_least", x, y)


def _may_be_undefined(*operands: Operand) -> bool:
    """Say whether these may hold a NaN that must fail a parameter check, as it does in PyMC.

    Three kinds of NaN leave the check's result unknown instead: one from overflow, one from a
    failed factorisation, which may be rounding, and one in the data, which is reported as missing.
    """
    doubtful = [x for x in operands if isinstance(x, Expr) and x.may_be_nan]
    return bool(doubtful) and not any(
        x.may_be_nan and x.op in ("cholesky", "constant") for x in ancestry(doubtful)
    )


def _positive(*parameters: Expr) -> list[Expr]:
    return [_above(parameter, 0) for parameter in parameters]


def _probability(p: Expr) -> list[Expr]:
    return [_at_least(p, 0), _at_least(1, p)]


def _probabilities(p: Expr) -> list[Expr]:
    signs = [] if p.range.low >= 0 else [layout.reduce("all", _at_least(p, 0), [-1])]
    return [*signs, _sums_to_one(p)]


def _sums_to_one(p: Expr) -> Expr:
    if _is_simplex(p) and not p.may_be_nan:
        return constant(1.0)
    return _at_least(SUM_RTOL + SUM_ATOL, apply("abs", sub(total(p, [-1]), 1)))


def rows_sum_to_one(table: Array) -> bool:
    """Say whether an array sums to one along its last axis, everywhere."""
    return bool((np.abs(table.sum(axis=-1) - 1.0) <= SUM_RTOL).all())


def _is_simplex(p: Expr) -> bool:
    """Say whether the last axis is known to sum to one."""
    match p.op, p.args:
        case "constant", _:
            return rows_sum_to_one(p.data)
        case "exp", (logs,) if logs.op == "sub":  # a softmax
            return logs is sub(logs.args[0], layout.reduce("logsumexp", logs.args[0], [-1], True))
        case "lookup", (table, _) if len(table.shape) > 1:
            return _is_simplex(table)
        case "switch", (condition, *branches) if condition.shape[-1:] in ((), (1,)):
            return all(b.shape[-1:] == p.shape[-1:] and _is_simplex(b) for b in branches)
        case "gather", (source,) if source.shape[-1:] == p.shape[-1:]:
            rows = np.sort(p.data, axis=-1)
            whole = (
                rows - rows[..., :1] // p.shape[-1] * p.shape[-1] == np.arange(p.shape[-1])
            ).all()
            return bool(whole) and _is_simplex(source)
    return isinstance(p, Variable) and p.simplex


def _log_choose(successes: Expr, failures: Operand) -> Expr:
    arrangements = apply("log_beta", add(successes, 1), add(failures, 1))
    return neg(add(arrangements, log(plus(successes, failures, 1))))


def _trials(p: Expr, successes: Operand, failures: Operand) -> Expr:
    return add(weigh(successes, log(p)), weigh(failures, log_complement(p)))


def _normal(mu: Expr, sigma: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return sub(mul(-0.5, power(div(sub(x, mu), sigma), 2)), add(log(sigma), LOG_ROOT_TWO_PI))

    return Density(formula, _positive(sigma))


def _student_t(nu: Expr, mu: Expr, sigma: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        exponent = div(add(nu, 1), 2)
        # A difference of log gammas would be lost in rounding as nu grows.
        height = neg(add(apply("log_beta", div(nu, 2), 0.5), mul(0.5, log(nu))))
        fall = mul(exponent, log1p(div(power(div(sub(x, mu), sigma), 2), nu)))
        return sub(sub(height, log(sigma)), fall)

    return Density(formula, _positive(sigma, nu))


def _cauchy(alpha: Expr, beta: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return sub(sub(-np.log(np.pi), log(beta)), log1p(power(div(sub(x, alpha), beta), 2)))

    return Density(formula, _positive(beta))


def _upper_half(whole: Density, centre: Operand = 0) -> Density:
    return Density(lambda x: add(whole.formula(x), np.log(2)), whole.valid, centre)


def _log_normal(mu: Expr, sigma: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return require(sub(_normal(mu, sigma).formula(log(x)), log(x)), _above(x, 0))

    return Density(formula, _positive(sigma), 0)


def _flat(low: float) -> Callable[[], Density]:
    return lambda: Density(lambda x: layout.broadcast(constant(0.0), x.shape), low=low)


def _even(width: Expr) -> Callable[[Expr], Expr]:
    return lambda x: layout.broadcast(neg(log(width)), np.broadcast_shapes(x.shape, width.shape))


def _uniform(lower: Expr, upper: Expr) -> Density:
    return Density(_even(sub(upper, lower)), [_at_least(upper, lower)], lower, upper)


def _discrete_uniform(lower: Expr, upper: Expr) -> Density:
    return Density(_even(add(sub(upper, lower), 1)), [_at_least(upper, lower)], lower, upper)


def _beta(alpha: Expr, beta: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return sub(_trials(x, sub(alpha, 1), sub(beta, 1)), apply("log_beta", alpha, beta))

    return Density(formula, _positive(alpha, beta), 0, 1)


def _gamma(alpha: Expr, scale: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        normaliser = add(gammaln(alpha), mul(alpha, log(scale)))
        return sub(sub(weigh(sub(alpha, 1), log(x)), div(x, scale)), normaliser)

    return Density(formula, _positive(alpha, scale), 0)


def _inverse_gamma(alpha: Expr, beta: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        normaliser = sub(gammaln(alpha), mul(alpha, log(beta)))
        return require(
            neg(plus(mul(add(alpha, 1), log(x)), div(beta, x), normaliser)), _above(x, 0)
        )

    return Density(formula, _positive(alpha, beta), 0)


def _laplace(mu: Expr, b: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return neg(plus(div(apply("abs", sub(x, mu)), b), log(b), np.log(2)))

    return Density(formula, _positive(b))


def _weibull(alpha: Expr, beta: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        factor = sub(add(log(alpha), weigh(sub(alpha, 1), log(x))), mul(alpha, log(beta)))
        return sub(factor, apply("pow", div(x, beta), alpha))

    return Density(formula, _positive(alpha, beta), 0)


def _pareto(alpha: Expr, m: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return sub(add(log(alpha), mul(alpha, log(m))), mul(add(alpha, 1), log(x)))

    return Density(formula, _positive(alpha, m), m)


def _bernoulli(p: Expr) -> Density:
    return Density(lambda x: _trials(p, x, sub(1, x)), _probability(p), 0, 1)


def _binomial(n: Expr, p: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return add(_log_choose(x, sub(n, x)), _trials(p, x, sub(n, x)))

    return Density(formula, [_at_least(n, 0), *_probability(p)], 0, n)


def _negative_binomial(n: Expr, p: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return sub(_trials(p, n, x), add(apply("log_beta", n, add(x, 1)), log(add(n, x))))

    return Density(formula, [_above(n, 0), *_probability(p)], 0)


def _geometric(p: Expr) -> Density:
    return Density(lambda x: _trials(p, 1, sub(x, 1)), _probability(p), 1)


def _poisson(mu: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        return sub(sub(weigh(x, log(mu)), mu), gammaln(add(x, 1)))

    return Density(formula, [_at_least(mu, 0)], 0)


def _log_chances(p: Expr) -> Expr:
    """Return log p, keeping the far tails of an ordered logistic: the gaps between sigmoids."""
    if p.op == "gather":
        return layout.gather(_log_chances(p.args[0]), p.data) if p.args[0].op == "sub" else log(p)
    if p.op == "sub":
        upper, lower = map(_logits, p.args)
        if upper is not None and lower is not None and upper.variables and lower.variables:
            return log(sub(apply("sigmoid", upper), apply("sigmoid", lower)))
    return log(p)


def _logits(chances: Expr) -> Expr | None:
    """Return the log odds of an arrangement of sigmoids and constants, or None for any other."""
    if chances.op == "sigmoid":
        return chances.args[0]
    if chances.op == "constant":
        return constant(special.logit(chances.data))
    if chances.op not in ("gather", "concat"):
        return None
    parts = [part for arg in chances.args if (part := _logits(arg)) is not None]
    return rebuilt(chances, parts) if len(parts) == len(chances.args) else None


def _categorical(p: Expr) -> Density:
    if (ordinal := as_ordinal(p)) is not None:
        return _ordinal(ordinal, p.shape)
    states = p.shape[-1]

    def formula(x: Expr) -> Expr:
        if p.op == "lookup" and len(p.args[0].shape) == 2:  # index once, and copy no rows
            table, row = p.args
        else:
            table, row = p, constant(layout.positions(p.shape[:-1]))
        cell = ravel([row, _clipped(x, states)], [table.size // states, states])
        return layout.lookup(layout.reshape(_log_chances(table), (table.size,)), cell)

    return Density(formula, _probabilities(p), 0, states - 1)


def _ordinal(ordinal: Ordinal, shape: Shape) -> Density:
    rows, states = layout.positions(shape[:-1]), shape[-1]

    def formula(x: Expr) -> Expr:
        x = _clipped(x, states)
        if not x.variables and x.range.integer:  # only the observed categories are computed
            return ordinal.log_chances(rows, x.data.astype(np.intp))
        table = ordinal.log_chances(rows[..., None], np.arange(states))
        cell = ravel([constant(rows), x], [rows.size, states])
        return layout.lookup(layout.reshape(table, (table.size,)), cell)

    return Density(formula, [ordinal.in_order], 0, states - 1)


def _clipped(x: Expr, states: int) -> Expr:
    """Return the nearest category, so that a value outside the support can still be looked up."""
    if x.range.low < 0 or x.range.high >= states:
        return apply("minimum", apply("maximum", x, 0), states - 1)
    return x


def _multinomial(n: Expr, p: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        states = x.shape[-1]
        earlier = layout.move(x, lambda array: array[..., None, :])
        ways = _log_choose(x, total(mul(np.tri(states, k=-1), earlier), [-1]))
        return require(total(add(ways, weigh(x, log(p))), [-1]), apply("eq", total(x, [-1]), n))

    return Density(formula, [_at_least(n, 0), *_probabilities(p)], 0)


def _dirichlet(alpha: Expr) -> Density:
    def formula(x: Expr) -> Expr:
        normaliser = sub(total(gammaln(alpha), [-1]), gammaln(total(alpha, [-1])))
        return sub(total(weigh(sub(alpha, 1), log(x)), [-1]), normaliser)

    return Density(formula, [layout.reduce("all", _above(alpha, 0), [-1])], 0, 1, simplex=True)


def _dirac_delta(c: Expr) -> Density:
    bounds = (c.range.low, c.range.high)
    return Density(lambda x: require(constant(0.0), apply("eq", x, c)), (), *bounds)


FAMILIES: dict[Any, Callable[..., Density]] = {
    pm.Normal: _normal,
    pm.HalfNormal: lambda loc, sigma: _upper_half(_normal(loc, sigma), loc),
    pm.StudentT: _student_t,
    pm.HalfStudentT: lambda nu, sigma: _upper_half(_student_t(nu, constant(0.0), sigma)),
    pm.Cauchy: _cauchy,
    pm.HalfCauchy: lambda beta: _upper_half(_cauchy(constant(0.0), beta)),
    pm.LogNormal: _log_normal,
    pm.Flat: _flat(-inf),
    pm.HalfFlat: _flat(0),
    pm.Uniform: _uniform,
    pm.Beta: _beta,
    pm.Gamma: _gamma,
    pm.Exponential: lambda scale: _gamma(constant(1.0), scale),
    pm.InverseGamma: _inverse_gamma,
    pm.Laplace: _laplace,
    pm.Weibull: _weibull,
    pm.Pareto: _pareto,
    pm.Dirichlet: _dirichlet,
    pm.Bernoulli: _bernoulli,
    pm.Binomial: _binomial,
    pm.NegativeBinomial: _negative_binomial,
    pm.Geometric: _geometric,
    pm.Poisson: _poisson,
    pm.Categorical: _categorical,
    pm.Multinomial: _multinomial,
    pm.DiscreteUniform: _discrete_uniform,
    pm.DiracDelta: _dirac_delta,
}


_BY_TYPE = {family.rv_type: build for family, build in FAMILIES.items()}


def family_of(op: Any) -> Callable[..., Density] | None:
    """Return the density of a random operation. A subclass may differ, so it gets none."""
    return _BY_TYPE.get(type(op))

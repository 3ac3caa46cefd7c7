"""Expectations: exact where they can be, and otherwise from draws."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, evaluate
from tableball.expr.terms import expand
from tableball.posterior.dispatch import Laws
from tableball.posterior.marginal import signed_mean

CELLS_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Estimate:
    """A posterior expectation or probability.

    Attributes
    ----------
    value : float or ndarray
    error : float or ndarray
        In the unit of `value`: the numerical error, or the standard error of an estimate from draws.
    method : {"exact", "quadrature", "draws"}
    """

    value: Array
    error: Array
    method: Literal["exact", "quadrature", "draws"]

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        value, error = (
            np.array2string(np.asarray(x), precision=p)
            for x, p in ((self.value, 6), (self.error, 2))
        )
        return (
            f"{value} (exact)" if self.method == "exact" else f"{value} ± {error} ({self.method})"
        )


def _exact(laws: Laws, expr: Expr) -> Array:
    """Return means stacked on their errors. The mean of a sum needs no joint distribution."""
    if expr.size == 1 and len(terms := expand(expr, expr.variables, nonlinear=False)) > 0:
        if all(term.statistic == 1 for term in terms) and terms[0].base is not expr:
            with suppress(NoExactSolution):
                total = sum(_weighed(term.weight.data, _of_law(laws, term.base)) for term in terms)
                if np.isfinite(total).all():
                    return np.reshape(total, (2, *expr.shape))
    return _of_law(laws, expr)


def _weighed(weights: Array, parts: Array) -> Array:
    means, errors = parts[:, weights != 0]
    return np.array([weights[weights != 0] @ means, np.abs(weights[weights != 0]) @ errors])


def _of_law(laws: Laws, expr: Expr) -> Array:
    mean, var, error = laws(expr).moments(np.arange(expr.size)).reshape(3, *expr.shape)
    return np.stack([signed_mean(mean, var, expr.range), error])


def expectation(laws: Laws, expr: Expr, draws: int, rng: np.random.Generator) -> Estimate:
    """Return the posterior mean of each element of an expression."""
    with suppress(NoExactSolution):
        mean, error = _exact(laws, expr)
        return Estimate(mean[()], error, "quadrature" if np.any(error) else "exact")
    width = expr.size + sum(f.variable.size for f in laws.solution.factors if f.variable)
    sizes = np.diff(
        np.linspace(0, draws, min(draws, 1 + draws * width // CELLS_AT_ONCE) + 1).astype(int)
    )
    means, squares = [], []
    for size in sizes:
        [values] = evaluate([expr], laws.solution.draw(int(size), rng))
        means.append(values.mean(axis=-1))
        squares.append(values.var(axis=-1))
    mean = np.average(means, axis=0, weights=sizes)
    var = np.average(squares + (means - mean) ** 2, axis=0, weights=sizes)
    if expr.range.binary:  # no hits at all must not read as certainty
        share = (mean * draws + 1) / (draws + 2)
        var = share * (1 - share)
    return Estimate(mean, np.sqrt(var / (draws - 1)), "draws")

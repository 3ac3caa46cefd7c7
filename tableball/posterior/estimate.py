"""Expectations: exact where they can be, and otherwise from draws."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, evaluate
from tableball.posterior.laws import Laws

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


def expectation(laws: Laws, expr: Expr, draws: int, rng: np.random.Generator) -> Estimate:
    """Return the posterior mean of each element of an expression."""
    with suppress(NoExactSolution):
        mean, var, error = laws(expr).moments(np.arange(expr.size)).reshape(3, *expr.shape)
        mean = np.where(np.isnan(mean) & np.isinf(var) & (expr.range.low > -np.inf), np.inf, mean)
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

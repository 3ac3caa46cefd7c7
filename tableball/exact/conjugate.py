"""Eliminate variables whose density, given the rest, is in an exponential family.

Every factor adds its weights on the variable's statistics, and the family reads the totals. A pair
needs no rule of its own: a prior is just one more factor.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from scipy import special, stats

from tableball.expr.kernels import Array, flatten, log_beta
from tableball.expr.nodes import Expr, Point, Variable, evaluate, footprint
from tableball.expr.terms import Statistic

type Totals = Mapping[Statistic, Array]
"""The weight on each statistic. Under "floor" is the largest lower bound that a factor sets."""


@dataclass(frozen=True)
class Family:
    """An exponential family.

    Attributes
    ----------
    name : str
    accepts : callable
        Says whether a variable with these statistics is of this family.
    parameters : callable
        Takes the totals and returns the usual parameters, all positive if the density is proper.
    log_normaliser : callable
        Takes the parameters and returns the log of the integral of exp(Σ total × statistic).
    marginal : callable
        Takes the parameters and returns each element's SciPy distribution, followed by its
        arguments. Freezing it would cost more than the rest of a solve.
    draw : callable
        Takes a generator, a shape and the parameters. By default, draws are from the marginal.
    """

    name: str
    accepts: Callable[[Variable, Set[Statistic]], bool]
    parameters: Callable[[Totals], tuple[Array, ...]]
    log_normaliser: Callable[..., Array]
    marginal: Callable[..., Any]
    draw: Callable[..., Array] | None = None


def _lives_on(variable: Variable, low: float, high: float) -> bool:
    return variable.range[:2] == (low, high) and not variable.simplex


def _powers(statistics: Set[Statistic]) -> list[float]:
    return [statistic for statistic in statistics if not isinstance(statistic, str)]


def _gamma_family(name: str, fits: Callable[[float], bool], marginal: Callable[..., Any]) -> Family:
    """Return a family of densities x^(k·shape - 1) exp(-rate·x^k), for the powers k that fit."""

    def accepts(variable: Variable, statistics: Set[Statistic]) -> bool:
        powers = _powers(statistics)
        alone = len(powers) == 1 and statistics <= {"log", *powers}
        return _lives_on(variable, 0, inf) and alone and fits(powers[0])

    def parameters(totals: Totals) -> tuple[Array, ...]:
        [power] = _powers(totals.keys())
        shape, rate = (totals["log"] + 1) / power, -totals[power]
        return (shape, rate) if abs(power) == 1 else (shape, rate, np.full(rate.shape, abs(power)))

    def log_normaliser(shape: Array, rate: Array, power: Array | float = 1.0) -> Array:
        return special.gammaln(shape) - shape * np.log(rate) - np.log(power)

    return Family(name, accepts, parameters, log_normaliser, marginal)


class _Beta(type(stats.beta)):  # type: ignore[misc]
    # SciPy's own quantiles go astray far out in a tail, as for Beta(0.5, 3) below 1e-8.
    def _ppf(self, q: Array, a: Array, b: Array) -> Array:
        return special.betaincinv(a, b, q)

    def _isf(self, q: Array, a: Array, b: Array) -> Array:
        return special.betainccinv(a, b, q)


class _InversePowerGamma(type(stats.gengamma)):  # type: ignore[misc]
    def _munp(self, n: int, a: Array, c: Array) -> Array:
        # SciPy's formula gives a finite number for a moment that does not exist.
        return np.where(a + n / c > 0, special.poch(a, n / c), np.inf)


_beta = _Beta(a=0.0, b=1.0, name="beta")
_inverse_power_gamma = _InversePowerGamma(a=0.0, name="gengamma")


def _log_dirichlet_normaliser(alpha: Array) -> Array:
    earlier = np.cumsum(alpha, axis=-2)
    return log_beta(earlier[..., :-1, :], alpha[..., 1:, :])


def _others(alpha: Array) -> Array:
    """Sum all elements but one, without the subtraction that would lose a small total."""
    before = np.cumsum(np.insert(alpha, 0, 0.0, axis=-2), axis=-2)[..., :-1, :]
    after = np.cumsum(np.insert(alpha[..., ::-1, :], 0, 0.0, axis=-2), axis=-2)[..., -2::-1, :]
    return before + after


def _draw_dirichlet(rng: np.random.Generator, size: tuple[int, ...], alpha: Array) -> Array:
    # In logs, since gamma draws of a small shape underflow.
    logs = np.log(rng.gamma(alpha + 1, size=size)) - rng.exponential(size=size) / alpha
    return special.softmax(logs, axis=-2)


FAMILIES = (
    Family(
        "Beta",
        accepts=lambda x, used: _lives_on(x, 0, 1) and used <= {"log", "log_complement"},
        parameters=lambda totals: (totals["log"] + 1, totals["log_complement"] + 1),
        log_normaliser=log_beta,
        marginal=lambda a, b: (_beta, a, b),
    ),
    Family(
        "Dirichlet",
        accepts=lambda x, used: x.simplex and used <= {"log"},
        parameters=lambda totals: (totals["log"] + 1,),
        log_normaliser=_log_dirichlet_normaliser,
        marginal=lambda alpha: (_beta, alpha, _others(alpha)),
        draw=_draw_dirichlet,
    ),
    Family(
        "Pareto",
        accepts=lambda x, used: (
            x.range.low >= 0 and x.range.high == inf and used <= {"log", "floor"}
        ),
        parameters=lambda totals: (-totals["log"] - 1, totals["floor"]),
        log_normaliser=lambda alpha, m: -np.log(alpha) - alpha * np.log(m),
        marginal=lambda alpha, m: (stats.pareto, alpha, 0.0, m),
    ),
    _gamma_family("Gamma", lambda k: k == 1, lambda a, rate: (stats.gamma, a, 0.0, 1 / rate)),
    _gamma_family("InverseGamma", lambda k: k == -1, lambda a, b: (stats.invgamma, a, 0.0, b)),
    _gamma_family(
        "PowerGamma", lambda k: k > 0, lambda a, b, k: (stats.gengamma, a, k, 0.0, b ** (-1 / k))
    ),
    _gamma_family(
        "InversePowerGamma",
        lambda k: k < 0,
        lambda a, b, k: (_inverse_power_gamma, a, -k, 0.0, b ** (1 / k)),
    ),
)


def family_for(variable: Variable, statistics: Set[Statistic]) -> Family | None:
    """Return the family that has this support and these statistics, if there is one."""
    return next((family for family in FAMILIES if family.accepts(variable, statistics)), None)


class Conjugate:
    """One variable, eliminated by its family's normaliser."""

    def __init__(
        self, variable: Variable, family: Family, totals: Mapping[Statistic, Expr]
    ) -> None:
        self.variables, self.family, self._totals = [variable], family, dict(totals)
        self.width, cost = footprint([variable, *totals.values()])
        self.cost = cost + 40 * variable.size

    def parameters(self, point: Point) -> tuple[Array, ...]:
        """Return the parameters, each with the variable's shape and a batch axis."""
        [variable] = self.variables
        totals: dict[Statistic, Array] = dict.fromkeys(("log", "log_complement"), np.zeros(1))
        totals["floor"] = np.array([variable.range.low])
        totals |= zip(self._totals, evaluate(list(self._totals.values()), point), strict=True)
        parameters = self.family.parameters(totals)
        return np.broadcast_arrays(np.empty((*variable.shape, 1)), *parameters)[1:]

    def log_mass(self, point: Point) -> Array:
        """Return the log of the integral over the variable, which is +inf if it is improper."""
        parameters = self.parameters(point)
        improper = np.any([flatten(p <= 0, 1).any(axis=0) for p in parameters], axis=0)
        return np.where(
            improper, np.inf, flatten(self.family.log_normaliser(*parameters), 1).sum(axis=0)
        )

    def draw(self, point: Point, count: int, rng: np.random.Generator) -> Point:
        """Return one draw for each point."""
        [variable] = self.variables
        parameters, size = self.parameters(point), (*variable.shape, count)
        if self.family.draw is not None:
            return {variable: self.family.draw(rng, size, *parameters)}
        distribution, *arguments = self.family.marginal(*parameters)
        return {variable: distribution.rvs(*arguments, size=size, random_state=rng)}

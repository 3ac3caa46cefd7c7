"""The exponential families that a conjugate variable may belong to."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from scipy import special, stats

from tableball.blocks.conjugate.statistics import FLOOR
from tableball.expr.kernels import Array, log_beta
from tableball.expr.nodes import Variable
from tableball.expr.terms import Statistic

LEAST_PLAIN_SHARE = 1e-280  # nearer to zero, SciPy's Beta density may raise an OverflowError

type Totals = Mapping[Statistic, Array]
"""The weight on each statistic. Under `FLOOR` is the largest lower bound that a factor sets."""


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
        Takes the parameters and returns the log of the integral of exp(Σ total × statistic), for
        each element. The elements of a simplex share theirs.
    marginal : scipy.stats.rv_continuous
        The distribution of each element. Freezing it would cost more than the rest of a solve.
    arguments : callable
        Takes the parameters and returns the marginal's shapes, location and scale.
    draw : callable
        Takes a generator, a shape and the parameters. By default, draws are from the marginal.
    has_power_tail : bool
        Whether its tail falls only as a power, so that its moments may not exist.
    log_ratio : callable or None
        Takes some parameters, and then what is added to each. Returns the change in the log
        normaliser, with all its digits however large the parameters are.
    """

    name: str
    accepts: Callable[[Variable, Set[Statistic]], bool]
    parameters: Callable[[Totals], tuple[Array, ...]]
    log_normaliser: Callable[..., Array]
    marginal: Any
    arguments: Callable[..., tuple[Array | float, ...]]
    draw: Callable[..., Array] | None = None
    has_power_tail: bool = False
    log_ratio: Callable[[Sequence[Array], Sequence[Array]], Array] | None = None


def _lives_on(variable: Variable, low: float, high: float) -> bool:
    return variable.range[:2] == (low, high) and not variable.simplex


def _powers(statistics: Set[Statistic]) -> list[float]:
    return [statistic for statistic in statistics if not isinstance(statistic, str)]


def _gamma_family(
    name: str, fits: Callable[[float], bool], marginal: Any, arguments: Callable[..., Any]
) -> Family:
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

    return Family(
        name,
        accepts,
        parameters,
        log_normaliser,
        marginal,
        arguments,
        has_power_tail=fits(-1.0),
        log_ratio=_gamma_ratio,
    )


def _log_rising(x: Array, count: Array) -> Array:
    """Return log Γ(x + count) - log Γ(x), with no difference of two huge numbers."""
    return np.where(count == 0, 0.0, special.gammaln(count) - log_beta(x, count))


def _gamma_ratio(parameters: Sequence[Array], added: Sequence[Array]) -> Array:
    (shape, rate, *_), (count, exposure, *_) = parameters, added
    shrinkage = shape * np.log1p(exposure / rate) + count * np.log(rate + exposure)
    return _log_rising(shape, count) - shrinkage


def _beta_ratio(parameters: Sequence[Array], added: Sequence[Array]) -> Array:
    (a, b), (successes, failures) = parameters, added
    each = _log_rising(a, successes) + _log_rising(b, failures)
    return each - _log_rising(a + b, successes + failures)


def _dirichlet_ratio(parameters: Sequence[Array], added: Sequence[Array]) -> Array:
    [alpha], [counts] = parameters, added
    return _log_rising(alpha, counts).sum(axis=-2) - _log_rising(alpha.sum(-2), counts.sum(-2))


class _Beta(type(stats.beta)):  # type: ignore[misc]
    # SciPy's own quantiles go astray far out in a tail, as for Beta(0.5, 3) below 1e-8.
    def _ppf(self, q: Array, a: Array, b: Array) -> Array:
        return special.betaincinv(a, b, q)

    def _isf(self, q: Array, a: Array, b: Array) -> Array:
        return special.betainccinv(a, b, q)

    def _pdf(self, x: Array, a: Array, b: Array) -> Array:
        is_near_zero = (x > 0) & (x < LEAST_PLAIN_SHARE)
        density = super()._pdf(np.where(is_near_zero, 0.5, x), a, b)
        if not is_near_zero.any():
            return density
        return np.where(is_near_zero, np.exp(self.logpdf(x, a, b)), density)


class _InversePowerGamma(type(stats.gengamma)):  # type: ignore[misc]
    def _munp(self, n: int, a: Array, c: Array) -> Array:
        # SciPy's formula gives a finite number for a moment that does not exist.
        return np.where(a + n / c > 0, special.poch(a, n / c), np.inf)


_beta = _Beta(a=0.0, b=1.0, name="beta")
_inverse_power_gamma = _InversePowerGamma(a=0.0, name="gengamma")


def _log_dirichlet_normaliser(alpha: Array) -> Array:
    earlier = np.cumsum(alpha, axis=-2)
    # Each element but the first splits a Beta fraction from the sum of those before it.
    return np.insert(log_beta(earlier[..., :-1, :], alpha[..., 1:, :]), 0, 0.0, axis=-2)


def _others(alpha: Array) -> Array:
    """Sum all elements but one, without the subtraction that would lose a small total."""
    before = np.cumsum(np.insert(alpha, 0, 0.0, axis=-2), axis=-2)[..., :-1, :]
    after = np.cumsum(np.insert(alpha[..., ::-1, :], 0, 0.0, axis=-2), axis=-2)[..., -2::-1, :]
    return before + after


def _draw_dirichlet(rng: np.random.Generator, size: tuple[int, ...], alpha: Array) -> Array:
    # In logs, since gamma draws of a small shape underflow.
    logs = np.log(rng.gamma(alpha + 1, size=size)) - rng.exponential(size=size) / alpha
    return special.softmax(logs, axis=-2)


BETA = Family(
    "Beta",
    accepts=lambda x, used: _lives_on(x, 0, 1) and used <= {"log", "log_complement"},
    parameters=lambda totals: (totals["log"] + 1, totals["log_complement"] + 1),
    log_normaliser=log_beta,
    marginal=_beta,
    arguments=lambda a, b: (a, b),
    log_ratio=_beta_ratio,
)

FAMILIES = (
    BETA,
    Family(
        "Dirichlet",
        accepts=lambda x, used: x.simplex and used <= {"log"},
        parameters=lambda totals: (totals["log"] + 1,),
        log_normaliser=_log_dirichlet_normaliser,
        marginal=_beta,
        arguments=lambda alpha: (alpha, _others(alpha)),
        draw=_draw_dirichlet,
        log_ratio=_dirichlet_ratio,
    ),
    Family(
        "Pareto",
        accepts=lambda x, used: x.range.low >= 0 and x.range.high == inf and used <= {"log", FLOOR},
        parameters=lambda totals: (-totals["log"] - 1, totals[FLOOR]),
        log_normaliser=lambda alpha, m: -np.log(alpha) - alpha * np.log(m),
        marginal=stats.pareto,
        arguments=lambda alpha, m: (alpha, 0.0, m),
        has_power_tail=True,
    ),
    _gamma_family("Gamma", lambda k: k == 1, stats.gamma, lambda a, rate: (a, 0.0, 1 / rate)),
    _gamma_family("InverseGamma", lambda k: k == -1, stats.invgamma, lambda a, b: (a, 0.0, b)),
    _gamma_family(
        "PowerGamma", lambda k: k > 0, stats.gengamma, lambda a, b, k: (a, k, 0.0, b ** (-1 / k))
    ),
    _gamma_family(
        "InversePowerGamma",
        lambda k: k < 0,
        _inverse_power_gamma,
        lambda a, b, k: (a, -k, 0.0, b ** (1 / k)),
    ),
)


def family_for(variable: Variable, statistics: Set[Statistic]) -> Family | None:
    """Return the family that has this support and these statistics, if there is one."""
    return next((family for family in FAMILIES if family.accepts(variable, statistics)), None)

"""The independent pieces of a `Parametric`: a SciPy distribution, a normal or a label.

The probability of a box under a multivariate normal is SciPy's, which follows Genz (1992),
"Numerical computation of multivariate normal probabilities".
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy  # which loads its slow `stats` only on first use
from scipy import special

from tableball.expr.kernels import Array
from tableball.forms.events import Condition
from tableball.text import SHOWN_DIGITS, short

type Where = Mapping[str, Condition]

# SciPy's error in the probability of a box. In more than two dimensions it uses quasi-Monte Carlo.
BIVARIATE_BOX_ERROR = 1e-14
MULTIVARIATE_BOX_ERROR = 1e-5
# To include a count's lowest state, its cdf is read this far below: an absolute step, or a relative
# one if that is larger. SciPy subtracts `loc` first, which would round a smaller step away.
STEP_BELOW_STATE = 1e-9
RELATIVE_STEP_BELOW_STATE = 1e-15


@dataclass(frozen=True)
class Piece(ABC):
    """Some variables, and the limits that conditioning has put on each.

    A variable that is summed out stays, with None for a name, since its limits still bind the rest.
    """

    names: tuple[str | None, ...]
    limits: tuple[Condition, ...]

    def asked(self, where: Where) -> list[Condition]:
        """Return each variable's limits, tightened by these conditions."""
        pairs = zip(self.names, self.limits, strict=True)
        return [limit & where[name] if name and name in where else limit for name, limit in pairs]

    def given(self, where: Where) -> tuple["Piece | None", float]:
        """Return what these conditions leave, and the log density of the values they fix."""
        [condition] = self.asked(where)
        if condition.at is None:
            return replace(self, limits=(condition,)), 0.0
        return None, float(self.log_mass(where)[0])

    def without(self, names: Sequence[str]) -> Self:
        """Sum variables out."""
        return replace(self, names=tuple(None if name in names else name for name in self.names))

    @abstractmethod
    def log_mass(self, where: Where) -> tuple[Array, Array]:
        """Return the log probability or density, then the same with its numerical error added."""

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        """Return draws of each variable, without regard to the limits."""

    @abstractmethod
    def marginal(self, place: int) -> Any:
        """Return one variable's SciPy distribution, without regard to the limits, or its label."""

    def moments(self) -> tuple[Array, Array]:
        """Return the mean vector and the covariance matrix, without regard to the limits."""
        mean, variance = self.marginal(0).stats()
        return np.array([mean]), np.array([[variance]])


@dataclass(frozen=True)
class Label(Piece):
    """The state that marks one component of a mixture."""

    label: Any

    def log_mass(self, where: Where) -> tuple[Array, Array]:
        """Return 0 where the label is allowed, and otherwise -inf."""
        logs = np.where(self.asked(where)[0].holds(self.label), 0.0, -np.inf)
        return logs, logs

    def draw(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        """Return the label, repeated."""
        return [np.full(size, self.label)]

    def marginal(self, place: int) -> Any:
        """Return the label."""
        return self.label


@dataclass(frozen=True)
class Univariate(Piece):
    """A frozen SciPy distribution."""

    distribution: Any

    def log_mass(self, where: Where) -> tuple[Array, Array]:
        """Return the log probability or density, twice."""
        [condition], distribution = self.asked(where), self.distribution
        if condition.listed is not None:
            x = np.array(condition.listed)
            log_density = distribution.logpmf if is_discrete(distribution) else distribution.logpdf
            each = np.where(condition.holds(x), log_density(x), -np.inf)
            logs = np.logaddexp.reduce(each, axis=0, initial=-np.inf)
        elif condition.bounded:
            logs = log_between(distribution, condition.low, condition.high)
        else:
            logs = np.zeros(np.broadcast(condition.low, condition.high).shape)
        return logs, logs

    def draw(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        """Return draws."""
        return [self.distribution.rvs(size=size, random_state=rng)]

    def marginal(self, place: int) -> Any:
        """Return the distribution."""
        return self.distribution


@dataclass(frozen=True)
class MultivariateNormal(Piece):
    """A multivariate normal."""

    mean: Array
    cov: Array

    def _split(self, conditions: Sequence[Condition]) -> tuple[list[int], Array, Array, Array]:
        """Return the free variables, their mean and covariance, and the log density of the rest."""
        fixed = [i for i, condition in enumerate(conditions) if condition.at is not None]
        free = [i for i in range(len(conditions)) if i not in fixed]
        if not fixed:
            return free, self.mean, self.cov, np.zeros(())
        gaps = _stacked([conditions[i].at for i in fixed]) - self.mean[fixed]
        inner, across = self.cov[np.ix_(fixed, fixed)], self.cov[np.ix_(fixed, free)]
        sd = np.sqrt(np.diag(inner))  # SciPy takes very unequal scales for a singular matrix
        logs = scipy.stats.multivariate_normal.logpdf(gaps / sd, cov=inner / np.outer(sd, sd))
        logs = np.reshape(logs, gaps.shape[:-1]) - np.log(sd).sum()
        for i in fixed:
            logs = np.where(conditions[i].holds(conditions[i].at), logs, -np.inf)
        gain = np.linalg.solve(inner, across)
        cov = self.cov[np.ix_(free, free)] - across.T @ gain
        return free, self.mean[free] + gaps @ gain, cov, logs

    def given(self, where: Where) -> tuple[Piece | None, float]:
        """Return the conditional normal, and the log density of the values that are fixed."""
        conditions = self.asked(where)
        free, mean, cov, log_density = self._split(conditions)
        names, limits = tuple(self.names[i] for i in free), tuple(conditions[i] for i in free)
        return MultivariateNormal(names, limits, mean, cov) if free else None, float(log_density)

    def log_mass(self, where: Where) -> tuple[Array, Array]:
        """Return the log probability or density, then the same with its numerical error added."""
        conditions = self.asked(where)
        free, mean, cov, logs = self._split(conditions)
        bounded = [k for k, i in enumerate(free) if conditions[i].bounded]
        if not bounded:
            return logs, logs
        sd = np.sqrt(np.diag(cov))
        box = [conditions[free[k]] for k in bounded]
        low = (_stacked([side.low for side in box]) - mean[..., bounded]) / sd[bounded]
        high = (_stacked([side.high for side in box]) - mean[..., bounded]) / sd[bounded]
        correlation = (cov / np.outer(sd, sd))[np.ix_(bounded, bounded)]
        log_box, log_box_with_error = _log_box(correlation, *np.broadcast_arrays(low, high))
        return logs + log_box, logs + log_box_with_error

    def draw(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        """Return draws."""
        return list(rng.multivariate_normal(self.mean, self.cov, size, method="cholesky").T)

    def marginal(self, place: int) -> Any:
        """Return a normal."""
        return scipy.stats.norm(self.mean[place], np.sqrt(self.cov[place, place]))

    def moments(self) -> tuple[Array, Array]:
        """Return the mean vector and the covariance matrix."""
        return self.mean, self.cov


def _log_box(correlation: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return the log probability of a box under standard normals, then with its error added."""
    if not np.triu(correlation, 1).any():
        logs = log_between(scipy.stats.norm, low, high).sum(axis=-1)
        return logs, logs
    error = BIVARIATE_BOX_ERROR if len(correlation) == 2 else MULTIVARIATE_BOX_ERROR
    chance = scipy.stats.multivariate_normal.cdf(
        np.maximum(low, high), cov=correlation, lower_limit=low, abseps=error / 2, rng=0
    )
    is_empty = ~(low < high).all(axis=-1)
    chance = np.maximum(np.reshape(chance, is_empty.shape), 0)
    with np.errstate(divide="ignore"):
        log_chance, log_with_error = np.log(chance), np.log(chance + error)
    return np.where(is_empty, -np.inf, log_chance), np.where(is_empty, -np.inf, log_with_error)


def piece_of(names: str | tuple[str, ...], distribution: Any) -> Piece:
    """Return the piece for a frozen SciPy distribution, after checking it."""
    names = (names,) if isinstance(names, str) else names
    limits = (Condition(),) * len(names)
    if isinstance(distribution, type(scipy.stats.multivariate_normal())):
        if distribution.dim != len(names):
            raise ValueError(
                f"a normal in {distribution.dim} dimensions needs as many names, not {names}"
            )
        if distribution.cov_object.rank < distribution.dim:
            raise ValueError(f"the covariance of {names} is singular. A Sampler can hold that")
        return MultivariateNormal(names, limits, distribution.mean.copy(), distribution.cov.copy())
    if not is_frozen(distribution) or len(names) != 1:
        raise TypeError(
            f"{', '.join(names)} needs a frozen SciPy distribution, such as stats.norm(0, 1) or "
            f"stats.multivariate_normal(mean, cov), not {distribution!r}. A Sampler takes any other"
        )
    if np.ndim(low := distribution.support()[0]) or np.isnan(low):
        raise ValueError(
            f"{names[0]} has parameters that are invalid or not scalar: {as_typed(distribution)}"
        )
    return Univariate(names, limits, distribution)


def is_frozen(distribution: Any) -> bool:
    """Say whether this is a univariate SciPy distribution with its parameters."""
    return isinstance(distribution, scipy.stats.distributions.rv_frozen)


def is_discrete(distribution: Any) -> bool:
    """Say whether a SciPy distribution is discrete."""
    return hasattr(distribution, "pmf")


def as_typed(distribution: Any) -> str:
    """Return a frozen distribution as it would be typed."""
    named = [f"{key}={short(value, SHOWN_DIGITS)}" for key, value in distribution.kwds.items()]
    listed = ", ".join([short(value, SHOWN_DIGITS) for value in distribution.args] + named)
    return f"{distribution.dist.name}({listed})"


def log_between(distribution: Any, low: Any, high: Any) -> Array:
    """Return log P(low ≤ X ≤ high), from the nearer tail, where a small one keeps its digits."""
    if is_discrete(distribution):
        low = low - np.maximum(
            STEP_BELOW_STATE, RELATIVE_STEP_BELOW_STATE * np.abs(np.nan_to_num(low))
        )
    with np.errstate(all="ignore"):
        in_lower_half = distribution.cdf(low) < 1 / 2
        whole = np.where(in_lower_half, distribution.logcdf(high), distribution.logsf(low))
        excess = np.where(in_lower_half, distribution.logcdf(low), distribution.logsf(high))
        return np.where(excess < whole, whole + np.log(-special.expm1(excess - whole)), -np.inf)


def _stacked(columns: Sequence[Any]) -> Array:
    return np.stack(np.broadcast_arrays(*columns), axis=-1).astype(float)

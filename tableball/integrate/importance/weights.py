"""Weighted points, and how far figures that rest on them can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from tableball import limits
from tableball.errors import Refusal, RefusalKind
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.importance.sobol import standard_error
from tableball.montecarlo.tails import pareto_k

QUANTILES = np.array([0.05, 0.5, 0.95])  # whose errors are held to the tolerance, with the mean's
# With independent points, a 5% quantile of a normal has this standard error times 1 / √points.
QUANTILE_ERROR = 2.11
# The density at a quantile is read off the quantiles this many normal scores to each side.
SPACING = 0.25
# Pareto's k says how a tail is shaped, but not how large it is. Where the ratios are nearly equal,
# it is often high and means nothing. So it counts only if some ratio is this many times the mean.
NOTICEABLE_RATIO = 5.0
COMBINATIONS = 4  # of the rows, enough for one to lie well off every axis
LOCATING_POINTS = 2**13  # enough to place those, without sorting them all


@dataclass(frozen=True, eq=False)
class Sample:
    """Points in columns, each with the log of the target's density over the proposal's."""

    points: Array
    log_ratios: Array

    def __len__(self) -> int:
        return len(self.log_ratios)

    @classmethod
    def joined(cls, samples: Sequence["Sample"]) -> "Sample":
        """Return several samples as one."""
        points = np.hstack([sample.points for sample in samples])
        return cls(points, np.concatenate([sample.log_ratios for sample in samples]))

    @cached_property
    def log_mass(self) -> float:
        """The log of the mean ratio, which estimates the target's total mass."""
        return float(logsumexp(self.log_ratios) - np.log(len(self)))

    @cached_property
    def weights(self) -> Array:
        """The ratios, scaled to add up to one."""
        return np.exp(self.log_ratios - self.log_mass) / len(self)

    @property
    def efficiency(self) -> float:
        """The effective sample size, as a share of the points."""
        return effective_size(self.weights) / len(self)

    @property
    def unevenness(self) -> float:
        """The root of the third moment of the normalised ratios. It is 1 for a perfect proposal."""
        return float(len(self) * np.sqrt((self.weights**3).sum()))

    @property
    def log_mass_error(self) -> float:
        """The standard error of `log_mass`."""
        return float(standard_error(self.weights - 1 / len(self)))


def effective_size(weights: Array) -> float:
    """Return Kish's effective sample size, for weights that add up to one."""
    return float(1 / (weights @ weights))


def tail_refusal(log_ratios: Array) -> Refusal | None:
    """Refuse ratios whose tail is so heavy that their mean, or its spread, cannot be trusted."""
    ratios = len(log_ratios) * special.softmax(log_ratios)
    if ratios.max() <= NOTICEABLE_RATIO or not (k := pareto_k(ratios)) > limits.MAX_PARETO_K:
        return None
    return Refusal(
        f"its tails are heavier than any proposal's: Pareto's k is {k:.2f}, "
        f"and the limit is {limits.MAX_PARETO_K}",
        RefusalKind.NOT_CONVERGED,
    )


def weighted_quantiles(values: Array, weights: Array, shares: Array) -> Array:
    """Return some quantiles of each row, a column for each."""
    found = np.empty((len(values), len(shares)))
    for row, own in zip(found, values, strict=True):
        order = np.argsort(own)
        below = np.cumsum(weights[order]) - weights[order] / 2
        row[:] = np.interp(shares * weights.sum(), below, own[order])
    return found


def worst_error(values: Array, weights: Array) -> float:
    """Return the largest standard error of any row's mean or quantiles, in that row's sds.

    Sobol points are at their best along the axes. So that the error also holds for a Deterministic,
    a few random combinations of the rows count as rows too.
    """
    scores = special.ndtri(QUANTILES) + SPACING * np.array([[-1], [0], [1]])
    shares = special.ndtr(scores)
    some = slice(LOCATING_POINTS)
    spreads = np.subtract(*np.quantile(values[:, some], [0.75, 0.25], axis=1))
    signs = np.random.default_rng(0).standard_normal((COMBINATIONS, len(values)))
    values = np.vstack([values, signs / np.where(spreads > 0, spreads, np.inf) @ values])
    places = weighted_quantiles(values[:, some], weights[some], shares.ravel())
    worst = 0.0
    for row, (below, at, above) in zip(values, places.reshape(-1, *shares.shape), strict=True):
        gaps = row - row @ weights
        sd = np.sqrt(gaps**2 @ weights)
        if sd > 0:
            # A quantile moves by the error of the probability there, over the density.
            under = row <= at[:, None]
            inverse_density = (above - below) / (shares[2] - shares[0])
            moves = (under - (under @ weights)[:, None]) * inverse_density[:, None]
            worst = max(worst, _error_of(np.vstack([gaps, moves]) * weights).max() / sd)
    return float(worst)


def _error_of(residuals: Array) -> Array:
    """Return standard errors that are fit to take the largest of.

    The spread of a few replicates is noisy, and the largest of many such would be far too high. So
    it is capped by the error of independent points, which is known well and is the larger in truth.
    """
    independent = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
    return np.minimum(standard_error(residuals), independent)

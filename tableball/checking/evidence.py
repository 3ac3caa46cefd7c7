"""Measure how surprising a frequency is, when the draws behind it are autocorrelated."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

type Values = float | NDArray

# An estimated autocorrelation time varies like a chi-square with one degree of freedom for every
# few effective draws, or for every few moves if those are scarcer.
# benchmarks/check_error_rates.py measures the false alarms that result.
EFFECTIVE_DRAWS_PER_DOF = 3.0
MOVES_PER_DOF = 5.0

# Chains that hardly move cannot show how slow they are. We grant them the autocorrelation time of
# a lag-one correlation of 0.99, or a multiple of the estimate if that is longer.
GENEROUS_TIME = 200.0
GENEROUS_FACTOR = 4.0
NEAR_CERTAINTY = 1e-15  # probabilities are kept this far from 0 and 1, so that logs are finite
PROFILE_POINTS = 33  # at which the probability that suits two counts best is sought
# For a power of 90%, 1.28 would do if the time were known and the bins lost no information.
POWER_SCORE = 1.7


def autocorrelation_time(series: NDArray) -> NDArray:
    """Estimate the draws per effective draw, at least 1, of series shaped (..., chain, draw).

    This is the estimator behind ``az.ess``: split chains, and Geyer's initial monotone sequence.
    Unlike ArviZ's, it has no Python loop over lags, which would dominate the cost of a check.
    """
    *batch, chains, draws = series.shape
    half = draws // 2
    if half < 2:
        return np.full(batch, float(draws))
    halves = series[..., : 2 * half].reshape(*batch, 2 * chains, half).astype(np.float32)
    means = halves.mean(axis=-1, keepdims=True)
    length = fft.next_fast_len(2 * half, real=True)
    power = np.square(np.abs(fft.rfft(halves - means, length))).mean(axis=-2)
    covariance = fft.irfft(power, length)[..., : half - half % 2].astype(float) / half
    variance = covariance[..., :1] + means.var(axis=-2, ddof=1)
    shortfall = covariance[..., :1] * half / (half - 1) - covariance
    correlation = 1 - np.divide(shortfall, variance, np.ones_like(shortfall), where=variance > 0)
    correlation[..., 0] = 1
    pairs = np.maximum(correlation[..., ::2] + correlation[..., 1::2], 0)
    return np.maximum(2 * np.minimum.accumulate(pairs, axis=-1).sum(axis=-1) - 1, 1)


def deviance(sampled: Values, exact: Values, size: float, time: Values = 1.0) -> NDArray:
    """Return the squared z-score of a frequency in a two-state Markov chain.

    This is twice the large-deviation exponent of `size` steps whose autocorrelation time is
    `time`, and the binomial deviance at time 1. Unlike a normal approximation, it holds for rare
    events, whose visits come in a few clumps of uneven length.
    """
    x, p = sampled, np.clip(exact, NEAR_CERTAINTY, 1 - NEAR_CERTAINTY)
    memory = 1 - 2 / (time + 1)
    root = 1 + np.sqrt(1 + 4 * memory * x * (1 - x) / (p * (1 - p) * (1 - memory) ** 2))
    inside = special.xlogy(x, (1 - 2 * (1 - x) / root) / (p + (1 - p) * memory))
    outside = special.xlogy(1 - x, (1 - 2 * x / root) / (1 - p + p * memory))
    return np.maximum(2 * size * (inside + outside), 0)


def closest(exact: Values, sampled: Values, slack: Values) -> NDArray:
    """Return the probability within `slack` of the reference's that suits the draws best."""
    return np.clip(sampled, exact - slack, exact + slack)


def normal_square(student_square: Values, dof: Values) -> NDArray:
    """Turn the square of Student's t into that of a normal score, by Wallace's map."""
    return dof * np.log1p(student_square / dof) * ((8 * dof + 1) / (8 * dof + 3)) ** 2


def critical_gap(false_alarm_rate: Values) -> NDArray:
    """Return the z-score that a two-sided test exceeds at this rate."""
    return -special.ndtri(false_alarm_rate / 2)


@dataclass(frozen=True)
class Mixing:
    """How well the chains of one scalar move."""

    chains: int
    size: int
    location_time: float
    spread_time: float
    moves: int
    least_time: float = 1.0  # what tests assume, if the chains may be slower than they look

    @property
    def time(self) -> float:
        """The slower of the two autocorrelation times."""
        return max(self.location_time, self.spread_time)

    @property
    def ess(self) -> float:
        """The effective sample size. A frozen chain is worth one draw."""
        return self.size / self.time if self.moves else self.chains

    def dof(self, time: Values) -> Values:
        """Return the degrees of freedom of an estimated autocorrelation time.

        A rare state that was visited once, briefly, looks independent and may be very sticky, so
        the number of moves limits what is known as well.
        """
        return 1 / (EFFECTIVE_DRAWS_PER_DOF * time / self.size + MOVES_PER_DOF / self.moves)

    def gap(
        self, sampled: Values, exact: Values, time: Values, exact_size: float = np.inf
    ) -> NDArray:
        """Return the signed z-score of sampled frequencies against exact probabilities.

        If `exact` was itself counted, in `exact_size` independent draws, the score is that of
        the probability which suits both counts best.
        """
        time = np.maximum(time, self.least_time)
        error = np.subtract(sampled, exact)
        corrected = sampled - np.clip(error, -0.5 / self.size, 0.5 / self.size)
        if np.isinf(exact_size):
            return np.sign(error) * np.sqrt(self._surprise(corrected, exact, time))
        # The best value is usually close to the reference's, so the grid is densest there.
        truth = exact + np.multiply.outer(np.linspace(0, 1, PROFILE_POINTS) ** 2, corrected - exact)
        total = self._surprise(corrected, truth, time) + deviance(exact, truth, exact_size)
        return np.sign(error) * np.sqrt(total.min(axis=0))

    def detectable_shift(self, critical: float, exact_size: float = np.inf) -> float:
        """Return the shift, in sds, that would put the gap beyond `critical` nine times in ten."""
        if not self.moves:
            return np.inf
        dof = self.dof(self.location_time)
        student = -special.stdtrit(dof, special.ndtr(-critical))
        return float(
            (student + POWER_SCORE) * np.sqrt(self.location_time / self.size + 1 / exact_size)
        )

    def _surprise(self, sampled: Values, exact: Values, time: Values) -> NDArray:
        """Return the strongest of three arguments that chance is not to blame, as a squared z."""
        generous = np.maximum(GENEROUS_FACTOR * time * bool(self.moves), GENEROUS_TIME)
        within = deviance(sampled, exact, self.size, generous)
        if self.moves:
            student = deviance(sampled, exact, self.size, time)
            within = np.maximum(within, normal_square(student, self.dof(time)))
        # However slow they are, independent chains are each worth one draw (Hoeffding's bound).
        between = special.ndtri_exp(-deviance(sampled, exact, self.chains) / 2 - np.log(2)) ** 2
        return np.maximum(within, between)

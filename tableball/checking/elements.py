"""Split a variable into scalars, each with its draws and what the reference says of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from tableball.checking.accuracy import equivalent_draws, is_sampled, out_of_range, slack_of
from tableball.checking.references import ScipyMarginal
from tableball.text import element_names

# Draws are counted between these exact quantiles, so that no test needs a moment to exist.
_LOWER_LEVELS = np.array([0.002, 0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])
QUANTILE_LEVELS = np.concatenate([_LOWER_LEVELS, [0.5], 1 - _LOWER_LEVELS[::-1]])
QUARTILES = np.searchsorted(QUANTILE_LEVELS, [0.25, 0.5, 0.75])

# A count that ranges over more states than this is judged by its quantiles.
MAX_TESTED_STATES = 1024
# How far rounding, even in single precision, may move an element that has only one value.
FIXED_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Element:
    """One scalar of a variable."""

    name: str
    variable: str
    position: int  # in the flattened variable
    draws: NDArray  # (chain, draw)
    marginal: Any  # of the whole variable
    quantiles: NDArray  # at QUANTILE_LEVELS
    below: NDArray  # the probability up to and including each quantile
    slack: float  # how far off the reference's cdf may be
    exact_size: float  # how many independent draws the probabilities are worth; inf with no noise
    bias: float  # how far off a frequency among the reference's own draws may be
    exact_time: float  # the autocorrelation time of the reference's own draws
    states: NDArray  # empty if continuous
    masses: NDArray
    mean: float
    sd: float
    beyond: NDArray  # the probability as far out as the least draw, and as the greatest
    impossible: NDArray  # the draws that have probability zero

    @property
    def top_mass(self) -> float:
        """The probability of the likeliest state, 0 if continuous."""
        return float(self.masses.max(initial=0))

    def state_name(self, state: float) -> str:
        """Return a state's label, or its number."""
        labels = self.marginal.labels
        if labels is not None and state in range(len(labels)):
            return str(labels[int(state)])
        return f"{state:.12g}"


class CountedMarginal:
    """Stands in for a marginal that cannot be evaluated, by counting exact draws."""

    labels = None

    def __init__(self, draws: NDArray) -> None:
        self.discrete = draws.dtype.kind != "f"
        self.draws = draws.astype(float)
        self.size, self.shape = len(draws), draws.shape[1:]
        self.effective_size: Any = self.size  # of each element, since these draws are independent

    def ppf(self, levels: NDArray) -> NDArray:
        """Return the quantiles at levels that vary along the first axis."""
        return np.quantile(self.draws, np.ravel(levels), axis=0, method="inverted_cdf")

    def cdf(self, points: NDArray) -> NDArray:
        """Return the share of draws up to each point."""
        return np.array([(self.draws <= point).mean(axis=0) for point in points])

    def pmf(self, points: NDArray) -> NDArray:
        """Return the share of draws at each point."""
        return np.array([(self.draws == point).mean(axis=0) for point in points])

    def support(self) -> tuple[float, float]:
        """Return the whole line, because draws cannot rule anything out."""
        return -np.inf, np.inf

    def mean(self) -> NDArray:
        """Return nan, because draws cannot tell whether a moment exists."""
        return np.full(self.shape, np.nan)

    std = mean


def along_first_axis(points: NDArray, marginal: Any) -> NDArray:
    """Shape a vector of points to broadcast against a variable."""
    return points.reshape(-1, *[1] * len(marginal.shape))


def likely_states(quantiles: NDArray) -> NDArray:
    """List the states to count, shaped (state, ...), with repeats.

    They depend on the reference alone: to test whichever states were drawn would bias the test.
    """
    width = np.max(quantiles[-1] - quantiles[0], initial=0)
    if not width < MAX_TESTED_STATES or np.any(quantiles % 1):
        return quantiles
    return np.minimum(np.add.outer(np.arange(width + 1), quantiles[0]), quantiles[-1])


def split(name: str, draws: xr.DataArray, marginal: Any, bias: float = 0.0) -> Iterator[Element]:
    """Evaluate the reference for the whole variable at once, then yield its scalars."""
    chains, length, *shape = draws.shape
    values = draws.values.astype(float).reshape(chains * length, *shape)
    precision = draws.dtype if draws.dtype.kind == "f" else np.dtype(float)
    quantiles = np.asarray(marginal.ppf(along_first_axis(QUANTILE_LEVELS, marginal)), float)
    if marginal.discrete:
        states = likely_states(quantiles)
        masses = marginal.pmf(states)
    else:
        quantiles = _rounding_edge(_above_underflow(quantiles, marginal, precision), precision)
        states = masses = np.empty((0, *shape))
    below, slack, sizes = marginal.cdf(quantiles), slack_of(marginal), equivalent_draws(marginal)
    mean, sd = np.broadcast_to(marginal.mean(), shape), np.broadcast_to(marginal.std(), shape)

    impossible = ~np.isfinite(values)
    beyond, times = np.ones((2, *shape)), np.ones(shape)
    if isinstance(marginal, CountedMarginal):
        slack, sizes = np.full(shape, bias), np.full(shape, marginal.effective_size)
        times = marginal.size / sizes
    elif is_sampled(marginal):  # its far tails are extrapolated, so only the density finds strays
        impossible |= out_of_range(values, marginal.bounds, precision)
    else:
        finite = np.where(impossible, quantiles[QUARTILES[1]], values)
        vanishes = _has_no_density(finite, marginal, precision)
        if slack.any():  # a probability that was computed as zero may only be small
            vanishes = np.where(slack, out_of_range(finite, marginal.bounds, precision), vanishes)
        impossible |= vanishes
        beyond = _beyond_extremes(finite, marginal, precision)

    names = element_names(name, [draws[dim].values for dim in draws.dims[2:]])
    for position, index in enumerate(np.ndindex(*shape)):
        column = (slice(None), *index)
        distinct, first = np.unique(states[column], return_index=True)
        own = np.ascontiguousarray(values[column])
        is_fixed = sd[index] == 0 and sd.any() and not marginal.discrete
        if is_fixed and np.allclose(own, mean[index], rtol=FIXED_TOLERANCE, atol=0):
            continue  # as on the diagonal of a correlation matrix: there is nothing to test
        yield Element(
            name=names[position],
            variable=name,
            position=position,
            draws=own.reshape(chains, length),
            marginal=marginal,
            quantiles=quantiles[column],
            below=below[column],
            slack=float(slack[index]),
            exact_size=float(sizes[index]),
            bias=bias,
            exact_time=float(times[index]),
            states=distinct,
            masses=masses[column][first],
            mean=float(mean[index]),
            sd=float(sd[index]),
            beyond=beyond[column],
            impossible=own[impossible[column]],
        )


def _above_underflow(points: NDArray, marginal: Any, precision: np.dtype) -> NDArray:
    """Move points off a bound at zero, where underflow piles up the draws of a sharp pole."""
    return np.maximum(points, marginal.support()[0] + float(np.finfo(precision).tiny))


def _rounding_edge(points: NDArray, precision: np.dtype) -> NDArray:
    """Move points to where draws of a lower precision round apart, so that the counts are exact."""
    if precision.itemsize >= points.dtype.itemsize:
        return points
    nearest = points.astype(precision)
    return (nearest.astype(float) + np.nextafter(nearest, np.inf)) / 2


def _has_no_density(values: NDArray, marginal: Any, precision: np.dtype) -> NDArray:
    lowest, highest = np.array(np.broadcast_arrays(*marginal.support()), precision)
    outside = (values < lowest) | (values > highest)
    if marginal.discrete:
        distinct = np.unique(values)
        if len(distinct) >= len(values):
            return outside | (marginal.pmf(values) == 0)
        masses = marginal.pmf(along_first_axis(distinct, marginal))
        return outside | np.take_along_axis(masses == 0, distinct.searchsorted(values), axis=0)
    # A Posterior finds the gaps in its support more cheaply, from its joint density.
    if isinstance(marginal, ScipyMarginal):
        with np.errstate(all="ignore"):
            outside |= np.isneginf(marginal.logpdf(values)) & (lowest < values) & (values < highest)
    return outside


def _beyond_extremes(values: NDArray, marginal: Any, precision: np.dtype) -> NDArray:
    least, greatest = values.min(axis=0), values.max(axis=0)
    if marginal.discrete:
        return np.stack([marginal.cdf(least), marginal.sf(greatest) + marginal.pmf(greatest)])
    # A draw stands for all the numbers that round to it.
    least = np.nextafter(least.astype(precision), np.inf).astype(float)
    greatest = np.nextafter(greatest.astype(precision), -np.inf).astype(float)
    return np.stack(
        [marginal.cdf(_above_underflow(least, marginal, precision)), marginal.sf(greatest)]
    )

"""Recover a smooth density from the weighted values of a function at evenly spaced nodes.

This is the COS (Fourier-cosine) expansion of Fang and Oosterlee (2008), "A novel pricing method
for European options based on Fourier-cosine series expansions". The values are mapped to an angle
t between 0 and π, whose density is (1 + 2 Σ a_k cos kt) / π with a_k = E[cos kt].

Evenly spaced nodes integrate cos kt well until k nears their own frequency. The series is therefore
kept up to where its coefficients stop falling: what rises after that is aliasing. Where a tail is
as small as the series' error, it is continued by an exponential decay in the angle.

Many elements are fitted at once, each with a row of values at the same nodes.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special

from tableball import effort, limits, memory, supports
from tableball.expr.kernels import Array
from tableball.marginals.distribution import Distribution
from tableball.quantiles import count_below, quantiles_on_grids

MAX_COEFFICIENTS = 600
NEGLIGIBLE_MASS = 1e-11  # of a mode or a far end that is left out, and the size of a last term
WINDOW = 6  # a coefficient may be small by chance, so their size is judged over this many
# Past the best place to stop so far, a better one is sought for half as far again, and a bit more.
LOOK_AHEAD_FACTOR, LOOK_AHEAD_TERMS = 1.5, 30
ALIASING_RISE = 10.0  # of the coefficients over their least, which shows that aliasing has begun
# A term of order k adds at most 1 / k of its size to a cdf, and a series has at least this many.
FEWEST_TERMS = 10
# The operations for each value: to sort it and find its angle, and then for each term.
ANGLE_COST, TERM_COST = 100, 2
ANGLE_STEPS, TERM_STEPS = 200, 4  # the steps in Python for each of those
WAVE_STEPS = 20  # in Python, to sum a series at some points
TABLE_COST, WAVE_COST = 20, 10  # for each tabulated angle, and for each term at each point

LEAST_TAIL_MASS = 100 * NEGLIGIBLE_MASS  # that the series can show, since it leaves far ends out
MAX_TAIL_SHARE = 0.2  # of the tolerance, that may lie in a tail that is only continued
DECAY_SPAN = 30.0  # the decay of a tail is measured from where it is this many times heavier
LEAST_DECAY = 1e-3  # in nats over that span, so that even a level tail falls
TABULATED_ANGLES = np.linspace(0, np.pi, 2049)  # several to each wave of the last term

ROUGH_SHARE = 0.1  # of a coarse tolerance. Terms that are left out at this size prompt a guess
BOUND_GAIN = 10.0  # by which a guessed bound must shrink the error, to be believed
BOUND_MARGIN = 1e-12  # in interquartile ranges, between a guessed bound and the outermost value
ON_BOUND = 750.0  # the size of the free coordinate on a bound: past the log of the least float
LEAST_WIDTH = 1e-300  # of a scale, so that a constant does not divide by zero
GRID_PROBABILITIES = special.ndtr(np.linspace(-7, 7, 29))  # they span the mass that is kept


class Settings(NamedTuple):
    """What is known of the values before a series is fitted.

    Attributes
    ----------
    low, high : float or ndarray
        Bounds on the values: for all the elements, or for each.
    aligned : bool
        Whether they may depend on one axis alone. Aliasing then comes in sharp peaks with troughs
        between, and the series must stop before the first peak.
    tolerance : float
        Of the cdf.
    """

    low: supports.Bound
    high: supports.Bound
    aligned: bool
    tolerance: float


class _Sorted(NamedTuple):
    """A row of rising values for each element, with weights that add up to one in each."""

    values: Array
    weights: Array
    below: Array  # the running total of the weights

    @classmethod
    def of(cls, values: Array, weights: Array) -> "_Sorted":
        order = np.argsort(values, axis=1)
        shares = (weights / weights.sum())[order]
        return cls(np.take_along_axis(values, order, 1), shares, np.cumsum(shares, axis=1))

    def rows(self, which: Array) -> "_Sorted":
        return _Sorted(*(field[which] for field in self))

    def quantiles(self, shares: ArrayLike) -> Array:
        """Return the values at which the running totals reach some shares, a column for each."""
        rows, wanted = np.broadcast_arrays(np.arange(len(self.values))[:, None], shares)
        places = count_below(self.below[:, :-1], rows.ravel(), wanted.ravel())
        return self.values[rows, places.reshape(rows.shape)]


class _AngleScale:
    """For each element, an increasing map from values to angles, which takes its bulk onto [0, π].

    Values go to their free coordinate, and an arcsinh then draws in heavy tails. In each method,
    the numbers of the elements broadcast against the values.
    """

    def __init__(self, landmarks: Array, low: supports.Bound, high: supports.Bound) -> None:
        self._bounds, every = (low, high), np.arange(len(landmarks))
        # Under an upper bound alone, the free coordinate falls as the value rises.
        self._direction = -1 if np.isinf(low).all() and np.isfinite(high).all() else 1
        first, left, self._centre, right, last = self._free(every, landmarks.T)
        self._width = 2 * (right - left) + LEAST_WIDTH
        self._start = self._drawn_in(every, first)
        self._length = self._drawn_in(every, last) - self._start + LEAST_WIDTH

    def _ends(self, rows: Array) -> list[supports.Bound]:
        return [bound[rows] if isinstance(bound, np.ndarray) else bound for bound in self._bounds]

    def _free(self, rows: Array, x: Array) -> Array:
        low, high = self._ends(rows)
        free = self._direction * supports.between(low, high).to_free(np.clip(x, low, high))
        return np.where(np.isinf(free) & np.isfinite(x), np.copysign(ON_BOUND, free), free)

    def _drawn_in(self, rows: Array, free: Array) -> Array:
        return np.arcsinh((free - self._centre[rows]) / self._width[rows])

    def angle(self, rows: Array, x: Array) -> Array:
        """Return the angles of some values."""
        drawn_in = self._drawn_in(rows, self._free(rows, x))
        return (drawn_in - self._start[rows]) * (np.pi / self._length[rows])

    def slope(self, rows: Array, x: Array) -> Array:
        """Return the derivative of the angle, which is zero outside the bounds."""
        (low, high), free = self._ends(rows), self._free(rows, x)
        stretch = supports.between(low, high).from_free(self._direction * free).log_jacobian
        slope = np.exp(-stretch) / np.hypot(self._width[rows], free - self._centre[rows])
        return np.where((low < x) & (x < high), slope * np.pi / self._length[rows], 0.0)


def cosine_coefficients(angles: Array, weights: Array, aligned: bool) -> tuple[Array, Array]:
    """Return E[cos kt] from k = 1 to where they are least, and the size of those around there.

    Each has a row for each row of angles. A series that is shorter than another ends in zeros.
    """
    effort.spend(ANGLE_COST * angles.size, ANGLE_STEPS)
    rotation, waves = np.exp(1j * angles), weights.astype(complex)
    terms = np.zeros((MAX_COEFFICIENTS, len(angles)), complex)
    least, kept = np.full(len(angles), np.inf), np.zeros(len(angles), np.intp)
    is_open = np.ones(len(angles), dtype=bool)
    for count in range(1, MAX_COEFFICIENTS + 1):
        effort.spend(TERM_COST * waves.size, TERM_STEPS)
        waves *= rotation
        terms[count - 1] = waves.sum(axis=1)
        size = np.abs(terms[max(0, count - WINDOW) : count]).max(axis=0)
        is_best = is_open & (size < least)
        least[is_best], kept[is_best] = size[is_best], max(1, count - WINDOW // 2)
        is_open &= (least > NEGLIGIBLE_MASS) & (count < LOOK_AHEAD_FACTOR * kept + LOOK_AHEAD_TERMS)
        if aligned:
            is_open &= size <= ALIASING_RISE * least
        if not is_open.any():
            break
    return np.where(np.arange(kept.max()) < kept[:, None], terms[: kept.max()].real.T, 0.0), least


class _Tail(NamedTuple):
    """For each element, beyond an angle, some mass that falls exponentially with the angle."""

    angle: Array
    mass: Array
    rate: Array

    def of(self, rows: Array) -> "_Tail":
        """Return the tails of some elements."""
        return _Tail(*(field[rows] for field in self))

    def beyond(self, angle: Array) -> Array:
        """Return the mass that lies further out than each angle."""
        return self.mass * np.exp(np.minimum(self.rate * (angle - self.angle), 0))


def _continued_tail(angles: Array, beyond: Array, trusted_mass: Array) -> _Tail:
    """Fit a decay to the mass beyond some angles, which run from one end towards the other.

    This guarantees a tail that is positive and falls steadily, where the series would only ripple
    round zero. It is right to within `trusted_mass`, and has no relative accuracy.
    """
    rows = np.arange(len(beyond))
    is_outer_half = np.arange(len(angles)) < np.argmax(beyond >= 1 / 2, axis=1)[:, None]

    def first_always_above(level: Array) -> Array:
        is_under = is_outer_half & (beyond <= level[:, None])
        return np.where(is_under.any(axis=1), len(angles) - is_under[:, ::-1].argmax(axis=1), 0)

    start = first_always_above(trusted_mass)
    inner = np.maximum(first_always_above(DECAY_SPAN * trusted_mass), start + 1)
    fall = np.maximum(np.log(beyond[rows, inner] / beyond[rows, start]), LEAST_DECAY)
    return _Tail(angles[start], beyond[rows, start], fall / (angles[inner] - angles[start]))


class _Expansion:
    """The series of some elements round one mode. The attributes are as in `CosineSeries`."""

    def __init__(self, data: _Sorted, settings: Settings) -> None:
        landmarks = data.quantiles(
            [NEGLIGIBLE_MASS, *special.ndtr([-1, 0, 1]), 1 - NEGLIGIBLE_MASS]
        )
        self._scale = _AngleScale(landmarks, settings.low, settings.high)
        bulk = np.clip(data.values, landmarks[:, :1], landmarks[:, -1:])
        weights = np.where(bulk == data.values, data.weights, 0.0)
        self._coefficients, self.omitted_size = cosine_coefficients(
            self._scale.angle(np.arange(len(bulk))[:, None], bulk),
            weights / weights.sum(axis=1, keepdims=True),
            settings.aligned,
        )
        self._orders = np.arange(1, self._coefficients.shape[1] + 1)
        self.cut_short = self._coefficients[:, MAX_COEFFICIENTS - WINDOW :].any(axis=1)
        most = MAX_TAIL_SHARE * settings.tolerance
        self.tail_mass = np.clip(self.omitted_size, LEAST_TAIL_MASS, most)

    def _summed(self, wave: np.ufunc, coefficients: Array, rows: Array, angle: Array) -> Array:
        def of_some(rows: Array, angle: Array) -> Array:
            return np.vecdot(wave(angle[:, None] * self._orders), coefficients[rows])

        effort.spend(WAVE_COST * len(self._orders) * len(rows), WAVE_STEPS)
        return memory.in_pieces(of_some, len(self._orders), rows, angle)

    @cached_property
    def _tabulated(self) -> tuple[_Tail, _Tail, Array]:
        """The two tails, and at each tabulated angle the highest that the cdf has been."""
        effort.spend(TABLE_COST * len(self._coefficients) * len(TABULATED_ANGLES))
        waves = fft.dst(self._coefficients / self._orders, type=1, n=len(TABULATED_ANGLES) - 2)
        below = (TABULATED_ANGLES + np.pad(waves, ((0, 0), (1, 1)))) / np.pi
        lower = _continued_tail(TABULATED_ANGLES, below, self.tail_mass)
        upper = _continued_tail(TABULATED_ANGLES[::-1], 1 - below[:, ::-1], self.tail_mass)
        trusted = lower.angle[:, None] <= TABULATED_ANGLES
        return lower, upper, np.maximum.accumulate(np.where(trusted, below, 0), axis=1)

    def tail(self, rows: Array, x: Array, upper: bool | Array) -> Array:
        """Return the probability on one side of each point.

        The cdf is held to the highest that it has been at a tabulated angle. This guarantees that
        a ripple cannot turn it back, except by the little that it moves between two such angles.
        """
        *tails, highest = self._tabulated
        angle = self._scale.angle(rows, x)
        lower_tail, upper_tail = (tail.of(rows) for tail in tails)
        within = np.clip(angle, lower_tail.angle, upper_tail.angle)
        floor = highest[rows, np.searchsorted(TABULATED_ANGLES, within, side="right") - 1]
        waves = self._summed(np.sin, self._coefficients / self._orders, rows, within)
        below = np.maximum((within + 2 * waves) / np.pi, floor)
        below = np.clip(below, lower_tail.mass, 1 - upper_tail.mass)
        below = np.where(angle < lower_tail.angle, lower_tail.beyond(angle), below)
        is_high = angle > upper_tail.angle
        above = np.where(is_high, upper_tail.beyond(angle), 1 - below)
        below = np.where(is_high, 1 - above, below)
        return np.where(upper, above, below)

    def density(self, rows: Array, x: Array) -> Array:
        """Return the density."""
        angle = self._scale.angle(rows, x)
        lower, upper = (tail.of(rows) for tail in self._tabulated[:2])
        waves = self._summed(np.cos, self._coefficients, rows, np.clip(angle, 0, np.pi))
        of_angle = (1 + 2 * waves) / np.pi
        for tail, outside in ((lower, angle < lower.angle), (upper, angle > upper.angle)):
            of_angle = np.where(outside, abs(tail.rate) * tail.beyond(angle), of_angle)
        return np.where(of_angle > 0, of_angle * self._scale.slope(rows, x), 0.0)


class _Piece(NamedTuple):
    """An expansion, with the mass of its mode, and each element's row in it or else -1."""

    expansion: _Expansion
    mass: float
    rows: Array


def _best_pieces(data: _Sorted, mass: float, settings: Settings) -> list[_Piece]:
    """Expand one mode. Where that is rough, try a bound at each end, which the values may crowd."""
    pieces = [_Piece(_Expansion(data, settings), mass, np.arange(len(data.values)))]
    omitted = pieces[0].expansion.omitted_size.copy()
    for side in ("low", "high"):
        rough = np.flatnonzero(
            omitted > max(limits.FINE_TOLERANCE, ROUGH_SHARE * settings.tolerance)
        )
        if not rough.size:
            break
        own = data.rows(rough)
        margin = BOUND_MARGIN * np.ptp(own.quantiles([1 / 4, 3 / 4]), axis=1)
        guess = own.values[:, 0] - margin if side == "low" else own.values[:, -1] + margin
        bounded = _Expansion(own, settings._replace(**{side: guess}))
        better = np.flatnonzero(bounded.omitted_size < omitted[rough] / BOUND_GAIN)
        pieces.append(_Piece(bounded, mass, np.full(len(omitted), -1)))
        for piece in pieces:
            piece.rows[rough[better]] = better if piece.expansion is bounded else -1
        omitted[rough[better]] = bounded.omitted_size[better]
    return [piece for piece in pieces if (piece.rows >= 0).any()]


class CosineSeries(Distribution):
    """The distributions of some elements, fitted to their values and the weights round each mode.

    The values have a row for each element, or are flat for a scalar.

    Attributes
    ----------
    omitted_size : float
        The size of the first coefficients that are left out, in the worst element.
    cut_short : bool
        Whether any coefficients were still falling at the last term allowed.
    tail_mass : float
        The mass in a tail that is only continued, by which a probability there may be off.
    grid : ndarray
        For each element, sorted points that span its mass.
    """

    @np.errstate(all="ignore")
    def __init__(self, modes: Iterable[tuple[Array, Array]], settings: Settings) -> None:
        self._pieces: list[_Piece] = []
        self._mass, quantiles = 0.0, []
        for values, weights in modes:
            if (mass := weights.sum()) > NEGLIGIBLE_MASS:
                data = _Sorted.of(np.atleast_2d(values), weights)
                self._pieces += _best_pieces(data, mass, settings)
                self._mass += mass
                quantiles.append(data.quantiles(GRID_PROBABILITIES))
        self.grid = np.sort(np.hstack(quantiles), axis=1)
        omitted, self.cut_short, self.tail_mass = np.zeros(len(self.grid)), False, 0.0
        for expansion, mass, rows in self._pieces:
            used = rows[rows >= 0]
            omitted[rows >= 0] += mass * expansion.omitted_size[used]
            self.cut_short |= bool(expansion.cut_short[used].any())
            self.tail_mass = max(self.tail_mass, float(expansion.tail_mass[used].max()))
        self.omitted_size = float(omitted.max())

    @property
    def truncation_error(self) -> float:
        """About how much the terms that are left out would add to a cdf."""
        return self.omitted_size / FEWEST_TERMS

    @np.errstate(all="ignore")
    def _over_modes(self, query: Callable[..., Array], elements: Array, *points: Array) -> Array:
        total = np.zeros(len(elements))
        for expansion, mass, rows in self._pieces:
            own = rows[elements] >= 0
            total[own] += mass * query(expansion, rows[elements[own]], *(x[own] for x in points))
        return total / self._mass

    def tail(self, elements: Array, x: Array, upper: bool | Array) -> Array:
        """Return the probability on one side, which may differ from point to point."""
        return self._over_modes(_Expansion.tail, elements, x, np.broadcast_to(upper, x.shape))

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self._over_modes(_Expansion.density, elements, x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return quantiles_on_grids(self.tail, self.grid, elements, q)


def series_gap(coarse: CosineSeries, fine: CosineSeries) -> float:
    """Return the largest change in a cdf, or the truncation error if that is larger.

    Two series that stop at the same term agree, whatever both leave out. Counting what is left out
    guarantees that it is small too, as far as the first coefficients that are omitted can show.
    """
    x = np.hstack([fine.grid, (fine.grid[:, :-1] + fine.grid[:, 1:]) / 2])
    elements = np.repeat(np.arange(len(x)), x.shape[1])
    before, after = (series.tail(elements, x.ravel(), False) for series in (coarse, fine))
    return max(float(np.abs(before - after).max()), fine.truncation_error)

"""Search for all the modes of a log density, by multi-start local optimisation.

Newton's method climbs from the local maxima of the scans, which lead to the narrow modes, and from
rounds of quasi-random starts, which lead to the wide ones. Each round is twice as large as the
last. The search ends when a round finds nothing new and the Good–Turing estimate of the chance of
an unseen mode is small enough.

It finds each mode that a scan resolves or that one of the starts leads to. It cannot promise one
that no feature points to, if its basin of attraction is small or lies far from the origin and from
the best mode.

References: Rinnooy Kan and Timmer (1987), Stochastic global optimization methods; Good (1953), The
population frequencies of species and the estimation of population parameters.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from tableball.expr.kernels import Array
from tableball.integrate.features import FeatureKind
from tableball.integrate.safeguards.candidates import (
    RELEVANT_NATS,
    Candidates,
    line_scan_candidates,
    whole_scan_candidates,
)
from tableball.integrate.safeguards.flat_ridges import check_flat_ridges
from tableball.integrate.safeguards.newton import Modes, climb, heights_at
from tableball.integrate.safeguards.rays import rays_from
from tableball.integrate.target import IMPOSSIBLE, Target

# A mode is important if its mass is within so many nats of the heaviest's, which is 1e-13 of it.
# Any point is important if its height is within so many of the highest's.
IMPORTANT_MASS_NATS, IMPORTANT_HEIGHT_NATS = 30.0, 15.0
CLEARLY_HIGHER = 1.0  # nats by which a point must beat the best so far, to count as a new best
SYMMETRIC_MODES = 4  # as many as a swap and a change of sign make. A density with more is rugged

# The size of the first round, for a density that costs less than so many operations at a point.
FIRST_ROUND_SIZES = {1e4: 32, 1e5: 16, np.inf: 4}
MAX_ROUND_SIZE = 512
MAX_UNSEEN_SHARE = 0.4  # of starts that would lead to a new mode, at which the search may end
# Evaluating a point is far cheaper than climbing from it. So for each unit of a round's size, so
# many points are scattered, and starts are picked among them.
FIRST_POINTS, LATER_POINTS = 8, 4
WIDE_STARTS_RATIO = 4  # of the size to the wide starts, which are half as many as the near ones
# The points are Cauchy, cut off at about six scales: the tangent of an angle within this range.
CAUCHY_ANGLES = 2.8
FIRST_SCALES = (0.5, 1, 2, 10)  # round the origin, where the coordinates of most models are
WIDE_SCALES = (1, 3, 30, 1000)  # round the origin too, in later rounds
NEAR_SCALES = (3, 10, 100, 1000)  # round the best mode, in its widths
MAX_RAY_STARTS = 12  # the highest of the local maxima along the rays

MODES_SCANNED_THROUGH = 6  # the highest, through each of which every axis is scanned
CANDIDATES_AT_ONCE = 12  # of a scan's local maxima, which are climbed from until a batch adds none
# If so many candidates lead to so many important modes, the density is better integrated as one
# rough surface. If they lead to fewer, twice as many are tried, and the rest are too light.
MANY_CANDIDATES, TOO_MANY_MODES = 120, 60


class ModeSearch(NamedTuple):
    """The outcome of a search for modes."""

    modes: Modes  # every point that a climb ended at, highest first
    exhaustive: bool  # whether further starts had stopped finding more

    @property
    def important(self) -> Modes:
        """The modes whose mass matters, and any high points at which a climb did not converge."""
        return self.modes.only(_is_important(self.modes))

    @property
    def is_rugged(self) -> bool:
        """Whether there are too many modes that could matter to lay a lattice round each."""
        return not self.exhaustive or _count_relevant(self.modes) > SYMMETRIC_MODES


def find_modes(target: Target, is_log_concave: bool = False) -> ModeSearch:
    """Search for the modes of a density in two dimensions or more.

    A log-concave density has only one, so one climb is enough if it converges.

    Raises
    ------
    Diverges
        If the density stays level along a direction in which the prior is flat.
    """
    if is_log_concave:
        modes = climb(target, np.zeros((1, len(target.axes))))
        if modes.converged[0]:
            check_flat_ridges(target, modes)
            return ModeSearch(modes, exhaustive=True)
    size = next(size for cost, size in FIRST_ROUND_SIZES.items() if target.cost < cost)
    sobol = qmc.Sobol(len(target.axes), rng=0)  # the same model always gets the same answer
    scattered = _scatter(sobol, FIRST_POINTS * size, FIRST_SCALES)
    modes = climb(target, _high_and_varied(target, scattered, size // 2))
    modes, exhaustive = _climb_from_whole_scan(target, modes)
    if not (exhaustive and modes.height[0] > IMPOSSIBLE):
        return ModeSearch(modes, exhaustive=False)
    check_flat_ridges(target, modes)
    while True:
        before = modes.only(modes.converged)
        modes = climb(target, _starts_of_round(target, modes, sobol, size), modes)
        modes = _climb_from_line_scans(target, modes)
        if _has_new_best(modes, before):  # the axes that are not scanned were held at the old best
            modes, exhaustive = _climb_from_whole_scan(target, modes)
        if not _needs_another_round(target, modes, before):
            return ModeSearch(modes, exhaustive)
        size *= 2
        if size > MAX_ROUND_SIZE or not exhaustive:
            return ModeSearch(modes, exhaustive=False)


def _needs_another_round(target: Target, modes: Modes, before: Modes) -> bool:
    """Say whether the last round found something new, or suggests that more is to be found."""
    if not modes.converged[0]:  # the highest point is no smooth mode, and more starts will not help
        return False
    converged = modes.only(modes.converged)
    found_more = _is_important(converged).sum() > _is_important(before).sum()
    return found_more or _has_new_best(modes, before) or _suggests_unseen_modes(target, modes)


def _suggests_unseen_modes(target: Target, modes: Modes) -> bool:
    """Say whether so many modes were reached only once that others were probably not reached.

    The share of starts that led to such modes is the Good–Turing estimate of the chance that one
    more start finds a new mode. It says nothing of the mass that the new mode would have.
    """
    if target.features is not None and FeatureKind.PHASE in target.features.rows:
        return False  # a phase makes modes by the thousand, but the scan has seen them all
    reached_once = (modes.converged & (modes.visits == 1)).sum()
    return reached_once > MAX_UNSEEN_SHARE * modes.visits.sum()


def _has_new_best(modes: Modes, before: Modes) -> bool:
    return modes.height[0] > before.height.max(initial=-np.inf) + CLEARLY_HIGHER


def _is_important(modes: Modes) -> Array:
    log_mass = modes.log_mass
    heaviest = log_mass[modes.converged].max(initial=-np.inf)
    heavy = modes.converged & (log_mass > heaviest - IMPORTANT_MASS_NATS)
    high = modes.height > modes.height.max(initial=-np.inf) - IMPORTANT_HEIGHT_NATS
    return heavy | high


def _count_relevant(modes: Modes) -> int:
    """Count the modes that are high enough to show in any figure."""
    return int((modes.converged & (modes.height > modes.height[0] - RELEVANT_NATS)).sum())


def _starts_of_round(target: Target, modes: Modes, sobol: qmc.Sobol, size: int) -> Array:
    """Return starts in the places where further modes tend to be."""
    best = modes.place[0]
    near = best + _scatter(sobol, LATER_POINTS * size, NEAR_SCALES) @ modes.basis[0].T
    wide = _scatter(sobol, LATER_POINTS * size, WIDE_SCALES)
    starts = [
        _high_and_varied(target, near, size // 2),
        _high_and_varied(target, wide, size // WIDE_STARTS_RATIO),
        _highest_first(target, np.vstack([_reflections(best), _swaps(best)]))[: 2 * size],
        _maxima_along_rays(target, modes),
    ]
    if target.seeds is not None:
        starts.append(target.seeds.T[: 2 * size])
    return np.vstack(starts)


def _scatter(sobol: qmc.Sobol, count: int, scales: tuple[float, ...]) -> Array:
    """Return heavy-tailed points round the origin, at each of the scales in turn."""
    standard = np.tan(CAUCHY_ANGLES * (sobol.random(count) - 1 / 2))
    return np.resize(scales, count)[:, None] * standard


def _reflections(point: Array) -> Array:
    """Return the point with every other choice of signs.

    These find the twins of a mode when the data see only a square or a product, if the symmetry is
    about zero.
    """
    _unchanged, *signs = product([1, -1], repeat=len(point))
    return point * np.array(signs)


def _swaps(point: Array) -> Array:
    """Return the point with each pair of coordinates exchanged.

    These find the twins that label switching makes, if each label has a single coordinate.
    """
    pairs = list(combinations(range(len(point)), 2))
    swapped = np.tile(point, (len(pairs), 1))
    for row, (i, j) in zip(swapped, pairs, strict=True):
        row[i], row[j] = point[j], point[i]
    return swapped


def _maxima_along_rays(target: Target, modes: Modes) -> Array:
    """Return the places on the rays from the best mode where mass that matters rises again.

    These find a wide mode many orders of magnitude away, but only if a ray passes through it.
    """
    rays = rays_from(modes.place[0], modes.widths[0], target.axes)
    points = np.moveaxis(rays.points, 0, -1)
    heights = heights_at(target, points)
    rising = heights[:, 1:] > heights[:, :-1]
    heavy = heights + rays.log_volumes > modes.log_mass[0] - IMPORTANT_MASS_NATS
    inner = np.s_[:, 1:-1]  # the probes that have a neighbour on each side
    maxima = rising[:, :-1] & ~rising[:, 1:] & heavy[inner]
    order = np.argsort(-heights[inner][maxima])
    return points[inner][maxima][order[:MAX_RAY_STARTS]]


def _highest_first(target: Target, points: Array) -> Array:
    """Sort some points, and drop those of zero density as long as one point is left."""
    heights = heights_at(target, points)
    possible = max(1, (heights > -np.inf).sum())
    return points[np.argsort(-heights)[:possible]]


def _high_and_varied(target: Target, points: Array, count: int) -> Array:
    """Pick points at geometrically spaced ranks, since the very highest may all share one mode."""
    points = _highest_first(target, points)
    if len(points) <= count:
        return points
    ranks = np.unique(np.geomspace(1, len(points), count).astype(int))
    return points[ranks - 1]


def _climb_from_whole_scan(target: Target, modes: Modes) -> tuple[Modes, bool]:
    return _climb_from_candidates(target, whole_scan_candidates(target, modes.place[0]), modes)


def _climb_from_line_scans(target: Target, modes: Modes) -> Modes:
    through = modes.place[_is_important(modes) & modes.converged][:MODES_SCANNED_THROUGH]
    if not len(through):
        return modes
    candidates = line_scan_candidates(target, through.T, modes.widths[0])
    return _climb_from_candidates(target, candidates, modes)[0]


def _climb_from_candidates(
    target: Target, candidates: Candidates, modes: Modes
) -> tuple[Modes, bool]:
    """Climb from a scan's local maxima, highest first, until a batch of them adds nothing.

    Return all the modes so far, and whether they were few enough to be listed.
    """
    for done in range(0, len(candidates.height), CANDIDATES_AT_ONCE):
        if done >= MANY_CANDIDATES and _is_important(modes).sum() > TOO_MANY_MODES:
            return modes, False
        batch = slice(done, done + CANDIDATES_AT_ONCE)
        cell_widths = candidates.width[batch]
        widths = np.where(cell_widths > 0, cell_widths / 2, np.minimum(modes.widths[0], 1))
        before, modes = modes, climb(target, candidates.place[batch], modes, widths)
        gained = _count_relevant(modes) > _count_relevant(before) or _has_new_best(modes, before)
        if not gained or done >= 2 * MANY_CANDIDATES:
            break
    return modes, True

"""A plate's figures at each outer point by itself, with no average over the points.

Each point has a rule of its own and an error of its own, so one that fails spoils no other.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tableball import limits
from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict
from tableball.marginals.mixture import Components, Mixture
from tableball.marginals.plates.components import joined, judged_components
from tableball.marginals.plates.group_moments import judged_moments
from tableball.marginals.plates.query import Chunk, PlateQuery, queries_for
from tableball.planning.plates import PlateLayout
from tableball.plates.block import Plate
from tableball.plates.cohort import cohorts_of
from tableball.plates.grid import NEGLIGIBLE_SHARE, Errors, Grid, worst_of
from tableball.plates.integrals import TRUNCATION_SHARE

CELLS_AT_ONCE = 2**19  # of elements times points times the nodes of a first rule


class ByPoint(NamedTuple):
    """Figures for each point. All are NaN at one whose rules did not reach the tolerance."""

    log_mass: Array
    error: Array
    summaries: list[Array]  # of each expression: by point, element, and mean, sd or quantile


class _Query(PlateQuery):
    """As much of a query as a `Chunk` needs. It has no part, since nothing is above the plate."""

    def __init__(self, plate: Plate, expr: Expr) -> None:
        if (groups := plate.groups_for(queries_for(expr))) is None:
            raise NoExactSolution("it involves too many groups of a plate at once")
        self.plate, self.expr, self.groups, self.tolerance = plate, expr, groups, plate.tolerance


class _Chunk(Chunk):
    """A chunk that finds a grid's conditional distributions once, for its moments and its cdfs."""

    def __init__(self, query: PlateQuery, members: Array) -> None:
        super().__init__(query, members)
        self._arguments: WeakKeyDictionary[Grid, Array] = WeakKeyDictionary()
        if self.cohort.dimensions and self.conditional and self.conditional.may_lack_moments:
            raise NoExactSolution("a moment could be lost between the nodes")

    def arguments(self, grid: Grid) -> Array:
        if grid not in self._arguments:
            self._arguments[grid] = super().arguments(grid)
        return self._arguments[grid]


class PointwisePlate:
    """The log mass of a plate and the summaries of some flat expressions, laid out once.

    Between them, the expressions must involve every group.
    """

    def __init__(self, layout: PlateLayout, exprs: Sequence[Expr]) -> None:
        groups = layout.groups
        # The errors of the groups add up in the log mass.
        tolerance = limits.tolerance(int(groups.dimensions.max()))
        tolerance /= max(1, int((groups.dimensions > 0).sum()))
        plate = Plate(groups, layout.starts, tolerance, points=np.inf)
        self._group_count, self._sizes = groups.count, [expr.size for expr in exprs]
        self._chunks: list[tuple[int, Chunk]] = []
        for number, query in enumerate(_Query(plate, expr) for expr in exprs):
            if query.groups.count != groups.count:
                raise NoExactSolution("it joins some groups of a plate")
            cohorts = cohorts_of(query.groups, query.groups.queried)
            self._chunks += [(number, _Chunk(query, members)) for members in cohorts]

    @property
    def cost(self) -> float:
        """The operations for one point, on the first rules."""
        return sum(x.cohort.cost * x.integrals.first_rule.size for _, x in self._chunks)

    @property
    def most_points(self) -> int:
        """How many points to give it at once."""
        widest = max(x.size * x.integrals.first_rule.size for _, x in self._chunks)
        return ceil(CELLS_AT_ONCE / widest)

    def at(self, point: PointDict, count: int, probabilities: Array) -> ByPoint:
        """Return the figures at `count` points, with the quantiles at some probabilities."""
        log_masses = np.full((self._group_count, count), np.nan)
        errors = np.zeros(log_masses.shape)
        summaries = [np.full((count, n, 2 + len(probabilities)), np.nan) for n in self._sizes]
        with np.errstate(all="ignore"):
            for number, chunk in self._chunks:
                members, places = chunk.cohort.members, chunk.cohort.query_places
                for points, log_mass, own, figures in _settled(chunk, point, count, probabilities):
                    where = members[:, None], points
                    log_masses[where] = log_mass
                    summaries[number][points[:, None], places] = figures
                    errors[where] = np.maximum(errors[where], own)
        found = ByPoint(log_masses.sum(axis=0), errors.sum(axis=0), summaries)
        is_sure = np.isfinite(found.log_mass)
        for summary in summaries:
            is_sure &= np.isfinite(summary).all(axis=(1, 2))
        for array in (found.log_mass, found.error, *summaries):
            array[~is_sure] = np.nan
        return found


def _settled(
    chunk: Chunk, point: PointDict, count: int, probabilities: Array
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield points that reach the tolerance, with their groups' log masses, errors and figures."""
    tolerance, judge = chunk.query.tolerance, partial(_judged, chunk)
    allowed = tolerance / (1 + TRUNCATION_SHARE)  # for the roughness
    for points, judged, error, _ in chunk.settled(point, count, judge, allowed):
        is_sure = (error <= tolerance) & np.isfinite(judged[0]).all(axis=0)
        if not is_sure.any():
            continue
        log_mass, mean, var, [cdf_error], shares, *payload = (x[:, is_sure] for x in judged)
        quantiles = _quantiles(chunk, shares, payload, probabilities)
        figures = np.stack([mean, np.sqrt(var), *quantiles], axis=-1).swapaxes(0, 1)
        yield points[is_sure], log_mass, np.maximum(error[is_sure], cdf_error), figures


def _judged(chunk: Chunk, grid: Grid) -> tuple[list[Array], Errors]:
    """Judge one grid for the log masses, the moments and the cdfs together."""
    (mean, var, _, order), moment_errors = judged_moments(chunk, False, grid)
    of_moments = mean, np.where(order < 2, np.nan, var)  # one that lacks them is solved alone
    of_cdfs, cdf_errors = judged_components(chunk, grid)
    judged = [grid.log_mass, *of_moments, cdf_errors.roughness, *of_cdfs]
    if chunk.cohort.dimensions > 1:  # as on any plate, a cdf then has the coarse tolerance
        share = chunk.query.tolerance / limits.COARSE_TOLERANCE
        cdf_errors = cdf_errors._replace(roughness=share * cdf_errors.roughness)
    return judged, worst_of(moment_errors, cdf_errors)


def _quantiles(
    chunk: Chunk, shares: Array, payload: Sequence[Array], probabilities: Array
) -> Array:
    """Return them by probability, element and point. Each pair of the last two is a mixture."""
    family, arguments = joined(chunk, [payload])
    weights = np.nan_to_num(shares).reshape(-1, shares.shape[-1])
    # A component with no weight may have no arguments either.
    is_used, heaviest = weights > NEGLIGIBLE_SHARE, weights.argmax(axis=1)[:, None]
    needed = is_used.any(axis=0)
    arguments = [
        np.where(is_used, x, np.take_along_axis(x, heaviest, 1))[:, needed]
        for x in (x.reshape(weights.shape) for x in arguments)
    ]
    mixture = Mixture(Components(family, arguments, weights[:, needed]))
    elements = np.tile(np.arange(len(weights)), len(probabilities))
    found = mixture.ppf(elements, np.repeat(probabilities, len(weights)))
    return found.reshape(len(probabilities), *shares.shape[:2])

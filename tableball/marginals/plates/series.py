"""An expression's distribution on a plate, as a cosine series of its values at all the nodes.

This serves where a mixture would have ripples. In mu + tau × z, a small tau makes components that
are narrower than the gaps between the nodes of mu, and yet the marginal is smooth.
"""

from functools import partial

import numpy as np

from tableball import allowance, memory
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.marginals.by_element import ByElement
from tableball.marginals.cosine_series import CosineSeries, Settings, series_gap
from tableball.marginals.distribution import Distribution
from tableball.marginals.plates.query import FREE, Chunk
from tableball.marginals.rao_blackwell import without_lightest
from tableball.plates.grid import Errors, Grid, worst_of
from tableball.plates.integrals import UNRESOLVED

LEVELS = 3  # after the first, each of which halves the steps of the outer rule and of the groups'
# The values are pooled in bins that are even in their arcsinh, out to 80,000 mean deviations.
# The variance within a bin is lost, which moves a probability by less than a millionth.
BIN_WIDTH, FARTHEST_BIN = 0.002, 6_000
MAX_UNDEFINED_MASS = 1e-9


def series_of(chunk: Chunk) -> Distribution:
    """Return a series for each element, on nodes so close that its cdf has settled."""
    tolerance = chunk.query.tolerance
    measure, before = chunk.query.part.measure, allowance.spent()
    coarse = _fitted(chunk, 0)
    for level in range(1, LEVELS + 1):
        if level > 1 and measure.axes:
            measure.pay_for_level(level, allowance.spent() - before)
        before = allowance.spent()
        fine = _fitted(chunk, level)
        for old, new in zip(coarse, fine, strict=True):
            new.error = series_gap(old, new) + new.tail_mass
        if max(series.error for series in fine) <= tolerance:
            return ByElement.of_scalars(fine.__getitem__, chunk.size, discrete=False)
        coarse = fine
    raise NotConverged("its density is too rough for a mixture or a series")


def _fitted(chunk: Chunk, level: int) -> list[CosineSeries]:
    measure = chunk.query.part.measure
    nodes = without_lightest(measure.nodes(level), is_fine=False)
    outer_weights = nodes.weights / nodes.weights.sum()
    halvings = level // 2 if measure.axes else level
    values, weights, held, error = [], [], 0, 0.0
    with np.errstate(all="ignore"):
        for points, (free, shares), errors, _ in chunk.at_nodes(
            nodes, partial(_judged, chunk), halvings
        ):
            values.append(free.reshape(chunk.size, -1))
            own = np.nan_to_num(shares) * outer_weights[points, None]
            weights.append(own.reshape(chunk.size, -1))
            error += np.fmin(errors, UNRESOLVED) @ outer_weights[points]
            held += free.size + own.size
            memory.make_room(held, "its values at the nodes")
    if not error <= chunk.query.tolerance:
        raise NotConverged("its cdf does not converge within some group")
    settings = Settings(*chunk.bounds, aligned=not measure.axes, tolerance=chunk.query.tolerance)
    every = []
    for element in range(chunk.size):
        free, totals = _pooled(*(np.hstack([x[element] for x in own]) for own in (values, weights)))
        every.append(CosineSeries([(chunk.support.from_free(free).value, totals)], settings))
    return every


def _judged(chunk: Chunk, grid: Grid) -> tuple[list[Array], Errors]:
    shares = grid.weights[chunk.cohort.query_members]
    return [chunk.on_grid(grid, FREE), shares], worst_of(chunk.query.plate.expected(grid.errors))


def _pooled(free: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean place and the weight of each bin that holds any values."""
    known = np.isfinite(free)
    if weights[~known].sum() > MAX_UNDEFINED_MASS:
        raise NotConverged("it is NaN or infinite for some values that have mass")
    free, weights = free[known], weights[known]
    centre = free @ weights
    scale = np.abs(free - centre) @ weights + np.finfo(float).tiny
    places = np.rint(np.arcsinh((free - centre) / scale) / BIN_WIDTH)
    places = (np.clip(places, -FARTHEST_BIN, FARTHEST_BIN) + FARTHEST_BIN).astype(np.intp)
    totals, sums = np.bincount(places, weights), np.bincount(places, weights * (free - centre))
    used = totals > 0
    return centre + sums[used] / totals[used], totals[used]

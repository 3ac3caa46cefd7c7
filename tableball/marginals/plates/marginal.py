"""Choose how to find a marginal on a plate. Its cdf is found only when it is asked for."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tableball import limits
from tableball.errors import NoExactSolution, NotConverged, Refusal, RefusalKind, attempt, require
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.abruptness import residuals_in
from tableball.expr.nodes import Expr, Variable, ancestry
from tableball.integrate.measure import Nodes
from tableball.marginals.augmentation import abrupt_in
from tableball.marginals.by_element import ByElement
from tableball.marginals.discrete import Atoms, Discrete
from tableball.marginals.distribution import Distribution
from tableball.marginals.mixture import Components, Mixture
from tableball.marginals.moment_existence import denominators
from tableball.marginals.plates.components import components_at
from tableball.marginals.plates.moments import plate_moments
from tableball.marginals.plates.query import Chunk, PlateQuery, queries_for
from tableball.marginals.plates.series import series_of
from tableball.marginals.rao_blackwell import cdf_gap, without_lightest
from tableball.solving.part import Part


def on_plate(
    part: Part, expr: Expr, otherwise: Callable[[], Distribution] | None = None
) -> Distribution | None:
    """Return the marginal of a smooth expression of a plate, if each element needs few groups.

    Where the plate's nodes give no cdf, as for a square, it comes from `otherwise`.
    """
    assert part.plate is not None
    # An exponential that vanishes makes a bump only if there is a residual inside it.
    jumps = [x for x in abrupt_in(part, expr) if x.op != "exp" or residuals_in(ancestry([x]))]
    if jumps or denominators(expr) is not None:
        return None
    groups = part.plate.groups_for(queries_for(expr))
    if groups is None:
        return _one_at_a_time(part, expr) if expr.size > 1 else None
    query = PlateQuery(part, expr, groups)
    if isinstance(attempt(query.chunk, 0), Refusal):
        return None
    moments = cache(partial(plate_moments, query))

    def of_chunk(number: int) -> Distribution:
        chunk = query.chunk(number)
        found = attempt(_of_chunk, chunk)
        if isinstance(found, Refusal) and otherwise is not None and not isinstance(expr, Variable):
            return ByElement.selecting(otherwise(), chunk.cohort.query_places)
        return require(found)

    return ByElement(
        of_chunk,
        query.numbers,
        query.places,
        discrete=False,
        moments=lambda elements: moments()[:, elements],
        support=lambda elements: np.tile(np.array(expr.range[:2])[:, None], len(elements)),
    )


def event_on_plate(part: Part, event: Expr) -> Distribution | None:
    """Return the chance of each element of a comparison, from the cdf of the difference."""
    if event.op not in a.INEQUALITIES:
        return None
    greater, lesser = (layout.broadcast(side, event.shape) for side in event.args)
    is_reversed = not greater.variables
    if greater.variables and lesser.variables:
        quantity, thresholds = a.sub(greater, lesser), np.zeros(event.size)
    else:
        quantity, limit = (lesser, greater) if is_reversed else (greater, lesser)
        thresholds = limit.data.ravel()
    if (distribution := on_plate(part, quantity)) is None:
        return None
    if (event.op in ("ge", "at_least")) != is_reversed:  # an atom then counts as above
        thresholds = np.nextafter(thresholds, -np.inf)
    elements = np.arange(event.size)
    sides = [
        distribution.tail(elements, thresholds, upper) for upper in (is_reversed, not is_reversed)
    ]
    error = float(distribution.accuracy(elements).max())
    return Discrete(Atoms.normalised(np.array([[0.0, 1.0]]), np.column_stack(sides), error))


def _one_at_a_time(part: Part, expr: Expr) -> Distribution | None:
    """Serve elements that together link too many groups, as those of x - x[0] do."""

    def of_element(place: int) -> Distribution:
        if (found := on_plate(part, layout.gather(expr, place))) is None:
            raise NoExactSolution("it involves too many groups of a plate at once")
        return found

    if isinstance(attempt(of_element, 0), Refusal):
        return None
    return ByElement.of_scalars(of_element, expr.size, discrete=False)


def _of_chunk(chunk: Chunk) -> Distribution:
    """Return a mixture if the first nodes suffice for one, or else a series, or a finer mixture."""
    measure = chunk.query.part.measure
    if chunk.conditional is None and (not measure.axes or measure.integral.evenly_spaced):
        if isinstance(mixture := attempt(_found_now, partial(_on_first_nodes, chunk)), Mixture):
            return mixture
        series = attempt(series_of, chunk)
        if isinstance(series, Distribution) or series.kind is not RefusalKind.NOT_CONVERGED:
            return require(series)
    return _found_now(partial(_refined, chunk))


def _found_now(find: Callable[[], Components]) -> Mixture:
    """Return a mixture whose components have been found, so that any refusal comes now."""
    mixture = Mixture(find)
    mixture.accuracy(np.zeros(1, np.intp))
    return mixture


def _on_first_nodes(chunk: Chunk) -> Components:
    measure = chunk.query.part.measure
    coarse = _on_nodes(chunk, measure.nodes(0))
    if not measure.axes:
        return coarse
    fine = _on_nodes(chunk, measure.nodes(1))
    if (gap := cdf_gap(coarse, fine)) > chunk.query.tolerance:
        raise NotConverged("its mixture has ripples")
    return fine._replace(error=fine.error + gap)


def _on_nodes(chunk: Chunk, nodes: Nodes) -> Components:
    is_fine = chunk.query.tolerance < limits.COARSE_TOLERANCE
    return components_at(chunk, without_lightest(nodes, is_fine))


def _refined(chunk: Chunk) -> Components:
    measure = chunk.query.part.measure
    components, gap = measure.refine(partial(_on_nodes, chunk), cdf_gap, chunk.query.tolerance)
    return components._replace(error=components.error + gap)

"""Find where on an axis a knot or a change point passes a row of data.

The density has a kink or a jump at each such *break*, and is smooth between them. Panels that are
cut there converge at once, where halving would take a dozen rounds for a kink and more for a jump.
A break is only a hint. If one is missed or misplaced, the panels' error estimates still hold.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from tableball.expr.arrays import bisect
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, evaluate
from tableball.expr.thresholds import comparisons_in
from tableball.integrate.features import Breaks
from tableball.planning.part_plan import PartPlan
from tableball.solving.coordinates import Coordinates

MAX_BROKEN_DIMENSIONS = 2  # in more there are no panels
TRIAL_COORDINATES = np.array([-1.3, 0.4, 2.1])  # at which a position is seen to move with an axis


def breaks_of(plan: PartPlan, coordinates: Coordinates) -> Breaks:
    """Return the breaks of the positions that each move with just one axis."""
    if plan.roles.sampling or len(coordinates.axes) > MAX_BROKEN_DIMENSIONS:
        return {}
    return _breaks(plan, coordinates)


def places_past_breaks(plan: PartPlan, coordinates: Coordinates) -> dict[int, Array]:
    """Return, for each axis that has breaks, a place before them all and one after them all."""
    places = {}
    for axis, breaks in _breaks(plan, coordinates).items():
        first, last = breaks.min(), breaks.max()
        usual_gap = (last - first) / breaks.shape[1]
        places[axis] = np.array([first - usual_gap, last + usual_gap])
    return places


def _breaks(plan: PartPlan, coordinates: Coordinates) -> Breaks:
    cuts: dict[Expr, list[Array]] = defaultdict(list)
    for sides in comparisons_in([factor.log_density for factor in plan.factors]):
        if sides.cuts.size > 1 and sides.position.variables <= set(plan.roles.integrated):
            cuts[sides.position].append(sides.cuts.ravel())
    found: dict[int, list[Array]] = defaultdict(list)
    for position, own in cuts.items():
        along = [partial(_along, position, coordinates, k) for k in range(len(coordinates.axes))]
        moving = [k for k, values in enumerate(along) if np.ptp(values(TRIAL_COORDINATES))]
        if len(moving) == 1:
            [axis] = moving
            ends = coordinates.axes[axis].limits
            found[axis].append(_crossings(along[axis], np.unique(np.concatenate(own)), ends))
    joined = {axis: np.unique(np.hstack(each), axis=1) for axis, each in found.items()}
    return {axis: breaks for axis, breaks in joined.items() if breaks.size}


def _along(position: Expr, coordinates: Coordinates, axis: int, u: Array) -> Array:
    on_axis = np.zeros((len(coordinates.axes), len(u)))
    on_axis[axis] = u
    with np.errstate(all="ignore"):
        return np.broadcast_to(evaluate([position], coordinates(on_axis)[0])[0], u.shape)


def _crossings(position: Callable[[Array], Array], cuts: Array, ends: tuple[float, float]) -> Array:
    """Return two rows: the coordinates at which a position reaches each cut, and passes it."""
    first, last = position(np.array(ends))
    sign = 1.0 if last > first else -1.0
    cuts = sign * cuts[(cuts > min(first, last)) & (cuts < max(first, last))]
    thresholds = np.r_[np.nextafter(cuts, -np.inf), cuts]
    low, high = (np.full(len(thresholds), end) for end in np.arcsinh(ends))
    places = bisect(lambda t: sign * position(np.sinh(t)) > thresholds, low, high)
    return np.sinh(places).reshape(2, -1)

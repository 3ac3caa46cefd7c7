"""Forecast the work on a plate's outer variables, counted in ordinary points.

The searches that guard an integral count for much here. Their far points need larger rules, and
they make many small calls, each of which has a fixed cost.
"""

from tableball.integrate.importance.mode import search_points
from tableball.integrate.importance.response_surface import forecast_with_surface
from tableball.planning.roles import Roles
from tableball.plates.block import SEARCHED_GROUPS

MANY_GROUPS = 150  # with so many, the shared variables are nearly normal and a polynomial fits them
FAR_POINT = 3  # the cost of each point of a climb from afar, in ordinary points
QUADRATURE_SEARCH_POINTS = 2_000  # for each dimension, in the searches that guard quadrature
PROFILE_POINTS = 300  # for each dimension, in the sampler's search along the profile of one scale
# For each method, the fixed cost of all its calls of the density, in operations.
LINE_CALLS, LATTICE_CALLS, SAMPLER_CALLS = 5e7, 3.5e8, 1e8


def points_with_plate(roles: Roles, groups: int, cost: float, is_profiled: bool) -> float:
    """Return the forecast, for a plate of so many groups, where a point has this cost."""
    dimensions = roles.dimensions
    if roles.sampling is None:
        calls = LATTICE_CALLS if dimensions > 1 else LINE_CALLS
        return roles.points + QUADRATURE_SEARCH_POINTS * dimensions + calls / cost
    search: float = (
        PROFILE_POINTS * dimensions if is_profiled else FAR_POINT * search_points(dimensions)
    )
    if groups >= 2 * SEARCHED_GROUPS:
        search *= SEARCHED_GROUPS / groups
    sampled = roles.points
    if groups >= MANY_GROUPS:
        sampled = forecast_with_surface(sampled, dimensions, cost)
    return sampled + search + SAMPLER_CALLS / cost

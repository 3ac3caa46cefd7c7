"""Forecast the work on a plate's outer variables, counted in ordinary points.

The searches that guard an integral count for much here. Their far points need larger rules, and
they make many small calls, each of which has a fixed cost.
"""

from tableball.integrate.importance.mode import search_points
from tableball.integrate.importance.response_surface import forecast_with_surface
from tableball.planning.roles import Roles
from tableball.plates.block import SEARCHED_GROUPS

MANY_GROUPS = 150  # which leave what they share so nearly normal that a polynomial will fit it
FAR_POINT = 3  # ordinary points, for each point of a climb from afar
# For each dimension: the searches of quadrature, and the sampler's along the profile of one scale.
QUADRATURE_SEARCH_POINTS, PROFILE_POINTS = 2_000, 300
# The fixed costs of all their calls, in operations.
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

"""Refuse a posterior that has an ordinary mode, but whose mass diverges far from it.

An integrator that stays near the mode would report a finite mass, and figures that mean nothing.
"""

from collections.abc import Sequence

import numpy as np

from tableball.errors import DivergesFarOut
from tableball.expr.kernels import Array
from tableball.integrate.safeguards.rays import (
    LEVEL_SLOPE,
    NO_RAY,
    RISING_SLOPE,
    Rays,
    diverging_ray,
)
from tableball.integrate.safeguards.ties import rays_into_ties
from tableball.integrate.target import Axis, Target

# At a tie, a level slope counts only if the last probe holds this log share of the whole mass.
# It diverges as a logarithm does, so with less it would add nothing within the range of floats.
NOTICEABLE_LOG_MASS = -20.0
# Within this log distance a value keeps its digits, so an infinite density is not due to rounding.
ORDINARY_LOG_DISTANCE = 8.0


def check_ray_ends(target: Target, rays: Rays, log_mass: float, slope: float) -> None:
    """Raise `DivergesFarOut` if the log mass keeps at least this slope at the end of a ray.

    Nothing is known of the directions between the rays.
    """
    logs = _normalised_on(rays, target, log_mass)
    # A slope that is negative, and still decreasing, is that of a tail that converges.
    [ray] = diverging_ray(rays, logs[None], target.afresh(), slope, steady=slope < 0)
    if ray == NO_RAY and slope < 0:
        ray = _diverging_between_bounds(rays, logs, target)
    if ray != NO_RAY:
        way, names = _describe(rays, ray, target.axes)
        raise DivergesFarOut(
            f"the posterior is improper: far from its mode, its mass diverges as {way}. "
            f"Bound {names}, or give it a prior that falls off faster there"
        )


def check_ties(target: Target, centre: Array, log_mass: float) -> None:
    """Raise `DivergesFarOut` if the mass diverges where several rows are fitted exactly.

    Only the few largest sets of tied rows that a random search finds are probed.
    """
    if target.features is None:
        return
    with np.errstate(all="ignore"):
        for rays in rays_into_ties(target.features, target.axes, centre):
            ray = _diverging_into_tie(rays, target, log_mass)
            if ray != NO_RAY:
                way, names = _describe(rays, ray, target.axes)
                raise DivergesFarOut(
                    f"the posterior is improper: some observations are tied, as rounded ones are, "
                    f"and where those are fitted exactly its mass diverges as {way}. "
                    f"Bound {names}, say at the size of the rounding, or give it a prior that "
                    "vanishes there, such as an InverseGamma"
                )


def _normalised_on(rays: Rays, target: Target, log_mass: float) -> Array:
    return target.afresh()(rays.columns).reshape(rays.log_distances.shape) - log_mass


@np.errstate(all="ignore")
def _diverging_between_bounds(rays: Rays, logs: Array, target: Target) -> int:
    """Look again along the axes that have two bounds, where rounding blurs a slope of zero.

    A knot with a flat change of slope is such. The density grows without limit as the knot nears
    the last row, and is infinite past it.
    """
    is_bounded = np.array([axis.infinite_ends == (False, False) for axis in target.axes])
    moves = rays.points[..., 0] != rays.centre[:, None]
    is_own = ~moves[~is_bounded].any(axis=0)
    if not is_own.any():
        return NO_RAY
    unknown = is_own[:, None] & np.isnan(logs) & (rays.log_distances <= ORDINARY_LOG_DISTANCE)
    if unknown.any():  # which is all that a target says of an infinite density
        is_infinite = target.log_density(rays.points[:, unknown]) == np.inf
        if is_infinite.any():
            return int(np.nonzero(unknown)[0][is_infinite.argmax()])
    logs = np.where(is_own[:, None], logs, np.nan)
    [ray] = diverging_ray(rays, logs[None], target.afresh(), LEVEL_SLOPE, steady=True)
    return int(ray)


def _diverging_into_tie(rays: Rays, target: Target, log_mass: float) -> int:
    logs, log_density = _normalised_on(rays, target, log_mass), target.afresh()
    [ray] = diverging_ray(rays, logs[None], log_density, RISING_SLOPE)
    if ray == NO_RAY:
        noticeable = (logs + rays.log_volumes)[:, -1:] > NOTICEABLE_LOG_MASS
        [ray] = diverging_ray(
            rays, np.where(noticeable, logs, np.nan)[None], log_density, LEVEL_SLOPE
        )
    return int(ray)


def _describe(rays: Rays, ray: int, axes: Sequence[Axis]) -> tuple[str, str]:
    """Return the way that a ray runs, in words, and the names of the variables that move."""
    moves = rays.points[:, ray, -1] - rays.points[:, ray, 0]
    ways = {axis.name: _way(axis, move) for axis, move in zip(axes, moves, strict=True) if move}
    return " and ".join(f"{name} {way}" for name, way in ways.items()), " or ".join(ways)


def _way(axis: Axis, move: float) -> str:
    if axis.infinite_ends is None:
        return "grows without limit" if move > 0 else "falls without limit"
    low_is_infinite, high_is_infinite = axis.infinite_ends
    is_infinite = high_is_infinite if move > 0 else low_is_infinite
    return "grows without limit" if is_infinite else "nears its bound"

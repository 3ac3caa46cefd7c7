"""Tell a drive from searching, by speed."""

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.legs import Legs
from tableball.search.platforms import ON_FOOT

STANDING_SPEED = 0.2  # m/s
BURST_M = 100  # a shorter burst of speed is the receiver's noise
PACING_M = 50  # strides this long show a pace through any noise, and a hover makes none
WALK_M = 300  # a shorter slow stretch is a turn, a hover or a junction
BRISK = 2.2  # m/s, or 8 km/h; a faster pace is a boat's as likely as a runner's
PLAINLY = 3  # a drive is this many times as fast as the walk
WALK_S = 600  # nobody drives far to walk for less
WINDING = 3  # a drive between two such walks is less than this many times as long as its extent


def faster(metres: Array, speed: Array, limit: float) -> Array:
    """Mark the strides in each stretch that is over a speed limit."""
    return _stretches(speed > limit, metres, BURST_M)


def pace(metres: Array, speed: Array) -> float:
    """Return the speed at which the middle metre of some strides was covered."""
    return float(np.quantile(speed, 0.5, weights=metres, method="inverted_cdf"))


def guess_limit(legs: Legs, speed: Array) -> float:
    """Return the speed that is plainly unlike the walk in some long strides, if they have one.

    Raises
    ------
    ValueError
        If the fast part may as well be the search as the way to it.
    """
    moving = speed > STANDING_SPEED
    walking = _stretches(speed <= ON_FOOT, legs.metres * moving, WALK_M) & moving
    if not walking.any():
        return np.inf
    slow = pace(legs.metres[walking], speed[walking])
    limit = max(ON_FOOT, PLAINLY * slow)
    driving = faster(legs.metres, speed, limit)
    driven, walked = legs.metres[driving].sum(), legs.metres[walking].sum()
    if (driven and slow > BRISK) or (
        driven > PLAINLY * walked and not _leads_to_walks(legs, speed, walking, driving)
    ):
        raise ValueError(
            f"{walked / 1000:,.1f} km of it may be on foot, and {driven / 1000:,.1f} km may be "
            'a faster search; give the sortie a platform: "foot" to drop the fast part, '
            'or "vehicle", "boat", "aircraft" or "drone" to count it'
        )
    return limit


def _leads_to_walks(legs: Legs, speed: Array, walking: Array, driving: Array) -> bool:
    """Say whether there are long walks, and the fast strides go straight enough between them."""
    spell = np.cumsum(speed > ON_FOOT)
    seconds = np.bincount(spell[walking], legs.metres[walking] / speed[walking])
    long_walks = np.flatnonzero(seconds >= WALK_S)
    journey = np.searchsorted(long_walks, spell)  # how many of them come before each stride
    journeys = [legs.only(driving & (journey == n)) for n in np.unique(journey[driving])]
    return bool(long_walks.size) and not any(map(_winds, journeys))


def _winds(legs: Legs) -> bool:
    """Say whether some legs go to and fro, as a search does, and not from one place to another."""
    extent = np.hypot(*np.ptp(np.vstack([legs.start, legs.end]), axis=0))
    return bool(legs.metres.sum() > WINDING * extent)


def _stretches(marked: Array, metres: Array, least: float) -> Array:
    """Keep the marks that run unbroken for `least` metres."""
    run = np.cumsum(~marked)
    return marked & (np.bincount(run, metres * marked)[run] >= least)

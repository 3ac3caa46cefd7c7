"""Tell a drive from searching, by speed."""

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.legs import Legs
from tableball.search.platforms import FOOT

ON_FOOT = FOOT.max_speed_kmh / 3.6  # m/s
STANDING_SPEED = 0.2  # m/s
BURST_M = 100  # a shorter burst of speed is the receiver's noise
PACING_M = 50  # strides this long show a pace through any noise, and a hover makes none
WALK_M = 300  # a shorter slow stretch is a turn, a hover or a junction
PLAINLY = 3  # a drive is this many times as fast as the walk
WALK_S = 600  # nobody drives far to walk for less
CRISSCROSS = 5  # a drive there and back is less than this many times as long as its extent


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
        If the fast part is most of the track, and may as well be the search as the way to it.
    """
    moving = speed > STANDING_SPEED
    walking = _stretches(speed <= ON_FOOT, legs.metres * moving, WALK_M) & moving
    if not walking.any():
        return np.inf
    limit = max(ON_FOOT, PLAINLY * pace(legs.metres[walking], speed[walking]))
    drive = legs.only(faster(legs.metres, speed, limit))
    driven, walked = drive.metres.sum(), legs.metres[walking].sum()
    if driven > PLAINLY * walked:
        extent = np.hypot(*np.ptp(np.vstack([drive.start, drive.end]), axis=0))
        spells = np.cumsum(speed > ON_FOOT)[walking]
        longest = np.bincount(spells, legs.metres[walking] / speed[walking]).max()
        if longest < WALK_S or driven > CRISSCROSS * extent:
            raise ValueError(
                f"{walked / 1000:,.1f} km of it looks like a walk, and {driven / 1000:,.1f} km "
                'like a faster search; give the sortie a platform: "foot" to drop the fast part, '
                'or "vehicle", "boat", "aircraft" or "drone" to count it'
            )
    return limit


def _stretches(marked: Array, metres: Array, least: float) -> Array:
    """Keep the marks that run unbroken for `least` metres."""
    run = np.cumsum(~marked)
    return marked & (np.bincount(run, metres * marked)[run] >= least)

"""What carries the searcher, and what that implies where a plan does not say."""

from typing import Literal, NamedTuple

type PlatformName = Literal["foot", "vehicle", "boat", "aircraft", "drone"]


class Platform(NamedTuple):
    """How a platform's tracks are cleaned, and a first guess at its effort.

    Attributes
    ----------
    max_speed_kmh : float
        Faster than this, it is on its way somewhere and not searching.
    jitter_m : float
        How far its receiver wanders. A drone has open sky, and flies narrow lanes.
    straight_m : float
        The longest that it is likely to go in a straight line.
    sweep_width_m, speed_kmh : float
        Round figures for a search for a person, which a plan should replace with its own.
    """

    max_speed_kmh: float
    jitter_m: float
    straight_m: float
    sweep_width_m: float
    speed_kmh: float


PLATFORMS: dict[PlatformName, Platform] = {
    "foot": Platform(15, 15, 5_000, 20, 2),
    "vehicle": Platform(100, 15, 20_000, 40, 20),
    "boat": Platform(90, 15, 200_000, 200, 18),
    "aircraft": Platform(600, 15, 200_000, 200, 150),
    "drone": Platform(150, 5, 20_000, 50, 25),
}
FOOT = PLATFORMS["foot"]
KMH_PER_MS = 3.6
ON_FOOT = FOOT.max_speed_kmh / KMH_PER_MS  # m/s

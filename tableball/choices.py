"""Turn a caller's choice of route, tolerance and seed into permission to sample."""

from math import sqrt
from numbers import Real
from typing import Literal, get_args

import numpy as np

from tableball import limits
from tableball.arguments import Seed
from tableball.integrate.sampling import Sampling

Route = Literal["exact", "importance", "mcmc"]
MAX_TOLERANCE = 0.5  # in sds. Anything larger is no answer, and is more likely a percentage


def sampling_for(
    tolerance: float | None, random_seed: Seed = 0, progressbar: bool = True
) -> Sampling | None:
    """Return permission to sample to a tolerance, or None if there is no tolerance."""
    if tolerance is None:
        return None
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real):
        raise TypeError(f"tolerance must be a number, such as 0.01, not {tolerance!r}")
    if not 0 < tolerance <= MAX_TOLERANCE:
        raise ValueError(
            f"tolerance is in posterior standard deviations, and must be above 0 and at most "
            f"{MAX_TOLERANCE}, not {tolerance}. For the exact route alone, leave it out"
        )
    seed = int(np.random.default_rng(random_seed).integers(2**63))
    return Sampling(float(tolerance), seed, progressbar=progressbar)


def sampling_for_draws(route: Route | None, count: int, progressbar: bool) -> Sampling | None:
    """Return permission to sample with a bias that is too small for so many draws to show."""
    if route == "exact":
        return None
    tolerance = limits.DEFAULT_TOLERANCE * min(1.0, sqrt(limits.USUAL_DRAWS / count))
    insist = route == "importance"
    return Sampling(tolerance, draws_only=True, insist=insist, progressbar=progressbar, draws=count)


def check_route(route: object) -> None:
    """Raise unless this names a route, or is None."""
    if route is not None and route not in get_args(Route):
        raise ValueError(f"route must be one of {list(get_args(Route))}, or None, not {route!r}")

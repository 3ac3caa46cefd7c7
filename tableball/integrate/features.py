"""The inner quantities of a density that say how finely it must be looked at.

A narrow mode may leave no trace a few of its widths away, so no search on the density alone can be
sure to find it. But a mode is made by something: a phase that comes into step with the data, or a
residual that passes through zero. Those quantities are called *features*, and they can be followed
from afar. In ``exp(-((x - place) / width) ** 2)`` the feature is ``(x - place) / width``.

Each kind of feature has a *step*: how far it may move between two nodes, if nothing is to happen
unseen between them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from tableball.expr.kernels import Array

# Beyond this many widths, neither a residual nor its slope can make a narrow mode.
FAR_RESIDUAL = 30.0
# A kink leaves the density continuous, so this share of the rows may pass theirs in one step.
KINK_SHARE = 0.05
# Thresholds this close, as a share of the way between two points, are one that several rows have.
SAME_THRESHOLD = 1e-9
# A component's slope is taken over this share of the way between two points. Rounding may then
# change it by such a share of the component's value.
SLOPE_STEP, SLOPE_ROUNDING = 1e-5, 1e-9


class FeatureKind(Enum):
    """What a feature is, which sets its step."""

    PHASE = auto()  # of a periodic function, in radians
    RESIDUAL = auto()  # of a bump, a smooth step or a mixture's component, in its own widths
    COMPONENT = auto()  # the log density of a mixture's component that has no residual to show
    OUTLIER = auto()  # a residual under heavy tails, whose pull is felt at any distance
    THRESHOLD = auto()  # the density jumps where it changes sign
    KINK = auto()  # the density's slope jumps where it changes sign


type FeatureValues = Mapping[FeatureKind, Array]
"""For each kind, a row for each feature and a column for each point."""

type Breaks = Mapping[int, Array]
"""By axis, the sorted coordinates at which the density is known to have a kink or a jump.

Rounding makes each a very short interval, so an array has two rows: the starts and the ends.
"""


@dataclass(frozen=True, eq=False)
class Features:
    """A density's features, as a function of its first few coordinates.

    Attributes
    ----------
    values : callable
        Takes those coordinates, in columns.
    rows : mapping
        How many features there are of each kind, for each setting of any discrete variables.
    cost : float
        The operations for each point.
    log_priors : sequence
        For each coordinate, its log prior density up to a constant, or None if that is not known.
    folded : bool
        Whether a phase lies inside another feature, as in a pulse that repeats.
    of_some_states : bool
        Whether they are those of only some states of the discrete variables.
    breaks : Breaks
    scans : dict
        A cache. A scan depends only on the features, so densities that share them share it.
    """

    values: Callable[[Array], FeatureValues]
    rows: Mapping[FeatureKind, int]
    cost: float
    log_priors: Sequence[Callable[[Array], Array] | None]
    folded: bool = False
    of_some_states: bool = False
    breaks: Breaks = field(default_factory=dict)
    scans: dict[Any, Any] = field(default_factory=dict)

    def at(self, u: Array) -> FeatureValues:
        """Return the values at points that may have further coordinates."""
        return self.values(u[: len(self.log_priors)])


def steps_between(
    kind: FeatureKind, before: Array, inside: tuple[Array, Array] | None, after: Array
) -> Array:
    """Return how many steps some features move at most, for each of some pairs of points.

    The values have a row for each feature and a column for each pair. Only a component needs values
    `inside`, which are `SLOPE_STEP` of the way in from each end. A NaN does not count.
    """
    with np.errstate(all="ignore"):
        match kind:
            case FeatureKind.PHASE:  # a step is one radian
                return np.fmax.reduce(np.abs(after - before), initial=0.0)
            case FeatureKind.RESIDUAL | FeatureKind.OUTLIER:
                return _residual_steps(before, after)
            case FeatureKind.COMPONENT:
                assert inside is not None
                return _residual_steps(*_implied_residuals(before, inside, after))
            case FeatureKind.THRESHOLD:
                return _crossings(before, after)
            case FeatureKind.KINK:
                return _crossings(before, after) / max(1.0, KINK_SHARE * len(before))


def _residual_steps(before: Array, after: Array) -> Array:
    """Count steps that are one width long near zero, and grow in proportion further out."""
    low = np.clip(np.minimum(before, after), -FAR_RESIDUAL, FAR_RESIDUAL)
    high = np.clip(np.maximum(before, after), -FAR_RESIDUAL, FAR_RESIDUAL)
    distance_from_zero = np.maximum(low, -high)
    relative_move = (high - low) / np.maximum(distance_from_zero, 1)
    return np.log2(1 + np.fmax.reduce(relative_move, initial=0.0))


def _implied_residuals(
    before: Array, inside: tuple[Array, Array], after: Array
) -> tuple[Array, Array]:
    """Return the residuals at both ends, of the normal density that has a component's slopes there.

    They differ in sign whenever the component rises at one end and falls at the other, however
    skewed it is between. They are NaN where its slope does not decrease.
    """
    just_after_start, just_before_end = inside
    first_slope = (just_after_start - before) / SLOPE_STEP
    last_slope = (after - just_before_end) / SLOPE_STEP
    curvature = first_slope - last_slope
    concave = curvature > SLOPE_ROUNDING * np.maximum(np.abs(before), np.abs(after))
    length_in_widths = np.sqrt(np.where(concave, curvature, np.nan))
    return first_slope / length_in_widths, last_slope / length_in_widths


def _crossings(before: Array, after: Array) -> Array:
    """Count the features that change sign. If all do so at one place, nothing lies between them."""
    crossed = before * after < 0
    places = np.where(crossed, before / (before - after), np.nan)
    apart = np.fmax.reduce(places) - np.fmin.reduce(places) > SAME_THRESHOLD
    return np.where(apart, crossed.sum(axis=0), 0.0)

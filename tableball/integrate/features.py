"""The inner quantities of a density that say how finely it must be looked at.

A narrow peak may leave no trace a few of its widths away, so no search on the density alone can be
sure to find it. But a peak is made by something: a phase that comes into step, or a residual that
passes through zero. Those can be followed from afar.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from tableball.expr.kernels import Array

# A residual of this many widths is out of play: neither it nor its slope can make a narrow peak.
FAR = 30.0
# A kink leaves the density continuous, so this share of the rows may pass theirs in one step.
KINK_SHARE = 0.05
# Thresholds this close, as a share of the step, are one threshold that several rows have.
TIED = 1e-9


class Kind(Enum):
    """What a feature is, which sets how far it may move between two nodes."""

    PHASE = auto()  # of a periodic function, in radians
    RESIDUAL = auto()  # of a bump, a smooth step or a mixture's component, in its own widths
    COMPONENT = auto()  # the log density of a mixture's component that has no residual to show
    OUTLIER = auto()  # a residual under heavy tails, whose pull is felt at any distance
    THRESHOLD = auto()  # the density jumps where it changes sign
    KINK = auto()  # the density's slope jumps where it changes sign


type Values = Mapping[Kind, Array]
"""For each kind, a row for each feature and a column for each point."""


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
        The cells computed for each point.
    log_priors : sequence
        For each coordinate, its log prior density up to a constant, or None if that is not known.
    folded : bool
        Whether a phase lies inside another feature, as in a pulse that repeats.
    sampled : bool
        Whether they are those of only some states of the discrete variables.
    """

    values: Callable[[Array], Values]
    rows: Mapping[Kind, int]
    cost: float
    log_priors: Sequence[Callable[[Array], Array] | None]
    folded: bool = False
    sampled: bool = False
    scans: dict[Any, Any] = field(default_factory=dict)  # they do not depend on the density

    def at(self, u: Array) -> Values:
        """Return the values at points that may have further coordinates."""
        return self.values(u[: len(self.log_priors)])


def steps_between(kind: Kind, before: Array, middle: Array | None, after: Array) -> Array:
    """Return into how many steps the way between two points must be cut, for each pair.

    Only a component needs its value in the middle.
    """
    with np.errstate(all="ignore"):
        if kind is Kind.COMPONENT:  # take the residual of the parabola through the three values
            assert middle is not None
            slope, bend = (after - before) / 2, 2 * middle - before - after
            root = np.sqrt(np.where(bend > 1e-9 * np.abs(middle), bend, np.nan))
            return steps_between(Kind.RESIDUAL, slope / root + root, None, slope / root - root)
        if kind is Kind.PHASE:
            return np.fmax.reduce(np.abs(after - before), initial=0.0)
        if kind in (Kind.RESIDUAL, Kind.OUTLIER):
            # Steps are one width near zero, and grow in proportion further out.
            low = np.clip(np.minimum(before, after), -FAR, FAR)
            high = np.clip(np.maximum(before, after), -FAR, FAR)
            nearest = np.maximum(np.maximum(low, -high), 1)
            return np.log2(1 + np.fmax.reduce((high - low) / nearest, initial=0.0))
        crossed = before * after < 0
        places = np.where(crossed, before / (before - after), np.nan)
        several = np.fmax.reduce(places) - np.fmin.reduce(places) > TIED
        allowed = 1.0 if kind is Kind.THRESHOLD else max(1.0, KINK_SHARE * len(before))
        return several * crossed.sum(axis=0) / allowed

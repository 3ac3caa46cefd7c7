"""Detect a posterior that is improper because the data leave a direction unidentified.

Under flat priors, collinear predictors leave the density level along a line, and separation in a
logistic regression leaves it level out from the origin. The line need not follow an axis or a
diagonal, so the fixed rays of `rays` would miss it.

Reference: Albert and Anderson (1984), On the existence of maximum likelihood estimates in logistic
regression models.
"""

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.safeguards.newton import Modes, heights_at
from tableball.integrate.target import Diverges, Target

# How far a ridge is followed. Much further, rounding in its direction would lead off its top.
RIDGE_LENGTH = 1e7
RIDGE_PROBES = np.array([1e-2, 0.1, 1])  # as shares of the way
RIDGE_FALL = 1e-2  # nats. A density that falls by less at every probe is level
LEAST_FLAT_PART = 1e-3  # of a direction, along the axes with flat priors, for it to be followed
RIDGE_CONDITION = 1e8  # a basis with this condition number has a singular covariance, in floats


def check_flat_ridges(target: Target, modes: Modes) -> None:
    """Raise `Diverges` if the density stays level far out from the highest point.

    It is followed both ways along its widest direction, and straight out from the origin, moving
    only the axes that have flat priors. A curved ridge is not detected.
    """
    has_flat_prior = np.array([axis.improper for axis in target.axes])
    widest = np.linalg.svd(modes.basis[0])[0][:, 0]
    for direction in np.vstack([widest, -widest, modes.place[0]]) * has_flat_prior:
        if not np.abs(direction).max() > LEAST_FLAT_PART:
            continue
        length = _room_along(target, direction) / 2
        probes = modes.place[0] + RIDGE_PROBES[:, None] * length * direction
        level = (heights_at(target, probes) > modes.height[0] - RIDGE_FALL).all()
        if level and not _is_mode_wider_than(modes, np.abs(length * direction).max()):
            raise Diverges(target.axes[int(np.abs(direction).argmax())])


def _room_along(target: Target, direction: Array) -> float:
    """Return the multiple of a direction at which some axis reaches its limit."""
    limits = np.array([min(RIDGE_LENGTH, -axis.limits[0], axis.limits[1]) for axis in target.axes])
    moving = direction != 0
    return np.min(limits[moving] / np.abs(direction[moving]))


def _is_mode_wider_than(modes: Modes, distance: float) -> bool:
    """Say whether a level stretch is only the top of a very wide mode, which falls in the end."""
    basis = modes.basis[0]
    return bool(
        modes.converged[0]
        and np.linalg.cond(basis / modes.widths[0][:, None]) < RIDGE_CONDITION
        and np.linalg.norm(basis, 2) > distance
    )

"""Coordinates for each mode, in which one evenly spaced lattice suits both its peak and its tails.

Near the mode they are whitened by the Laplace approximation, so the density is roughly standard
normal. Further out a sinh stretches them, so that even a heavy tail takes few steps. Several modes
share the density by a smooth partition of unity, so that their lattices count nothing twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.target import Target, without_penalties

EVEN_RADIUS = 4.0  # steps are even out to this many standard deviations, and then grow
RIDGE_RATIO = 8.0  # a mode that is this many times longer than it is wide counts as a thin ridge


class Frame(NamedTuple):
    """The map from lattice coordinates z to free coordinates u, round one mode.

    It is u = centre + outer @ stretch(inner @ z), where the stretch acts on each axis alone.

    Attributes
    ----------
    centre : ndarray
        The mode.
    inner, outer : ndarray
        Square matrices, whose product is a square root of the mode's covariance.
    height : float
        The log density of u at the mode.
    """

    centre: Array
    inner: Array
    outer: Array
    height: float

    @classmethod
    def at(cls, place: Array, height: float, basis: Array) -> "Frame":
        """Return the frame for a mode whose covariance is ``basis @ basis.T``."""
        scales = np.linalg.norm(basis, axis=1)
        directions, widths, _ = np.linalg.svd(basis / scales[:, None])
        # Of all square roots of the correlations, the symmetric one turns the axes least.
        root = (directions * widths) @ directions.T
        # Long tails tend to run along the axes of u, but stretching those would bend a thin ridge.
        if widths[0] < RIDGE_RATIO * widths[-1]:
            return cls(place, root, np.diag(scales), float(height))
        return cls(place, np.eye(len(place)), scales[:, None] * root, float(height))

    @property
    def log_volume(self) -> float:
        """The log of the map's Jacobian at the mode."""
        return float(np.linalg.slogdet(self.outer)[1] + np.linalg.slogdet(self.inner)[1])

    def to_free(self, z: Array) -> Array:
        """Return the points u at these lattice coordinates, both in columns."""
        stretched = EVEN_RADIUS * np.sinh(self.inner @ z / EVEN_RADIUS)
        return self.centre[:, None] + self.outer @ stretched

    def from_free(self, u: Array) -> Array:
        """Return the lattice coordinates of these points."""
        stretched = np.linalg.solve(self.outer, u - self.centre[:, None])
        return np.linalg.solve(self.inner, EVEN_RADIUS * np.arcsinh(stretched / EVEN_RADIUS))

    def log_jacobian(self, z: Array) -> Array:
        """Return the log of the volume in u for each unit of volume in z."""
        return np.log(np.cosh(self.inner @ z / EVEN_RADIUS)).sum(axis=0) + self.log_volume


def log_partition(frames: Sequence[Frame], u: Array) -> Array:
    """Return the log of each frame's share of each point, a row for each frame.

    The shares add up to one. Each is in proportion to the normal approximation of its mode.
    """
    logs = np.array([each.height - (each.from_free(u) ** 2).sum(axis=0) / 2 for each in frames])
    return logs - logsumexp(logs, axis=0)


def log_density_in_frame(target: Target, frames: Sequence[Frame], mode: int, z: Array) -> Array:
    """Return the log of one mode's share of the density, in its own coordinates. It may be NaN."""
    u = frames[mode].to_free(z)
    logs = target(u) + frames[mode].log_jacobian(z)
    if len(frames) > 1:
        logs += log_partition(frames, u)[mode]
    return without_penalties(logs)

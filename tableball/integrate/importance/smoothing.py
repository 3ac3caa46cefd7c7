"""Fit a normal to a mode, even to one with kinks, where the curvature at the top says nothing.

There, second differences over more than a standard deviation measure the curvature of a smoothed
density. They are taken again in the widths that they give, until those agree with them.
"""

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.safeguards.newton import (
    CURVATURE_MISMATCH,
    Modes,
    climb,
    heights_at,
    whitening_basis,
)
from tableball.integrate.target import Axis, Target, is_possible

HALF_STEP = 0.9  # in widths. It is exact for a normal, and about right for a Laplace density
MAX_SMOOTHINGS = 12  # a width can grow eightfold in each, and at a kink may start far too small
SMOOTHED_MISMATCH = 1.5  # between the widths and the curvature, within which they agree


def polished(target: Target, start: Array, basis: Array, has_kinks: bool) -> Modes:
    """Climb by Newton's method from one point, with a basis that already suits it."""
    origin, unit = np.zeros((1, len(start))), np.ones((1, len(start)))
    in_basis = Target(lambda z: target(start[:, None] + basis @ z), [Axis("")] * len(start))
    modes = climb(in_basis, origin, widths=unit)
    if is_possible(modes.height[0]) and (has_kinks or not modes.converged[0]):
        modes = _smoothed(in_basis, modes)
    return modes._replace(place=start + modes.place @ basis.T, basis=basis @ modes.basis)


def _smoothed(target: Target, mode: Modes) -> Modes:
    """Return one mode with the widths of the smoothed density, or as it is if none are found."""
    basis = mode.basis
    for _ in range(MAX_SMOOTHINGS):
        curvature = _wide_curvature(target, mode.place[0], basis[0])
        if curvature is None:  # the steps leave the support
            basis = basis / 2
            continue
        curvatures, directions = np.linalg.eigh(curvature[None])
        basis = whitening_basis(basis, curvatures, directions)
        if _are_within(curvatures, SMOOTHED_MISMATCH):
            break
    if curvature is None or not _are_within(curvatures, CURVATURE_MISMATCH):
        return mode
    return mode._replace(basis=basis, converged=np.ones(1, bool))


def _are_within(curvatures: Array, factor: float) -> bool:
    return bool(((curvatures > 1 / factor) & (curvatures < factor)).all())


def _wide_curvature(target: Target, place: Array, basis: Array) -> Array | None:
    """Return minus the second differences by the four-point rule, which also suits |x|."""
    first, second = np.triu_indices(len(place))
    along, across = (HALF_STEP * (basis.T[first] + sign * basis.T[second]) for sign in (1, -1))
    heights = heights_at(target, place + np.stack([along, -along, across, -across]))
    if not is_possible(heights).all():
        return None
    curvature = np.empty(basis.shape)
    curvature[first, second] = curvature[second, first] = (
        [-1, -1, 1, 1] @ heights / (2 * HALF_STEP) ** 2
    )
    return curvature

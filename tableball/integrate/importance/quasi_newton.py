"""Climb from many starts at once by the BFGS method, with no second derivatives.

A step takes 2d evaluations for its gradient, where Newton's method takes d². Each climb keeps a
square root of its inverse Hessian, and takes central differences along the columns of that. Those
also give the curvature along each column, by which it is rescaled, so unscaled data do no harm
(Coope 1989, "A conjugate direction implementation of the BFGS algorithm with automatic scaling").
"""

import numpy as np
from scipy import special

from tableball.expr.kernels import Array
from tableball.integrate.safeguards.newton import (
    DIFFERENCE_STEP,
    GREATEST_CURVATURE,
    LEAST_CURVATURE,
    STEP_MULTIPLES,
    STEP_PER_ROOT_HEIGHT,
    best_multiples,
    heights_at,
)
from tableball.integrate.target import Target

LEAST_STEPS, STEPS_PER_AXIS = 40, 1  # at most this many steps are taken, in all
FLAT_GAIN, FLAT_STEPS = 0.01, 2  # a climb ends after so many steps in a row that gain so little
SLIGHT_SHARE = 0.01  # of the way that is left to a summit
SAMPLED_SHARE = 0.99  # of a normal's mass, within which even a pilot sample has points all round
# Five steps in six end within this range of multiples. Shorter ones are tried only if none of these
# gains, and longer ones only if the longest of these is the best.
LIKELY_MULTIPLES = 0.4, 2.0
CHEAP_OPERATIONS = 5e5  # below this, trying all the multiples costs less than a second call


def ascend(
    target: Target, starts: Array, basis: Array, known: Array | None = None, summit: float = -np.inf
) -> tuple[Array, Array]:
    """Return where each row of `starts` leads, and the basis there. All begin with one basis.

    If a mode is `known`, with that basis, a climb ends on it as soon as it enters the region that
    sampling will cover. A climb far below a `summit` ends once its gains are slight beside that
    depth.
    """
    count, dimensions = starts.shape
    place, height = starts.copy(), heights_at(target, starts)
    bases, whiten = np.tile(basis, (count, 1, 1)), np.linalg.pinv(basis, 0)
    step, gradient, flat = np.zeros(starts.shape), np.zeros(starts.shape), np.zeros(count)
    reach = special.chdtri(dimensions, 1 - SAMPLED_SHARE)
    with np.errstate(all="ignore"):
        for _ in range(LEAST_STEPS + STEPS_PER_AXIS * dimensions):
            if known is not None:
                arrived = (((place - known) @ whiten.T) ** 2).sum(axis=1) < reach
                place[arrived], flat[arrived] = known, FLAT_STEPS
            own = np.flatnonzero((flat < FLAT_STEPS) & (height > -np.inf))
            if not own.size:
                break
            slopes, scales = _differences(target, place[own], height[own], bases[own])
            change = (gradient[own] - slopes) * scales
            update = _bfgs_update(step[own] / scales, change)
            bases[own] = (bases[own] * scales[:, None]) @ update
            gradient[own] = ((slopes * scales)[:, None] @ update)[:, 0]

            direction = (bases[own] @ gradient[own, :, None])[..., 0]
            line = target, place[own], height[own], direction
            length = np.linalg.norm(gradient[own], axis=1)
            best, reached = best_multiples(*line, length, _along(*line))
            gain = reached - height[own]
            multiple = np.where(gain > 0, best, 0.0)[:, None]
            step[own] = multiple * gradient[own]
            place[own] += np.where(multiple > 0, multiple * direction, 0.0)
            height[own] = np.maximum(height[own], reached)
            slight = np.maximum(FLAT_GAIN, SLIGHT_SHARE * (summit - height[own]))
            flat[own] = np.where(gain > slight, 0, flat[own] + 1)
    return place, bases


def _along(target: Target, place: Array, height: Array, direction: Array) -> Array:
    """Return the height at each multiple of each step, or -inf where it was not worth trying."""
    trials = place[:, None] + STEP_MULTIPLES[:, None] * direction[:, None]
    if target.cost * len(place) * len(STEP_MULTIPLES) < CHEAP_OPERATIONS:
        return heights_at(target, trials)
    shortest, longest = LIKELY_MULTIPLES
    is_short, is_long = shortest > STEP_MULTIPLES, longest < STEP_MULTIPLES
    heights = np.full(trials.shape[:2], -np.inf)
    heights[:, ~is_short & ~is_long] = heights_at(target, trials[:, ~is_short & ~is_long])
    has_gained = heights.max(axis=1, keepdims=True) > height[:, None]
    still_rises = STEP_MULTIPLES[heights.argmax(axis=1), None] == longest
    if (wanted := np.where(has_gained, still_rises & is_long, is_short)).any():
        heights[wanted] = heights_at(target, trials[wanted])
    return heights


def _differences(target: Target, place: Array, height: Array, bases: Array) -> tuple[Array, Array]:
    """Return the slope along each column, and the factor that would make its curvature 1."""
    size = np.maximum(DIFFERENCE_STEP, STEP_PER_ROOT_HEIGHT * np.sqrt(np.abs(height)))[:, None]
    offsets = size[..., None] * bases.mT
    ahead, behind = heights_at(target, place[:, None] + np.stack([offsets, -offsets]))
    slopes, curvatures = (
        (ahead - behind) / (2 * size),
        (2 * height[:, None] - ahead - behind) / size**2,
    )
    usable = np.isfinite(curvatures)
    curvatures = np.where(usable, np.abs(curvatures), GREATEST_CURVATURE)
    scales = np.clip(curvatures, LEAST_CURVATURE, GREATEST_CURVATURE) ** -0.5
    return np.where(usable, slopes, 0.0), scales


def _bfgs_update(step: Array, change: Array) -> Array:
    """Return the matrices that carry each basis to its update, given the fall in the gradient."""
    product, length = (
        (step * change).sum(axis=1, keepdims=True),
        (step**2).sum(axis=1, keepdims=True),
    )
    row = step / np.sqrt(product * length) - change / product
    row = np.where(np.isfinite(row).all(axis=1, keepdims=True), row, 0.0)  # skipped unless concave
    return np.eye(step.shape[1]) + step[..., None] * row[:, None]

"""Draw from a density that is known on a lattice, by rejection within the cell round each node.

Where the lattice shows the log density to be nearly a plane across a cell, proposals follow that
plane, and most are accepted without evaluating the density at all.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.expr.kernels import Array, logsumexp

ROUGH = 1.0  # a cell whose log density may stray this far from a plane is not treated as one


class Cells(NamedTuple):
    """Bounds on the log density in each cell, which is one unit wide along every axis."""

    top: Array  # of the upper bound, at the node
    slopes: Array  # of both bounds, a row for each axis
    gap: Array  # down to the lower bound


def cells_of(logs: Array, neighbours: Array, floor: float) -> Cells:
    """Return the bounds, given the places of each node's neighbours by side and axis, or -1."""
    whole = (neighbours >= 0).all(axis=(0, 1)) & (logs[neighbours] > floor).all(axis=(0, 1))
    logs = np.maximum(logs, floor)
    rises = np.where(neighbours >= 0, logs[neighbours] - logs, 0.0)
    slopes = (rises[0] - rises[1]) / 2
    # Twice what a quadratic would stray, given how the slopes change from node to node.
    bends = sum(np.abs(slope[neighbours] - slope).max(axis=0).sum(axis=0) for slope in slopes)
    slack = 0.01 + np.maximum(bends, np.abs(rises.sum(axis=0)).sum(axis=0)) / 4
    smooth = whole & whole[neighbours].all(axis=(0, 1)) & (slack < ROUGH)
    # Elsewhere the bound is level, and as high as the slopes would reach in half a step.
    reach = np.maximum(rises.max(axis=0), np.minimum(np.abs(rises).max(axis=0), 2)).sum(axis=0) / 2
    return Cells(
        logs + np.where(smooth, slack, reach + 0.05),
        np.where(smooth, slopes, 0.0),
        np.where(smooth, 2 * slack, np.inf),
    )


def draw_by_rejection(
    cells: Cells,
    log_density: Callable[[Array, Array], Array],
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return independent draws, as cells and offsets from their nodes, which the density takes."""
    steepness = np.maximum(np.abs(cells.slopes), 1e-9)
    masses = cells.top + (np.log(special.exprel(-steepness)) + steepness / 2).sum(axis=0)
    chances = np.exp(masses - logsumexp(masses))
    rate = chances @ np.exp(-np.minimum(cells.gap / 2, 1))
    cell, offsets = np.empty(0, np.intp), np.empty((len(steepness), 0))
    luck, ratios, known = np.empty(0), np.empty(0), np.empty(0, bool)
    accepted, excess, doubtful = np.empty(0, bool), 0.0, False
    while (missing := count - accepted.sum()) > 0:
        size = min(int(1.03 * missing / rate) + 50, 1_000_000)
        fresh = rng.choice(len(chances), size, p=chances)
        steep = steepness[:, fresh]
        uphill = 0.5 + np.log1p(rng.random(steep.shape) * np.expm1(-steep)) / steep
        offsets = np.hstack([offsets, np.copysign(1, cells.slopes[:, fresh]) * uphill])
        cell, luck = np.r_[cell, fresh], np.r_[luck, -rng.exponential(size=size)]
        # Until it is known, the ratio of the density to its bound is taken at its least.
        ratios, known = np.r_[ratios, -cells.gap[fresh]], np.r_[known, np.zeros(size, bool)]
        while (unsure := ~known & (doubtful | (luck + excess >= ratios))).any():
            own, offset = cell[unsure], offsets[:, unsure]
            bound = cells.top[own] + (cells.slopes[:, own] * offset).sum(axis=0)
            found = np.fmax(log_density(own, offset) - bound, -np.inf)
            # Should the density cross a bound, raise the upper, drop the lower, and judge anew.
            excess = max(excess, found.max())
            doubtful |= excess > 0 or bool((found < ratios[unsure]).any())
            ratios[unsure], known[unsure] = found, True
        accepted = luck + excess < ratios
        rate = max(accepted.mean(), 1e-3)
    return cell[accepted][:count], offsets[:, accepted][:, :count]

"""Probe along rays from the mode, for mass that lies beyond where any point would fall.

A log-concave density needs no probes, since it falls at least exponentially from its mode. For any
other, mass that lies off all the rays is missed.
"""

import numpy as np

from tableball.errors import DivergesFarOut, NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.importance.proposal import Proposal
from tableball.integrate.importance.weights import NOTICEABLE_RATIO
from tableball.integrate.safeguards.newton import Modes, heights_at
from tableball.integrate.target import Target, is_possible

# Mass is probed this many sds out, beyond where points fall. There, each e-fold may hold no more
# than a small share of the tolerance.
PROBED_SDS = np.array([128.0, 1024.0, 32768.0])
FAR_SHARE = 0.01
# This far out there may be more, if the proposal reaches it. The log of a spread that may be zero
# has such a tail.
REACHABLE_SDS = np.array([32.0])
# Under a flat prior, the probes go on at these many sds, as far as the density is known.
FLAT_PRIOR_SDS = 16 * 2.0 ** np.arange(40)
LEAST_FALL = 0.01  # in nats, of the mass between one doubling of the distance and the next


def check_flat_priors(target: Target, modes: Modes) -> None:
    """Refuse if, at the far end of a ray along the flat priors, the mass has stopped falling.

    However low the density is there, the mass is then infinite. That happens when a likelihood
    levels off, as under a lapse rate or zero inflation.
    """
    flat, widths = np.array([axis.improper for axis in target.axes]), modes.widths[0]
    if not flat.any():
        return
    outward = modes.place[0] / max(np.abs(modes.place[0] / widths).max(), 1.0)
    directions = np.vstack(
        [np.diag(widths)[flat], flat * _principal_axes(modes.basis[0]), flat * outward]
    )
    directions = np.vstack([directions, -directions])
    is_a_move = np.abs(directions / widths).max(axis=1) >= 1 / len(widths)
    directions = directions[is_a_move]
    rays = heights_at(target, modes.place[0] + FLAT_PRIOR_SDS[:, None] * directions[:, None])
    for reach, heights in zip(np.abs(directions / widths), rays, strict=True):
        known = np.flatnonzero(is_possible(heights))
        # Each doubling of the distance doubles the stretch too.
        if len(known) > 1 and heights[known[-1]] - heights[known[-2]] + np.log(2) > -LEAST_FALL:
            name = target.axes[reach.argmax()].name
            raise DivergesFarOut(
                f"the posterior is improper: far from its mode, its density does not fall off "
                f"along {name}. Give that variable a proper prior"
            )


def check_far_mass(target: Target, modes: Modes, tolerance: float) -> None:
    """Refuse if much mass lies far out along an axis, or along a principal axis of the mode."""
    _check_probes(target, modes, tolerance, PROBED_SDS)


def check_tails_reached(target: Target, modes: Modes, tolerance: float, proposal: Proposal) -> None:
    """Refuse if much mass lies nearer along those rays, where the proposal seldom puts a point."""
    _check_probes(target, modes, tolerance, REACHABLE_SDS, proposal)


def _check_probes(
    target: Target, modes: Modes, tolerance: float, sds: Array, proposal: Proposal | None = None
) -> None:
    """Refuse if an e-fold at one of these distances holds much mass that no proposal covers."""
    directions = np.vstack([np.diag(modes.widths[0]), _principal_axes(modes.basis[0])])
    steps = np.vstack([directions, -directions])[:, None] * sds[:, None]
    mode, probes = modes.place[0], modes.place[0] + steps
    falls = heights_at(target, probes) - modes.height[0]
    heavy = falls + np.log(sds) > np.log(FAR_SHARE * tolerance)
    if proposal is not None:
        logs = proposal.log_density(np.vstack([mode, probes.reshape(-1, len(mode))]).T)
        own_falls = (logs[1:] - logs[0]).reshape(falls.shape)
        heavy &= ~(falls - own_falls <= np.log(NOTICEABLE_RATIO))
    if heavy.any():
        axis = np.abs(steps[heavy.any(axis=1).argmax(), 0] / modes.widths[0]).argmax()
        raise NotConverged(
            f"its tail along {target.axes[axis].name} is too heavy, or does not fall off at all"
        )


def _principal_axes(basis: Array) -> Array:
    """Return, in rows, one sd along each principal axis of the correlation matrix."""
    widths = np.linalg.norm(basis, axis=1)
    directions, sds, _ = np.linalg.svd(basis / widths[:, None])
    return (widths[:, None] * directions * sds).T

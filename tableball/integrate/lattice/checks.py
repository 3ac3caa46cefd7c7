"""Safeguards against what two lattices would both get wrong, and against refining in vain."""

from collections.abc import Sequence

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.features import FeatureKind, Features, steps_between
from tableball.integrate.lattice.frames import log_partition
from tableball.integrate.lattice.patches import Patch
from tableball.integrate.safeguards.rays import LEVEL_MASS_SLOPE
from tableball.integrate.target import Diverges, Target

# In radians for each standard deviation. A normal density has next to nothing at this frequency,
# so whatever is faster is a ripple on it.
HIGHEST_FREQUENCY = 4.0
TYPICAL_SHARES = np.linspace(0.01, 0.99, 50)  # of the mass, at which nodes are tried for ripples

FRINGE_NATS = 8.0  # above the depth of the fill, within which a density may end in NaN
DIVERGENT_E_FOLDS = 100.0  # a patch that gets so far out may have followed a density with no end,
DIVERGENT_DEPTH = 2.0  # if it is still within this many nats of its top there

SLOWEST_PACE = 0.5  # the error is granted to fall by at least this factor at each level


def check_aliasing(features: Features | None, patch: Patch) -> None:
    """Refuse if, where the mass is, a phase or a bump varies much faster than the mode is wide.

    Two lattices can both alias such a ripple, and the series for a marginal would leave it out.
    Only ripples that come from the density's features are seen, and they are refused however faint.
    """
    kinds = features.rows.keys() & {FeatureKind.PHASE, FeatureKind.RESIDUAL} if features else set()
    if features is None or not kinds:
        return
    cumulative = np.cumsum(np.exp(patch.logs - logsumexp(patch.logs)))
    z = patch.z(np.unique(np.searchsorted(cumulative, TYPICAL_SHARES)))
    for one_sd in np.eye(patch.dimensions)[..., None]:
        before = features.at(patch.frame.to_free(z - one_sd / 2))
        after = features.at(patch.frame.to_free(z + one_sd / 2))
        for kind in kinds:
            if steps_between(kind, before[kind], None, after[kind]).max() > HIGHEST_FREQUENCY:
                raise NotConverged("it has ripples that are much finer than its modes")


def check_partition(patches: Sequence[Patch], tolerance: float) -> None:
    """Refuse if the partition of unity gives mass to a mode whose patch never spread that far.

    That happens when one mode's tail is much heavier than a normal's, and runs past another mode.
    Only mass that lies at a node of some patch is seen.
    """
    if len(patches) == 1:
        return
    frames = [patch.frame for patch in patches]
    floor = max(patch.logs.max() for patch in patches) + np.log(tolerance)
    for mode, patch in enumerate(patches):
        z = patch.z()
        u = patch.frame.to_free(z)
        log_shares = log_partition(frames, u)
        whole_logs = patch.logs - patch.frame.log_jacobian(z) - log_shares[mode]
        owners = log_shares.argmax(axis=0)
        for owner in np.unique(owners[owners != mode]):
            frame, given = frames[owner], u[:, owners == owner]
            logs_there = whole_logs[owners == owner] + frame.log_jacobian(frame.from_free(given))
            if not patches[owner].covers(given[:, logs_there > floor]).all():
                raise NotConverged("its modes are too unlike a normal to share the mass out")


def check_coverage(patches: Sequence[Patch], high_points: Array) -> None:
    """Refuse if no patch reaches some high point that the search for modes found.

    A peak on a kink or on an edge of the support gets no frame, so its mass would be left out.
    Nothing is known of a peak that the search missed.
    """
    covered = np.any([patch.covers(high_points) for patch in patches], axis=0)
    if not covered.all():
        raise NotConverged("it is high in places where it has no smooth mode")


def check_cut_offs(target: Target, patch: Patch, highest: float, depth: float) -> None:
    """Refuse if the density still matters beside a node at which it is unknown.

    So no integral is returned whose integrand was still large when last seen. Nothing is known of
    a density that dies away and then rises again.

    Raises
    ------
    Diverges
        If the density is level at a far cut-off.
    NotConverged
        At any other cut-off that matters.
    """
    highest = np.fmax.reduce(patch.logs, initial=highest)
    beside = patch.neighbours(np.isnan(patch.logs))
    beside = beside[(beside >= 0) & (patch.logs[beside] > highest - depth + FRINGE_NATS)]
    if not beside.size:
        return
    node = beside[patch.logs[beside].argmax()]
    u = patch.frame.to_free(patch.z(np.array([node])))[:, 0]
    remoteness = np.array([axis.remoteness(x) for axis, x in zip(target.axes, u, strict=True)])
    furthest = int(remoteness.argmax())
    is_far = remoteness[furthest] > DIVERGENT_E_FOLDS
    is_high = patch.logs[node] > highest - DIVERGENT_DEPTH
    if is_far and is_high and not _is_falling(target, u, furthest):
        raise Diverges(target.axes[furthest])
    raise NotConverged("it is NaN, or out of range, right beside where it is large")


def _is_falling(target: Target, u: Array, axis: int) -> bool:
    """Say whether the density still falls, however slowly, along a log axis out to a far point."""
    if target.axes[axis].infinite_ends is None:
        return False
    halfway = u.copy()
    halfway[axis] /= 2
    far, nearer = target(np.column_stack([u, halfway]))
    return bool(far - nearer < LEVEL_MASS_SLOPE * abs(u[axis]) / 2)


def check_progress(errors: Sequence[float], patches: Sequence[Patch], tolerance: float) -> None:
    """Refuse early if the levels that are left would not meet the tolerance, at twice the pace.

    This only saves time, on a density with jumps. It makes no answer more accurate.
    """
    if len(errors) <= 2:
        return
    dimensions, nodes = patches[0].dimensions, max(len(patch.keys) for patch in patches)
    doublings_left = np.log2(limits.MAX_LATTICE_NODES[dimensions] / nodes)
    levels_left = np.floor(doublings_left / (dimensions / 2))
    *_, earlier, previous, latest = errors
    pace = min(SLOWEST_PACE, latest / previous, previous / earlier)
    if latest * pace ** (2 * levels_left) > tolerance:
        raise NotConverged(f"it is too rough: the error is {latest:.0e}, and falls too slowly")

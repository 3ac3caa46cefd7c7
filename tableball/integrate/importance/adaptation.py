"""Fit the proposal to a weighted pilot sample, as in population Monte Carlo.

Each round matches the weighted mean and covariance, and then each residual's tails (Cappé and
others 2008, "Adaptive importance sampling in general mixture classes").
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.importance.proposal import Proposal, unwarp, warp
from tableball.integrate.importance.scores import Scores, log_normal
from tableball.integrate.importance.weights import NOTICEABLE_RATIO, Sample, weighted_quantiles

# Weights are flattened by a power until this share of the points is effective. A fit to fewer would
# collapse onto them.
LEAST_EFFICIENCY = 0.1
MAX_WEIGHT = 0.01  # of one point, which then adds under a quarter to a variance from 5 sds away
LEAST_VARIANCE = 0.1  # of the last round's, along any direction: a proposal should shrink slowly
STRENGTHS = (0.0, 0.4, 0.8, 1.2, 1.6)  # of a shoulder, to choose from: its shift in sds
WIDENING = 0.8  # for each unit of strength. In more dimensions the radius adds up, so less is used
# As a multiple of the least. A pilot sees what a shoulder costs, but not the tail that it covers.
AFFORDABLE_UNEVENNESS = 1.15
MAX_SLICED_AXES = 200  # with more, only the scales are sliced, as each takes 16 points
SLICE_DISTANCES = np.array([3.0, 4.5, 7.0, 11.0])  # in sds, at which a tail must cover the target,
SLICE_SLACK = 0.5  # to within so many nats,
FIELD_SLACK = 2.0  # or so many in a field, whose axes are too many to widen them all,
SLICE_DEPTH = 14.0  # unless the target has fallen by this many, to a millionth
POWERS = np.array([0.6, 0.7, 0.85, 1.0, 1.2, 1.5, 1.9, 2.4, 3.0])  # of a tail, to choose from
FITTED_SCORES = np.linspace(-2.25, 2.25, 19)  # further out, a pilot sample has too few points
# A warp must raise the mean log density by this much over the effective points, as in Akaike's
# criterion with room to spare, or it is only fitting noise.
WARP_PENALTY = 8.0


def adapted(
    proposal: Proposal, pilot: Sample, log_proposal: Array, log_target: Callable[[Array], Array]
) -> Proposal:
    """Return a proposal fitted to a sample from this one, which had these log densities."""
    weights = _flattened(pilot.log_ratios)
    fitted = _moments_matched(proposal, pilot.points, weights, log_proposal)
    fitted = _covering_slices(_with_warps(fitted, pilot.points, weights), log_target)
    used = weights > 0
    return _with_shoulders(fitted, pilot.points[:, used], weights[used], log_proposal[used])


def without_tail(
    proposal: Proposal, sample: Sample, log_proposal: Array, log_target: Callable[[Array], Array]
) -> Proposal | None:
    """Fit a proposal to a sample with a heavy tail, or return None if that leaves a large ratio.

    The sample's own points are the test. They may have found mass that no proposal covers, such as
    another mode, and a new sample could pass by missing it.
    """
    fitted = adapted(proposal, sample, log_proposal, log_target)
    used = sample.weights > 0
    log_posterior = (sample.log_ratios + log_proposal)[used] - sample.log_mass
    log_ratios = log_posterior - fitted.log_density(sample.points[:, used])
    return fitted if log_ratios.max() <= np.log(NOTICEABLE_RATIO) else None


def _flattened(log_ratios: Array) -> Array:
    finite = log_ratios > -np.inf

    def weights(power: float) -> Array:
        return special.softmax(np.where(finite, power * np.where(finite, log_ratios, 0), -np.inf))

    def spare(power: float) -> float:
        return 1 / (weights(power) ** 2).sum() - LEAST_EFFICIENCY * finite.sum()

    flat = weights(1.0 if spare(1.0) >= 0 else optimize.brentq(spare, 0.0, 1.0, rtol=0.01))
    # No one point may steer the fit (Ionides 2008, "Truncated importance sampling").
    truncated = np.minimum(flat, MAX_WEIGHT)
    return truncated / truncated.sum()


def _moments_matched(
    proposal: Proposal, points: Array, weights: Array, log_proposal: Array
) -> Proposal:
    """Return the normal with the weighted moments.

    The whitened points also estimate the moments of a standard normal, which are known. That is a
    control variate, and takes out most of the noise. What is left is shrunk as by James and Stein.
    """
    residuals = proposal.residuals(points)
    excess = weights - special.softmax(log_normal(residuals) - log_proposal)
    squares = residuals**2
    shift, change = residuals @ excess, (residuals * excess) @ residuals.T
    shift_noise, change_noise = squares @ excess**2, (squares * excess**2) @ squares.T
    groups = [axes for _, axes in proposal.groups()]
    for rows in groups:
        shift[rows] *= _signal_share(shift[rows], shift_noise[rows])
        for columns in groups:
            change[rows, columns] *= _signal_share(
                change[rows, columns], change_noise[rows, columns]
            )
    variances, directions = np.linalg.eigh(np.eye(len(shift)) + change - np.outer(shift, shift))
    covariance = directions * np.maximum(variances, LEAST_VARIANCE) @ directions.T
    root = proposal.root @ np.linalg.cholesky(covariance)
    return Proposal.normal(proposal.centre + proposal.root @ shift, root, proposal.scales)


def _signal_share(estimates: Array, variances: Array) -> float:
    total = (estimates**2).sum()
    return max(0.0, 1 - variances.sum() / total) if total > 0 else 0.0


def _with_warps(normal: Proposal, points: Array, weights: Array) -> Proposal:
    """Give each residual the tails that best fit its weighted quantiles, if they are not normal."""
    residuals = normal.residuals(points)
    quantiles = weighted_quantiles(residuals, weights, special.ndtr(FITTED_SCORES))
    medians = quantiles[:, [len(FITTED_SCORES) // 2]]
    lefts, rights = (powers.reshape(-1, 1) for powers in np.meshgrid(POWERS, POWERS))
    shapes, _ = warp(FITTED_SCORES, lefts, rights)
    fits, lengths = (quantiles - medians) @ shapes.T, (shapes**2).sum(axis=1)
    best = (fits**2 / lengths).argmax(axis=1)
    scales = (fits[np.arange(len(best)), best] / lengths[best])[:, None]
    left, right = lefts[best], rights[best]

    with np.errstate(all="ignore"):
        scores = unwarp((residuals - medians) / scales, left, right)
        gains = (residuals**2 - scores**2) / 2 - warp(scores, left, right)[1] - np.log(scales)
        gains = np.where(weights > 0, gains, 0.0) @ weights
    kept = np.flatnonzero(gains > WARP_PENALTY * weights @ weights)
    centre, root = normal.centre + normal.root[:, kept] @ medians[kept, 0], normal.root.copy()
    root[:, kept] *= scales[kept, 0]
    found = Proposal.normal(centre, root, normal.scales)
    found.left[kept], found.right[kept] = left[kept], right[kept]
    return found


def _covering_slices(proposal: Proposal, log_target: Callable[[Array], Array]) -> Proposal:
    """Lengthen each tail until it covers the target along its own axis, where no pilot reaches."""
    every = len(proposal.centre)
    some = every if every <= MAX_SLICED_AXES else proposal.scales
    # A residual moves the later coordinates too. The tail of a scale may run with them, or alone.
    alone = np.eye(every)[:, :some] * np.diag(proposal.root)[:some]
    distances = np.array([[-1], [1]]) * SLICE_DISTANCES
    steps = np.multiply.outer(np.stack([proposal.root[:, :some], alone], axis=1), distances)
    logs = log_target(proposal.centre[:, None] + np.c_[np.zeros(every), steps.reshape(every, -1)])
    falls = np.fmax.reduce((logs[1:] - logs[0]).reshape(steps.shape[1:]))  # by axis, side, distance

    powers = POWERS[:, None]
    scores = unwarp(SLICE_DISTANCES, powers, powers)
    own_falls = -(scores**2) / 2 - warp(scores, powers, powers)[1]  # by power and distance
    matters = falls[:, :, None] > -SLICE_DEPTH
    slack = np.where(np.arange(some) < proposal.scales, SLICE_SLACK, FIELD_SLACK)[
        :, None, None, None
    ]
    covers = ~(matters & (falls[:, :, None] > own_falls + slack)).any(axis=-1)
    least = np.where(covers.any(axis=-1), POWERS[covers.argmax(axis=-1)], POWERS[-1])
    least = np.pad(least, ((0, every - some), (0, 0)))
    left, right = np.maximum(proposal.left, least[:, :1]), np.maximum(proposal.right, least[:, 1:])
    return replace(proposal, left=left, right=right)


def _with_shoulders(
    proposal: Proposal, points: Array, weights: Array, log_drawn_from: Array
) -> Proposal:
    """Give each group of scores the strongest shoulder that costs little.

    The cost is the third moment of the ratios, a Rényi divergence that minds the large ones. A
    pilot has missed the very largest, so near ties go to the safer proposal.
    """
    scores, log_jacobian = proposal.scores(points)
    log_target = np.log(weights) + log_drawn_from - log_jacobian
    groups, mixtures = dict(proposal.groups()), list(proposal.mixtures)
    for number, axes in groups.items():
        own = scores[axes]
        skew = (own * ((own**2).sum(axis=0) - len(own) - 2)) @ weights
        direction = skew[:, None] / np.linalg.norm(skew)
        others = (mixtures[k].log_density(scores[groups[k]]) for k in groups if k != number)
        log_ratios = log_target - sum(others)
        candidates = [
            Scores(x * direction, x * WIDENING / np.sqrt(len(own) + 1)) for x in STRENGTHS
        ]
        log_unevenness = np.array(
            [
                logsumexp(np.log(weights) + 2 * (log_ratios - c.log_density(own))) / 2
                for c in candidates
            ]
        )
        affordable = log_unevenness <= log_unevenness.min() + np.log(AFFORDABLE_UNEVENNESS)
        mixtures[number] = candidates[np.flatnonzero(affordable)[-1]]
    return replace(proposal, mixtures=tuple(mixtures))

"""Independent draws, by rejection under a cap on the importance ratios.

A proposal is kept with probability ratio / cap. Where the ratio is above the cap, the draws fall
short of the target, so the cap is set high enough for that bias to be within the tolerance (Caffo,
Booth and Davison 2002, "Empirical supremum rejection sampling").
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tableball.errors import BudgetExceeded
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.importance.weights import QUANTILES, Sample, tail_refusal

# The mass above the cap, as a share of the tolerance. These are tried in turn.
EXCESS_SHARES = (1.0, 0.7, 0.5, 0.35, 0.25, 0.17, 0.1, 0.05, 0.02)
EXCESS_SLACK = 2.0  # fresh proposals may show this many times that mass before the cap is raised
PROPOSALS_AT_ONCE = 2**13  # or a quarter of those so far, since each round sorts them all
SPARE_SDS = 3.0  # of the number accepted, so that one round of proposals is nearly always enough


class Cap(NamedTuple):
    """A cap on the log ratios, the share of the mass allowed above it, and the draws' bias."""

    log_ratio: float
    excess: float
    bias: float


def cap_for(sample: Sample, values: Array, tolerance: float) -> Cap:
    """Return the lowest cap under which no row's mean, sd or quantiles move by the tolerance."""
    mean = values @ sample.weights
    sd = np.sqrt(
        [(row - centre) ** 2 @ sample.weights for row, centre in zip(values, mean, strict=True)]
    )
    for share in EXCESS_SHARES:
        log_cap = _log_cap(sample.log_ratios, share * tolerance)
        over = sample.log_ratios > log_cap
        lost = sample.weights[over] * -np.expm1(log_cap - sample.log_ratios[over])
        scores = (values[:, over] - mean[:, None]) / np.where(sd > 0, sd, np.inf)[:, None]
        bias = float(np.abs(_influences(scores) @ lost).max())
        if bias <= tolerance:
            break
    return Cap(log_cap, share * tolerance, bias)


def _influences(scores: Array) -> Array:
    """Return how a unit of mass at each standard score moves a normal's figures, in sds."""
    points = special.ndtri(QUANTILES)[:, None, None]
    quantiles = ((scores <= points) - QUANTILES[:, None, None]) / stats.norm.pdf(points)
    return np.stack([scores, (scores**2 - 1) / 2, *quantiles])


def _log_cap(log_ratios: Array, excess: float) -> float:
    """Return the lowest of the log ratios above which no more than this share of the mass lies."""
    descending = np.sort(log_ratios)[::-1]
    weights = np.exp(descending - logsumexp(descending))
    above = np.cumsum(weights) - weights * np.arange(1, len(weights) + 1)
    return float(descending[max(int(np.searchsorted(above, excess, side="right")) - 1, 0)])


def acceptance(sample: Sample, log_cap: float) -> float:
    """Return the share of the proposals that would be kept under a cap."""
    return float(np.exp(np.minimum(sample.log_ratios - log_cap, 0)).mean())


def draw_under_cap(
    propose: Callable[[int], Sample],
    known: Sample,
    cap: Cap,
    count: int,
    most_proposals: float,
    rng: np.random.Generator,
    report: Callable[[int, int], None],
) -> Array:
    """Return independent draws in columns, given a function for so many independent proposals.

    These add to what is `known` of the ratios, and may raise the cap or lead to a refusal.
    """
    log_cap, seen = cap.log_ratio, known.log_ratios
    draws, reach = known.points[:, :0], np.empty(0)  # each is kept under any cap below its reach
    while (missing := count - len(reach)) > 0:
        report(len(reach), count)
        rate = acceptance(known, log_cap)
        if count / rate > most_proposals:
            raise BudgetExceeded(f"only {rate:.2%} of its proposals would be kept as draws")
        wanted = (missing + SPARE_SDS * np.sqrt(missing * (1 - rate))) / rate
        fresh = propose(min(int(wanted) + 1, max(PROPOSALS_AT_ONCE, len(seen) // 4)))
        seen = np.concatenate([seen, fresh.log_ratios])
        if _log_cap(seen, EXCESS_SLACK * cap.excess) > log_cap:
            log_cap = _log_cap(seen, cap.excess)
        draws = np.hstack([draws, fresh.points])
        reach = np.concatenate([reach, fresh.log_ratios + rng.exponential(size=len(fresh))])
        draws, reach = draws[:, reach > log_cap], reach[reach > log_cap]
    if (refusal := tail_refusal(seen)) is not None:
        raise refusal.exception()
    return draws[:, :count]

"""The probability of an event on the importance route, as the share of the weight that is in it.

The standard error is the spread between the replicates of the points. That means little if only a
few points are hits, or if a few hits have most of their weight. So the estimate also carries an
effective sample size for the event itself (Owen 2013, "Monte Carlo theory, methods and examples",
section 9.3), by which it says when it is no more than a bound.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, evaluate
from tableball.integrate.importance.sobol import standard_error
from tableball.integrate.importance.weights import effective_size
from tableball.marginals.rounding import slack_of_draws
from tableball.montecarlo.estimate import Estimate
from tableball.solving.solution import Solution
from tableball.solving.weighted_draws import WeightedDraws


def weighted_probability(solution: Solution, event: Expr, rng: np.random.Generator) -> Estimate:
    """Return the probability of each element of an event that rests on a sampled part."""
    draws, batches = WeightedDraws(solution, event), []
    for point, logs in draws:
        [happens] = evaluate([event], point)
        slack = _rounding_slack(event, point, happens, logs, rng)
        batches.append((flatten(happens, 1).astype(bool), logs, slack))
    hits_by_batch, logs_by_batch, slacks = zip(*batches, strict=True)
    hits, weights = np.hstack(hits_by_batch), special.softmax(np.concatenate(logs_by_batch))

    figures = np.transpose([_share_of_weight(row, weights) for row in hits])
    share, error, effective = figures.reshape(-1, *event.shape)
    # A point that serves several draws is counted once, in case the event hangs on it alone.
    parts, _ = solution.sources_of(event.variables)
    repeats = draws.count / min(len(part.sampled.sample) for part in parts if part.sampled)
    count = hits.sum(axis=1).reshape(event.shape)[()]
    counted = Estimate.of_share(
        share[()], float(effective.min() / repeats), "importance", draws.count, count, draws.count
    )
    error = np.where(counted.resolved, error, np.maximum(error, counted.error))
    estimate = replace(counted, error=error[()])
    slack = np.mean(slacks, axis=0)
    return estimate.widened(slack[()]) if slack.any() else estimate


def _share_of_weight(hits: Array, weights: Array) -> tuple[float, float, float]:
    """Return the share, its standard error, and the number of plain draws that it is worth.

    That number is so low that it implies no more hits, or misses, than there effectively are.
    """
    inside, outside = weights[hits], weights[~hits]
    share = inside.sum() / (inside.sum() + outside.sum())
    worth = effective_size(weights)
    for side in (inside, outside):
        if (total := side.sum()) * worth > 1:  # a lighter side implies less than one as it is
            worth = min(worth, effective_size(side / total) / total)
    return share, float(standard_error((hits - share) * weights)), worth


def _rounding_slack(
    event: Expr, point: PointDict, happens: Array, log_weights: Array, rng: np.random.Generator
) -> Array:
    """Resample by weight first, since the points that round onto a bound often have none."""
    if log_weights.max() == -np.inf:
        return np.zeros(event.shape)
    chosen = rng.choice(len(log_weights), len(log_weights), p=special.softmax(log_weights))
    resampled: PointDict = {variable: point[variable][..., chosen] for variable in event.variables}
    return slack_of_draws(event, resampled, happens[..., chosen], rng)

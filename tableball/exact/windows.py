"""Choose the finite window of values over which an unbounded count is summed."""

from collections.abc import Sequence
from math import inf, isfinite

import numpy as np

from tableball.errors import NoExactSolution
from tableball.exact.spikes import ancestors_of, has_gaps, mixes, trials
from tableball.expr import algebra as a
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, Point, Variable, ancestry, evaluate, in_order
from tableball.factors import Factor

MAX_VALUES = 2**24
# The most that the outer quarter of a window may add to the variance, as a share of it.
NEGLIGIBLE = 1e-13
_TRIALS = 32


def first_windows(factors: Sequence[Factor]) -> dict[Variable, range]:
    """Return each discrete variable's values or, if unbounded, a window that holds its prior.

    The posterior may have a second mode wherever the prior has mass, however deep the gap.
    """
    priors = {factor.variable: factor for factor in factors if factor.variable is not None}
    windows: dict[Variable, range] = {}
    for variable in in_order(v for v in priors if v.discrete):
        low, high, *_ = variable.range
        if isfinite(high - low):
            if high - low > 2**62:
                raise NoExactSolution(f"{variable.name} takes {high - low:.0e} values")
            # An empty range gets one value, which its density rules out, and is named for.
            windows[variable] = range(int(low), int(max(low, high)) + 1)
            continue
        start = int(low) if low > -inf else int(high) - 31 if high < inf else -16
        window, lineage = range(start, start + 32), ancestors_of([variable], priors)
        gaps, parents = has_gaps(lineage, priors), trials(lineage[:-1], priors, windows, _TRIALS)
        while not _holds_prior(priors[variable], window, parents):
            if len(window) * variable.size >= (2**18 if gaps else 2**11 if parents else 2**17):
                if not gaps:  # a vague prior with one mode: the posterior's own tail will tell
                    break
                raise NoExactSolution(
                    f"{variable.name} is unbounded, and its prior may have modes "
                    f"beyond the {len(window):,} values that can be summed"
                )
            window = widened(variable, window, None)[0]
        reach = min(_reach(variable, factors), 2**16 // variable.size)
        while len(window) < reach:
            window = widened(variable, window, None)[0]
        windows[variable] = window
    return windows


def _reach(variable: Variable, factors: Sequence[Factor]) -> float:
    """Return how far out a likelihood that is a mixture might put a mode, going by its data."""
    reach = 0.0
    for factor in factors:
        if factor.is_evidence and variable in factor.variables:
            steps = [step for step in ancestry([factor.log_density]) if variable in step.variables]
            if any(map(mixes, steps)):
                data = [
                    abs(end)
                    for step in steps
                    for arg in step.args
                    if not arg.variables
                    for end in arg.range[:2]
                ]
                reach = max([reach, *filter(isfinite, data)])
    return 4 * reach


def _holds_prior(prior: Factor, window: range, parents: Point) -> bool:
    variable = prior.variable
    if variable is None or prior.draw is None or prior.log_density.shape != variable.shape:
        return True  # there is no total of 1 to compare with
    point: Point = {key: value[..., None] for key, value in parents.items()}
    point[variable] = np.broadcast_to(
        np.array(window, dtype=float), (*variable.shape, 1, len(window))
    )
    logs, *valid = evaluate(
        [prior.log_density, *map(a.total, map(_unmet, prior.valid))], point, batch=2
    )
    held = np.nansum(np.exp(flatten(logs, 2)), axis=-1).min(axis=0) > 1 - 1e-9
    return bool((held | (sum(valid, np.zeros((1, 1)))[:, 0] > 0)).all())


def _unmet(condition: Expr) -> Expr:
    return a.apply("not", condition)


def widened(variable: Variable, window: range, chances: Array | None) -> tuple[range, float]:
    """Return the window, doubled on each open side where mass is left, and how much is there.

    With no probabilities to go by, every open side is doubled.
    """
    shares, rising = np.ones(2), np.zeros(2, dtype=bool)
    if chances is not None:
        values, quarter = np.arange(len(window)), len(window) // 4
        spread = chances * (1 + (values - (chances @ values)[:, None]) ** 2)
        spread /= spread.sum(axis=1, keepdims=True)
        shares = np.array(
            [side.sum(axis=1).max() for side in (spread[:, :quarter], spread[:, -quarter:])]
        )
        rising = (chances[:, [0, -1]] > chances[:, [1, -2]]).any(axis=0)
    open_sides = np.isinf(variable.range[:2])
    below, above = (open_sides & ((shares > NEGLIGIBLE) | rising)).tolist()
    wider = range(window.start - below * len(window), window.stop + above * len(window))
    if len(wider) * variable.size > MAX_VALUES and wider != window:
        raise NoExactSolution(
            f"{variable.name} is unbounded, and its posterior is not confined to the first "
            f"{len(window):,} values; the budget is {MAX_VALUES:,} over all its elements"
        )
    return wider, float(shares @ open_sides)

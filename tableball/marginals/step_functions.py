"""The distribution of an event, or of any function that only compares one continuous quantity.

Such a function is constant between its thresholds, so its probabilities are differences of the
quantity's cdf.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry, evaluate, rebuilt, replace
from tableball.expr.ranges import ANYTHING
from tableball.marginals.discrete import Atoms, Discrete, merge_ties
from tableball.marginals.distribution import Distribution, both_tails

COMPARISONS = ("eq", *a.INEQUALITIES)


class _StepFunction(NamedTuple):
    """A function of a stand-in for one continuous quantity, which changes only at thresholds."""

    quantity: Expr
    stand_in: Variable
    function: Expr
    thresholds: Array


def is_discrete(expr: Expr) -> bool:
    """Say whether an expression takes only separate values."""
    whole = {step for step in ancestry([expr]) if step.range.integer}
    return not any(isinstance(x, Variable) and x not in whole for x in ancestry([expr], whole))


def of_step_function(marginal_of: Callable[[Expr], Distribution], scalar: Expr) -> Discrete:
    """Return the distribution of a discrete scalar that depends on continuous variables."""
    quantity, stand_in, function, thresholds = _as_step_function(scalar)
    distribution = marginal_of(quantity)
    # The stretches between the thresholds, and the thresholds themselves, each have one value.
    upper_ends = np.unique(np.r_[np.nextafter(thresholds, -np.inf), thresholds])
    below, above = both_tails(distribution, upper_ends)
    below, above = np.r_[0, below, 1], np.r_[1, above, 0]
    from_nearer_tail = np.where(below[1:] < 1 / 2, np.diff(below), -np.diff(above))
    one_in_each = np.r_[upper_ends, np.nextafter(upper_ends[-1], np.inf)]
    [values] = evaluate([function], {stand_in: one_in_each})
    values, probabilities = merge_ties(values[None], np.maximum(from_nearer_tail, 0)[None])
    [error] = distribution.accuracy(np.zeros(1, np.intp))
    return Discrete(Atoms.normalised(values, probabilities, error))


def _as_step_function(scalar: Expr) -> _StepFunction:
    comparisons = _outermost_comparisons(scalar)
    sides = [side for comparison in comparisons for side in comparison.args]
    quantities = {side for side in sides if side.variables}
    stand_in = Variable("quantity", (), ANYTHING)
    if len(comparisons) == 1 and len(quantities) == 2:  # x > y is x - y > 0
        [comparison] = comparisons
        quantities, thresholds = {a.sub(*comparison.args)}, [0.0]
        rewritten = {comparison: a.apply(comparison.op, stand_in, 0.0)}
    else:
        thresholds = [side.data for side in sides if not side.variables]
        rewritten = {
            comparison: rebuilt(
                comparison, [stand_in if x.variables else x for x in comparison.args]
            )
            for comparison in comparisons
        }
    [function] = replace([scalar], rewritten)
    is_of_one_scalar = len(quantities) == 1 and not any(x.shape for x in quantities)
    if not (is_of_one_scalar and thresholds and function.variables == {stand_in}):
        raise NoExactSolution("it is a step function of more than one continuous quantity")
    return _StepFunction(quantities.pop(), stand_in, function, np.array(thresholds))


def _outermost_comparisons(scalar: Expr) -> set[Expr]:
    """Return the comparisons of continuous quantities that are not inside other such."""
    found = {
        x for x in ancestry([scalar]) if x.op in COMPARISONS and not all(map(is_discrete, x.args))
    }
    return found & set(ancestry([scalar], found))

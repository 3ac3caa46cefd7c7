"""Forecast the operations of a route, allowing for the points that a poor proposal wastes."""

from math import exp, inf

from tableball.planning.part_plan import PartPlan

# Each sampled dimension is a little short of normal, so the share of the points that are effective
# falls by a factor of e with about so many. A plate's own dimensions cost no such share.
DIMENSIONS_PER_FOLD = 100
MAX_FOLDS = 100.0  # which keeps that factor finite
OPERATIONS_PER_DIMENSION = 600  # to propose a value, and to find the errors of its quantiles
# A field that its data make nearly normal does far better, and draws need no such errors.
HOPEFUL_DIMENSIONS_PER_FOLD, HOPEFUL_OPERATIONS_PER_DIMENSION = 250, 120


def expected_operations(plan: PartPlan) -> float:
    """Return the forecast for an ordinary density."""
    return _operations(plan, DIMENSIONS_PER_FOLD, OPERATIONS_PER_DIMENSION)


def hopeful_operations(plan: PartPlan) -> float:
    """Return the forecast for draws, if a latent field turns out to be nearly normal."""
    return _operations(plan, HOPEFUL_DIMENSIONS_PER_FOLD, HOPEFUL_OPERATIONS_PER_DIMENSION)


def _operations(plan: PartPlan, dimensions_per_fold: float, per_dimension: float) -> float:
    if plan.refusal is not None:
        return inf
    if plan.roles.sampling is None:
        return plan.operations
    dimensions = plan.roles.dimensions
    cost = plan.collapse.cost + per_dimension * dimensions
    return plan.points * cost * exp(min(dimensions / dimensions_per_fold, MAX_FOLDS))

"""Choose a part's route: with or without a plate, and by quadrature or by importance sampling."""

from math import exp

from tableball import limits
from tableball.integrate.sampling import Sampling
from tableball.planning.part_plan import PartPlan

# Each sampled dimension is a little short of normal, so the share of the points that are effective
# falls by a factor of e with about so many. A plate's own dimensions cost no such share.
DIMENSIONS_PER_FOLD = 100
MAX_FOLDS = 100.0  # which keeps that factor finite
OPERATIONS_PER_DIMENSION = 600  # to propose a value, and to find the errors of its quantiles
MOST_LEFT_OVER = (
    2 / 3
)  # of the dimensions to sample. A plate that leaves more is not worth its cost
# A route is tried after another has failed only if it is this quick, so that a refusal is too.
SECOND_ROUTE_OPERATIONS = limits.MAX_OPERATIONS / 3


def routes_for(plan: PartPlan, sampling: Sampling | None) -> list[PartPlan]:
    """Return the plans that are worth trying, the best first. There is always one."""
    plain = _exact_or_sampled(plan, sampling)
    is_beyond_quadrature = plan.roles.refusal is not None
    plated = plan.with_plate() if is_beyond_quadrature else None
    if plated is None:
        return [plain]
    if sampling is None:
        return [plain if plated.roles.refusal else plated]
    if plated.roles.refusal and plated.roles.dimensions > MOST_LEFT_OVER * plan.roles.dimensions:
        return [plain]
    one_mode_given_scales = plain.is_log_concave or plain.roles.field is not None
    options = [_exact_or_sampled(plated, sampling, one_mode_given_scales), plain]
    if sampling.insist:
        options = [option for option in options if option.roles.sampling]
    # Unless it is nearly normal given its scales, a hierarchy is a last resort for the sampler.
    if one_mode_given_scales:
        options.sort(key=_expected_operations)
    best, *others = [option for option in options if option.refusal is None] or options[:1]
    return [best, *(x for x in others if _expected_operations(x) <= SECOND_ROUTE_OPERATIONS)]


def _exact_or_sampled(
    plan: PartPlan, sampling: Sampling | None, has_one_mode: bool = False
) -> PartPlan:
    """Keep quadrature unless it is refused, or it is slow and there is known to be one mode."""
    if sampling is None or not (plan.roles.integrated or sampling.insist):
        return plan
    if sampling.insist or plan.refusal is not None:
        return plan.by_importance(sampling)
    if plan.operations <= limits.QUICK_OPERATIONS or not (has_one_mode or plan.is_log_concave):
        return plan
    return min(plan, plan.by_importance(sampling), key=lambda option: option.points)


def _expected_operations(plan: PartPlan) -> float:
    """Return the forecast cost, allowing for the points that a poor proposal wastes."""
    if plan.refusal is not None:
        return float("inf")
    if plan.roles.sampling is None:
        return plan.operations
    dimensions = plan.roles.dimensions
    cost = plan.collapse.cost + OPERATIONS_PER_DIMENSION * dimensions
    return plan.points * cost * exp(min(dimensions / DIMENSIONS_PER_FOLD, MAX_FOLDS))

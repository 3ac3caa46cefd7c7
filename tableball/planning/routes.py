"""Choose a part's route: with or without a plate, and by quadrature or by importance sampling."""

from math import exp, inf

from tableball import limits
from tableball.expr.nodes import footprint
from tableball.integrate.sampling import Sampling
from tableball.planning.part_plan import PartPlan

# Each sampled dimension is a little short of normal, so the share of the points that are effective
# falls by a factor of e with about so many. A plate's own dimensions cost no such share.
DIMENSIONS_PER_FOLD = 100
MAX_FOLDS = 100.0  # which keeps that factor finite
OPERATIONS_PER_DIMENSION = 600  # to propose a value, and to find the errors of its quantiles
# A plate that leaves more than this share of the dimensions to be sampled is not worth its cost.
MOST_LEFT_OVER = 2 / 3
# A route is tried after another has failed only if it is this quick, so that a refusal is too.
SECOND_ROUTE_OPERATIONS = limits.MAX_OPERATIONS / 3
# What a run of NUTS costs: to compile, and then about so many times the density.
MCMC_OPERATIONS, MCMC_EVALUATIONS = 1e9, 5e5


def routes_for(plan: PartPlan, sampling: Sampling | None) -> list[PartPlan]:
    """Return the plans that are worth trying, the best first. There is always one."""
    plain = _exact_or_sampled(plan, sampling, may_sample=False)
    plated = _with_plate(plan, sampling, plain)
    if plated is None:
        return [plain]
    options = [option for option in (plated, plain) if option.refusal is None]
    # Unless it is nearly normal given its scales, a hierarchy is a last resort for the sampler.
    if _is_nearly_normal(plain):
        options.sort(key=_expected_operations)
    best, *others = options or [plated]
    return [best, *(x for x in others if _expected_operations(x) <= SECOND_ROUTE_OPERATIONS)]


def _with_plate(plan: PartPlan, sampling: Sampling | None, plain: PartPlan) -> PartPlan | None:
    """Return the route with a plate, if quadrature alone will not do and a plate would help."""
    plated = None if plan.roles.refusal is None else plan.with_plate()
    if plated is None:
        return None
    if plated.roles.refusal is not None:
        leaves_too_much = plated.roles.dimensions > MOST_LEFT_OVER * plan.roles.dimensions
        if sampling is None or leaves_too_much:
            return None
    plated = _exact_or_sampled(plated, sampling, may_sample=_is_nearly_normal(plain))
    if sampling is not None and sampling.insist and plated.roles.sampling is None:
        return None
    if sampling is not None and sampling.draws_only:
        _, cost = footprint(factor.log_density for factor in plan.factors)
        mcmc_operations = MCMC_OPERATIONS + MCMC_EVALUATIONS * cost
        return plated if _expected_operations(plated) <= mcmc_operations else None
    return plated


def _is_nearly_normal(plain: PartPlan) -> bool:
    """Say whether the density is known to have one mode, given any scales of a latent field."""
    return plain.is_log_concave or plain.roles.field is not None


def _exact_or_sampled(plan: PartPlan, sampling: Sampling | None, may_sample: bool) -> PartPlan:
    """Keep quadrature unless it is refused, or it is slow and sampling is known to be safe.

    It is safe if the density is log-concave, or if the caller says so with `may_sample`.
    """
    if sampling is None or not (plan.roles.integrated or sampling.insist):
        return plan
    if sampling.insist or plan.refusal is not None:
        return plan.by_importance(sampling)
    if plan.operations <= limits.QUICK_OPERATIONS or not (may_sample or plan.is_log_concave):
        return plan
    return min(plan, plan.by_importance(sampling), key=lambda option: option.points)


def _expected_operations(plan: PartPlan) -> float:
    """Return the forecast cost, allowing for the points that a poor proposal wastes."""
    if plan.refusal is not None:
        return inf
    if plan.roles.sampling is None:
        return plan.operations
    dimensions = plan.roles.dimensions
    cost = plan.collapse.cost + OPERATIONS_PER_DIMENSION * dimensions
    return plan.points * cost * exp(min(dimensions / DIMENSIONS_PER_FOLD, MAX_FOLDS))

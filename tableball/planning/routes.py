"""Choose a part's route: with or without a plate, and by quadrature or by importance sampling."""

from tableball import limits
from tableball.effort import OutOfEffort
from tableball.integrate.integrators import max_dimensions
from tableball.integrate.sampling import Sampling
from tableball.planning.mcmc_cost import is_affordable
from tableball.planning.part_plan import PartPlan
from tableball.planning.route_cost import expected_operations

# A plate that leaves more than this share of the dimensions to be sampled is not worth its cost.
MOST_LEFT_OVER = 2 / 3
# Sampling takes a tenth of the points of a lattice in four dimensions, which matters past this.
SLOW_LATTICE_OPERATIONS = 10 * limits.QUICK_OPERATIONS
# A route is tried after another has failed only if it is this quick, so that a refusal is too.
SECOND_ROUTE_OPERATIONS = limits.MAX_OPERATIONS / 3


def routes_for(plan: PartPlan, sampling: Sampling | None) -> list[PartPlan]:
    """Return the plans that are worth trying, the best first. There is always one.

    Raises
    ------
    OutOfEffort
        If MCMC is the alternative, and is forecast to be quicker than any of them.
    """
    best, *others = _ranked(plan, sampling)
    routes = [best, *(x for x in others if expected_operations(x) <= SECOND_ROUTE_OPERATIONS)]
    if sampling is None or best.refusal_by_roles is not None or best.refusal is not None:
        return routes
    if affordable := [route for route in routes if is_affordable(route, sampling)]:
        return affordable
    raise OutOfEffort


def _ranked(plan: PartPlan, sampling: Sampling | None) -> list[PartPlan]:
    plain = _exact_or_sampled(plan, sampling)
    plated = _with_plate(plan, sampling, plain)
    if plated is None:
        was_a_choice = plain is not plan and sampling and not sampling.insist and not plan.refusal
        return [plain, plan] if was_a_choice else [plain]
    options = [option for option in (plated, plain) if option.refusal is None]
    # Unless it is nearly normal given its scales, a hierarchy is a last resort for the sampler.
    if _is_nearly_normal(plain):
        options.sort(key=expected_operations)
    return options or [plated]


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
    return plated


def _is_nearly_normal(plain: PartPlan) -> bool:
    """Say whether the density is known to have one mode, given any scales of a latent field."""
    return plain.is_log_concave or plain.roles.field is not None


def _exact_or_sampled(
    plan: PartPlan, sampling: Sampling | None, may_sample: bool = False
) -> PartPlan:
    """Keep quadrature unless it is refused or past a limit, or it is slow and sampling is safe.

    Sampling is safe if the density is log-concave, or if the caller says so with `may_sample`. If
    only draws are wanted, it is safe in two more cases:

    - There is one mode given a few scales, over which independent starts must then agree.
    - It replaces a slow lattice, and the lattice's own search finds just one mode.
    """
    if sampling is None or not (plan.roles.integrated or sampling.insist):
        return plan
    if sampling.insist or plan.refusal is not None:
        return plan.by_importance(sampling)
    if plan.operations <= limits.QUICK_OPERATIONS:
        return plan
    is_safe = may_sample or plan.is_log_concave
    is_safe = is_safe or (sampling.draws_only and plan.has_one_mode_given_scales)
    if not is_safe and sampling.draws_only and plan.operations > SLOW_LATTICE_OPERATIONS:
        careful = plan.by_importance(sampling._replace(for_quadrature=True))
        roles = careful.roles
        if roles.dimensions == max_dimensions() and not (roles.field or plan.plate):
            return careful
    if not is_safe and is_affordable(plan, sampling):
        return plan
    return min(plan, plan.by_importance(sampling), key=lambda option: option.points)

"""Forecast what `pm.sample` would cost, and so how much may be spent on avoiding it.

`tableball.sample` aims to take at most 1.25 times as long, plus half a second. A route that fails
is paid for on top of MCMC, so one whose outcome is in doubt gets only the margin.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import inf

from tableball import effort
from tableball.expr.nodes import ancestry, footprint
from tableball.factors import Factor
from tableball.integrate.sampling import Sampling
from tableball.planning.part_plan import PartPlan
from tableball.planning.route_cost import expected_operations, hopeful_operations

MARGIN_SHARE = 0.25  # of MCMC's own cost
MARGIN_OPERATIONS = 3e8  # half a second
PILOT_SHARE = 2 / 3  # of the work on a field's draws, which is done before it is known to succeed

# These are on the low side of what nutpie takes on two cores, with its compiler's cache warm.
COMPILE_OPERATIONS, COMPILE_OPERATIONS_PER_FACTOR = 7e8, 3e7
TUNING_ITERATIONS = 1_600  # over four chains
CHAINS_AT_ONCE = 2
OPERATIONS_PER_NODE = 120  # of the density, whatever its size. They add up in a long scan
# In d dimensions an iteration takes about so many steps times the fourth root of d (Beskos and
# others 2013, "Optimal tuning of the hybrid Monte Carlo algorithm").
LEAPFROG_STEPS = 6
# PyMC updates discrete elements one by one, in Python, and evaluates the whole density for each.
GIBBS_OPERATIONS = 20_000


def mcmc_operations(factors: Sequence[Factor], draws: int) -> float:
    """Return about what MCMC takes for so many draws in all."""
    variables = [factor.variable for factor in factors if factor.variable]
    dimensions = sum(v.dimension for v in variables if not v.discrete)
    discrete_elements = sum(v.size for v in variables if v.discrete)
    log_densities = [factor.log_density for factor in factors]
    density = footprint(log_densities)[1] + OPERATIONS_PER_NODE * len(ancestry(log_densities))
    iteration = LEAPFROG_STEPS * dimensions**0.25 * density
    iteration += discrete_elements * (density + GIBBS_OPERATIONS)
    compiling = COMPILE_OPERATIONS + COMPILE_OPERATIONS_PER_FACTOR * len(factors)
    return compiling + (TUNING_ITERATIONS + draws) * iteration / CHAINS_AT_ONCE


def limit_on_success(sampling: Sampling) -> float:
    """Return the operations that a solve and its draws may take together."""
    return sampling.mcmc_operations + _margin(sampling)


def limit_on_solving(plan: PartPlan, sampling: Sampling) -> float:
    """Return the operations that may be spent before it is known that a plan works."""
    is_sure = not plan.roles.integrated or plan.has_one_mode_given_scales
    is_a_long_shot = plan.roles.field and expected_operations(plan) > limit_on_success(sampling)
    return limit_on_success(sampling) if is_sure and not is_a_long_shot else _margin(sampling)


def is_affordable(plan: PartPlan, sampling: Sampling) -> bool:
    """Say whether the forecasts of a solve, and of its draws, are within what MCMC allows them.

    Only a pilot shows how nearly normal a latent field is, so one is tried if that may be cheap.
    """
    if sampling.mcmc_operations == inf or not plan.outer:  # no sampler beats closed forms alone
        return True
    solving = expected_operations(plan)
    drawing = sampling.draws * plan.collapse.cost if plan.collapse.blocks else 0
    if solving + drawing <= MARGIN_OPERATIONS:
        return True
    if plan.roles.field and PILOT_SHARE * hopeful_operations(plan) <= _margin(sampling):
        return True
    if solving + drawing > limit_on_success(sampling):
        return False
    return solving <= limit_on_solving(plan, sampling)


def limited_solving(plan: PartPlan, sampling: Sampling | None) -> AbstractContextManager[object]:
    """Return a context that holds the work within it to `limit_on_solving`.

    That limit takes time to work out, so it is asked for only once the margin has been spent.
    """
    if sampling is None or sampling.mcmc_operations == inf:
        return nullcontext()
    return effort.limited_to(_margin(sampling), appeal=partial(limit_on_solving, plan, sampling))


def _margin(sampling: Sampling) -> float:
    return MARGIN_SHARE * sampling.mcmc_operations + MARGIN_OPERATIONS

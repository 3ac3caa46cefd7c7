"""The probability of an event that is too rare for plain draws, or for the posterior's own nodes.

There are two methods, and each is used only where it cannot miss a part of the event. The first is
quadrature over the event alone (`restriction.py`). The second is subset simulation
(`tableball.montecarlo.subset_simulation`), with the scores of `scoring.py` and the kernels of
`metropolis.py`. Only the second serves a posterior that was found by importance sampling.
"""

import numpy as np

from tableball import limits
from tableball.expr import algebra as a
from tableball.expr.curvature import curvature
from tableball.expr.nodes import Expr, footprint
from tableball.montecarlo.estimate import Estimate
from tableball.montecarlo.subset_simulation import ConditionalChains, subset_simulation
from tableball.posterior.limit_states import (
    has_no_hidden_region,
    has_no_hidden_state,
    limit_states_of,
)
from tableball.posterior.metropolis import MetropolisKernels
from tableball.posterior.restriction import probability_by_restriction
from tableball.posterior.scoring import EVENT_THRESHOLD, ScoredPosterior
from tableball.solving.absorbing import absorbed
from tableball.solving.solution import Solution

MAX_SUBSET_LEVELS = 36  # enough for a probability of about 1e-30
RANDOM_WALK_ACCEPTANCE = 0.25  # about the most efficient rate for a random walk
STEPS_PER_DRAW = 24  # steps are cheap, and few ancestors survive unless the chains mix
MIN_LEVEL_DRAWS = 250  # with fewer, too few ancestors survive to give an estimate


def rare_event_probability(
    solution: Solution, event: Expr, size: int, rng: np.random.Generator
) -> Estimate | None:
    """Return the probability of a rare event, or None if no method can be trusted with it.

    `size` is the number of draws at each level, if subset simulation is used.
    """
    sampling = solution.sampling if solution.is_sampled(event.variables) else None
    for_draws = sampling and sampling._replace(draws_only=True, progressbar=False)
    relevant = Solution(solution.factors_around(set(event.variables)), solution, for_draws)
    log_density = _joint_log_density(relevant)
    limit_states = limit_states_of(event)
    nothing_hidden = has_no_hidden_region(log_density, limit_states)
    # A bound on a sum of long-tailed variables makes a far mode for each. A bound on one does not.
    continuous_elements = sum(v.size for v in event.variables if not v.discrete)
    is_linear = all(curvature(function).affine for function in limit_states)
    if (
        relevant.plan.route == "exact"
        and is_linear
        and (nothing_hidden or continuous_elements <= 1)
    ):
        integrated = probability_by_restriction(relevant, event)
        if integrated is not None:
            return integrated
    if nothing_hidden:
        return _probability_by_subset_simulation(relevant, log_density, event, size, rng)
    return None


def _joint_log_density(solution: Solution) -> Expr:
    """Return it up to a constant, with the data reduced to sufficient statistics where possible."""
    priors = [factor for factor in solution.factors if not factor.is_evidence]
    evidence = [factor for part in solution.parts for factor in absorbed(part)]
    return a.plus(*(a.total(factor.log_density) for factor in priors + evidence))


def _probability_by_subset_simulation(
    solution: Solution, log_density: Expr, event: Expr, size: int, rng: np.random.Generator
) -> Estimate | None:
    _, operations_per_draw = footprint([event, log_density])
    size = min(size, int(limits.MAX_LEVEL_OPERATIONS // operations_per_draw))
    if size < MIN_LEVEL_DRAWS:
        return None
    plain_draws = solution.draw(size, rng)
    if not has_no_hidden_state(solution.factors, limit_states_of(event), plain_draws):
        return None
    posterior = ScoredPosterior(solution, log_density, event, plain_draws)
    first = posterior.population(posterior.positions_of(plain_draws, rng))
    [log_densities] = first.attached
    if not np.isfinite(log_densities).all():  # as where a draw is an atom, or is on a bound
        return None
    kernels = MetropolisKernels(posterior, first.positions, rng).in_turn()
    chains = ConditionalChains(kernels, RANDOM_WALK_ACCEPTANCE, STEPS_PER_DRAW)
    max_calls = MAX_SUBSET_LEVELS * STEPS_PER_DRAW * size
    return subset_simulation(first, chains, EVENT_THRESHOLD, size, max_calls).probability

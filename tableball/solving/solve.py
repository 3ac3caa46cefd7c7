"""Carry out the plan for one part, and fall back on slower forms of it where that fails.

Each function below wraps the next. From the innermost outwards, these are tried:

1. the next cheapest integrator, if one does not converge (`integrate.integrators`);
2. non-centred coordinates, if there is a funnel;
3. the blocks' safer forms, since rounding or a rough rule can pass for a failure of any kind;
4. wider windows for the unbounded counts, until what they leave out does not matter;
5. importance sampling, if it is allowed and there is known to be one mode;
6. the route without a plate, or with one, if both apply (`planning.routes`).
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from math import inf, isnan

import numpy as np

from tableball.errors import (
    NoExactSolution,
    NoPosterior,
    NotConverged,
    Refusal,
    RefusalKind,
    attempt,
    require,
)
from tableball.expr import threads
from tableball.expr.terms import conditions
from tableball.factors import Factor
from tableball.integrate.sampling import Sampling
from tableball.integrate.target import Diverges
from tableball.planning.mcmc_cost import limited_solving
from tableball.planning.part_plan import Collapse, PartPlan, over_budget
from tableball.planning.windows import doubled
from tableball.solving import diagnosis
from tableball.solving.coordinates import Coordinates
from tableball.solving.diagnosis import Impossible
from tableball.solving.part import Part
from tableball.solving.truncation import past_features, widened

# With no more dimensions than this, panels follow a funnel, and it need not be straightened.
PANEL_DIMENSIONS = 2


def solve_by_any_route(
    routes: Sequence[PartPlan], sampling: Sampling | None, hints: Sequence[float] = ()
) -> Part:
    """Solve a part by the first of some plans that works, or raise the refusal of the first.

    One whose draws would waste most of their proposals is used only if no later one does better.
    """
    refusals, last_resorts = [], []
    for plan in routes:
        blas = threads.one_blas_thread() if plan.roles.integrated else nullcontext()
        with blas, limited_solving(plan, sampling):
            outcome = attempt(_exactly_or_by_sampling, plan, sampling, hints)
        if isinstance(outcome, Refusal):
            if outcome.kind is RefusalKind.DIVERGENT:
                raise outcome.exception()
            refusals.append(outcome)
        elif outcome.sampled is None or outcome.sampled.suits_its_draws:
            return outcome
        else:
            last_resorts.append(outcome)
    if last_resorts:
        return last_resorts[0]
    raise refusals[0].exception()


def _exactly_or_by_sampling(
    plan: PartPlan, sampling: Sampling | None, hints: Sequence[float]
) -> Part:
    """Solve a part as planned or, if quadrature fails and it is safe to, by importance sampling.

    It is safe only with one mode given any scales. Otherwise the failure may be a sign of others,
    which quadrature looks for with more care.
    """
    outcome = attempt(solve_part, plan, hints)
    is_retried = isinstance(outcome, Refusal) and outcome.kind is not RefusalKind.DIVERGENT
    if is_retried and sampling is not None and plan.roles.integrated and not plan.roles.sampling:
        sampled = plan.by_importance(sampling)
        if sampled.is_log_concave or sampled.roles.field:
            return solve_part(sampled)
    return require(outcome)


def solve_part(plan: PartPlan, hints: Sequence[float] = ()) -> Part:
    """Return the solved part. `hints` say where on a single axis a like density had its mass.

    Raises
    ------
    NoExactSolution, NoPosterior
    """
    try:
        return _with_wide_enough_windows(plan, hints)
    except Impossible:
        raise NoPosterior(_blame(plan.factors)) from None


def _with_wide_enough_windows(plan: PartPlan, hints: Sequence[float] = ()) -> Part:
    """Solve again with more values of each unbounded count, until those left out do not matter."""
    counts = plan.roles.unbounded_counts
    while True:
        states = plan.roles.states
        try:
            part = _with_safe_enough_blocks(plan, hints)
        except Impossible:
            if not counts or _breaks_a_fixed_condition(plan.factors):
                raise
            windows = {v: doubled(v, states[v]) for v in counts}
        else:
            windows = {v: widened(v, states[v], part.probabilities(v)) for v in counts}
            if windows.items() <= states.items():
                draw = partial(part.draw, rng=np.random.default_rng(0))
                windows = {v: past_features(v, states[v], plan.factors, draw) for v in counts}
            if windows.items() <= states.items():
                return part
        plan = plan.with_states({**states, **windows})


def _breaks_a_fixed_condition(factors: Sequence[Factor]) -> bool:
    """Say whether some condition fails whatever the variables are, so that no window can help."""
    return any(
        not condition.data[binding].all()
        for factor in factors
        for condition, binding in conditions(factor.log_density)
        if not condition.variables
    )


def _with_safe_enough_blocks(plan: PartPlan, hints: Sequence[float]) -> Part:
    if plan.refusal_by_roles is not None:
        raise plan.refusal_by_roles.exception()
    collapse = plan.collapse
    diagnosis.check_constants(collapse)
    while True:
        safer = collapse.safer()
        try:
            part = _in_straight_enough_coordinates(plan, collapse, hints)
        except (NoExactSolution, NoPosterior):  # rounding can pass for either
            if safer == collapse or not _may_be_due_to_blocks(plan, collapse):
                raise
        else:
            if all(error <= block.tolerance for block, error in part.block_errors.items()):
                return part
            if safer == collapse:
                raise diagnosis.inaccurate(part)
        collapse = safer


def _may_be_due_to_blocks(plan: PartPlan, collapse: Collapse) -> bool:
    """Say whether safer blocks could mend an integration that has failed."""
    # A plate's rough rule is far too slight a fault to upset sampling.
    return collapse is plan.collapse and not (plan.plate and plan.roles.sampling)


def _in_straight_enough_coordinates(
    plan: PartPlan, collapse: Collapse, hints: Sequence[float]
) -> Part:
    """Integrate in the centred coordinates or, if that fails in a funnel, in non-centred ones."""
    centred = attempt(_integrated, Part(plan, collapse, Coordinates(plan), hints))
    funnels = _funnels(plan)
    if isinstance(centred, Refusal) and centred.kind is not RefusalKind.DIVERGENT and funnels:
        non_centred = attempt(_integrated, Part(plan, collapse, Coordinates(plan, funnels), hints))
        if isinstance(non_centred, Part):
            return non_centred
    return require(centred)


def _funnels(plan: PartPlan) -> list[Factor]:
    """List the priors of integrated variables whose scale is integrated too."""
    if plan.roles.dimensions <= PANEL_DIMENSIONS or plan.roles.field:
        return []
    plain = {variable for variable in plan.roles.integrated if not variable.simplex}
    return [
        prior
        for prior in plan.factors
        if prior.location_scale and prior.location_scale[1].variables and prior.variables <= plain
    ]


def _integrated(part: Part) -> Part:
    """Return the part once its mass has been found, or raise with the cause if it has none."""
    if (refusal := over_budget(part.plan, part.collapse)) is not None:
        raise refusal.exception()
    try:
        if part.measure.axes:
            part.measure.check_far_mass()
        log_mass = part.measure.log_mass
    except Diverges as failure:
        raise diagnosis.improper(failure) from None
    except NotConverged as failure:
        raise diagnosis.not_converged(part, failure) from None
    if log_mass == -inf:
        raise Impossible
    if log_mass == inf or isnan(log_mass):
        raise diagnosis.undefined(part)
    diagnosis.check_past_breaks(part)
    return part


def _blame(factors: Sequence[Factor]) -> str:
    """Find, by bisection, the first piece of evidence that contradicts those before it."""
    priors = [f for f in factors if not f.is_evidence]
    evidence = [f for f in factors if f.is_evidence]

    def is_impossible(count: int) -> bool:
        try:
            _with_wide_enough_windows(PartPlan.of(priors + evidence[:count]))
        except (NoExactSolution, NoPosterior) as failure:
            return isinstance(failure, Impossible)
        return False

    needed = bisect_left(range(len(evidence)), True, key=is_impossible)
    return diagnosis.contradiction(priors, evidence[:needed])
